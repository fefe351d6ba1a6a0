"""The docs' tables of options. The meaning of each is its `description`."""

from itertools import pairwise
from typing import Any

from definitions import Operator


def spelled(value: Any) -> str:
    return f"`{value['expr'] if isinstance(value, dict) else str(value).lower()}`"


def listed(values: list[Any]) -> str:
    """Shorten a long run of evenly spaced numbers."""
    words = [spelled(value) for value in values]
    is_long = len(values) > 8 and all(isinstance(value, int) for value in values)
    if is_long and len({after - before for before, after in pairwise(values)}) == 1:
        words[2:-1] = ["…"]
    return ", ".join(words)


def write(names: list[str]) -> str:
    rows: dict[tuple[str, ...], list[str]] = {}
    for name in names:
        for key, option in Operator(name).options.items():
            values = [
                "fp8" if value == "e4m3fn" else value for value in option["values"] if value != "e4m3fnuz"
            ]
            cells = (
                f"`{key}`",
                listed(values),
                spelled(option["default"]),
                option.get("description", ""),
            )
            rows.setdefault(cells, []).append(f"`{name}`")
    keys = [cells[0] for cells in rows]
    ordered = sorted(rows.items(), key=lambda row: keys.index(row[0][0]))
    table: list[tuple[str, ...]] = [("option", "values", "default", "meaning", "of"), ("---",) * 5]
    table += [(*cells, "all" if len(of) == len(names) else ", ".join(of)) for cells, of in ordered]
    return "\n" + "".join(f"| {' | '.join(row if len(names) > 1 else row[:-1])} |\n" for row in table) + "\n"
