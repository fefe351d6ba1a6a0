"""The built-in definitions, as far as callers see them, and what typed_calls.json adds."""

import json
import textwrap
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TYPED_CALLS = json.loads(Path(__file__).with_name("typed_calls.json").read_text(encoding="utf-8"))
Entries = dict[str, Any]


def _merged(base: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    base = base if isinstance(base, dict) else {}
    joined = base | {key: _merged(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in joined.items() if value is not None}


def _read(path: Path) -> Any:
    own = json.loads(path.read_text(encoding="utf-8"))
    bases = own.get("extends", [])
    merged: Any = {}
    for base in [bases] if isinstance(bases, str) else bases:
        merged = _merged(merged, _read(path.parent / base))
    return _merged(merged, own)


class Operator:
    """`dims`, `options` and the caller's `args` go from names to their entries, in the definition's order."""

    def __init__(self, name: str) -> None:
        whole = _read(ROOT / "spaces/operators" / name / f"{name}.json")
        dims = [{"name": dim} if isinstance(dim, str) else dim for dim in whole["dims"]]
        self.name = name
        self.dims: Entries = {dim["name"]: dim for dim in dims}
        self.options: Entries = {key: each for key, each in whole["options"].items() if key != "description"}
        self.derived: Entries = {key: each for key, each in whole["derived"].items() if key != "description"}
        self.args: Entries = {
            arg["name"]: arg for arg in whole["args"] if {"shape", "value", "default"} & set(arg)
        }


def released_first(names: list[str], released: list[str]) -> list[str]:
    """A release fixed the order of the names that it had. Later ones follow, as the definition lists them."""
    if lost := set(released) - set(names):
        raise SystemExit(f"typed_calls.json promises {', '.join(sorted(lost))}, which the definition lacks")
    return released + [name for name in names if name not in released]


def wrapped(opening: str, items: list[str], closing: str, indent: int, between: str = ",") -> str:
    """Gives lines of at most 110 columns that break only between items."""
    words = [item + between for item in items[:-1]] + [(items[-1] if items else "") + closing]
    words[0] = opening + words[0]
    text = " ".join(word.replace(" ", "\0") for word in words)
    lines = textwrap.wrap(
        text, 110, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(lines).replace("\0", " ") + "\n"
