"""For PyTorch: the schemas of custom ops, and functions that give an operator's outputs for their fakes."""

import re
from typing import Any

from definitions import TYPED_CALLS, Operator, released_first, wrapped

TYPE_WORDS = ("f32", "f16", "bf16", "i8", "i32", "i64")


def parameters(operator: Operator) -> dict[str, tuple[str, str]]:
    """Each name's type and default in a schema. A tensor stands for the option of its name."""
    found = {name: ("SymInt", str(dim.get("default", ""))) for name, dim in operator.dims.items()}
    for name, option in operator.options.items():
        type = "ScalarType" if name.endswith("dtype") else option["values"][0].__class__.__name__
        default = option["default"]
        found[name] = (type + "?", "None") if isinstance(default, dict) else (type, repr(default))
    for name, arg in operator.args.items():
        if "shape" not in arg:
            type = "SymInt" if arg["type"].startswith("i") else "float"
            found[name] = (type, repr(arg["default"])) if "default" in arg else (type + "?", "None")
        elif arg["use"] != "out":
            found[name] = ("Tensor?", "None") if "when" in arg else ("Tensor", "")
    return found


def schema(name: str) -> str:
    entry, found = TYPED_CALLS["schemas"][name], parameters(Operator(name)) | {"*": ("", "")}
    has_defaults = "*" in entry["released"]
    unsaid = entry["implied"].split() + ([] if has_defaults else ["*"])
    items = []
    for each in released_first([each for each in found if each not in unsaid], entry["released"].split()):
        type, default = found[each]
        items.append(f'"{type} {each}{f"={default}" if default and has_defaults else ""}"'.replace('" ', '"'))
    return wrapped(f"{name.upper()}_PARAMETERS = [", items, "]", 4)


def outputs(name: str) -> str:
    """A definition's expressions are Python's, so they are copied as they are."""
    operator = Operator(name)
    items = []
    for arg in operator.args.values():
        if arg.get("use") == "out":
            type = repr(arg["type"]) if arg["type"] in TYPE_WORDS else arg["type"]
            items.append(
                f"({type}, [{', '.join(map(str, arg['shape']))}])"
                + (f" if {arg['when']} else None" if "when" in arg else "")
            )
    body = wrapped("    return [", items, "]", 12)

    def default_of(entry: Any) -> str:
        return repr(None if isinstance(entry.get("default"), dict) else entry.get("default", 0))

    steps = [(key, f"    {key} = {value}\n") for key, value in operator.derived.items()]
    for key, option in reversed(operator.options.items()):
        if isinstance(option["default"], dict):
            steps.insert(0, (key, f"    if {key} is None:\n        {key} = {option['default']['expr']}\n"))
    for key, step in reversed(steps):
        body = step + body if re.search(rf"\b{key}\b", body) else body
    dims, options = (
        [f"{key}: Any = {default_of(each)}" for key, each in entries.items()]
        for entries in (operator.dims, operator.options)
    )
    return "\n\n" + wrapped(f"def {name}(", [*dims, "*", *options, "**_: Any"], ") -> Outputs:", 8) + body


def write(names: list[str]) -> str:
    return "# fmt: off\n" + "".join(map(schema, TYPED_CALLS["schemas"])) + "".join(map(outputs, names))
