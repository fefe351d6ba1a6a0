"""The docs' tables of options. The meaning of each is its `description`."""

from typing import Any

from definitions import Operator


def spelled(value: Any) -> str:
    return f"`{value['expr'] if isinstance(value, dict) else str(value).lower()}`"


def write(names: list[str]) -> str:
    rows: dict[tuple[str, ...], list[str]] = {}
    for name in names:
        for key, option in Operator(name).options.items():
            values = [
                "fp8" if value == "e4m3fn" else value for value in option["values"] if value != "e4m3fnuz"
            ]
            cells = (
                f"`{key}`",
                ", ".join(map(spelled, values)),
                spelled(option["default"]),
                option.get("description", ""),
            )
            rows.setdefault(cells, []).append(f"`{name}`")
    keys = [cells[0] for cells in rows]
    ordered = sorted(rows.items(), key=lambda row: keys.index(row[0][0]))
    table: list[tuple[str, ...]] = [("option", "values", "default", "meaning", "of"), ("---",) * 5]
    table += [(*cells, "all" if len(of) == len(names) else ", ".join(of)) for cells, of in ordered]
    return "\n" + "".join(f"| {' | '.join(row if len(names) > 1 else row[:-1])} |\n" for row in table) + "\n"
