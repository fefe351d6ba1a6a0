"""For PyTorch: each custom op's schema, and its fake, which gives outputs of the right types and shapes."""

import ast

from definitions import TYPED_CALLS, Operator, released_first, wrapped

TYPE_WORDS = ("f32", "f16", "bf16", "i8", "i32", "i64")


def declared_types(operator: Operator) -> dict[str, tuple[str, str]]:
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


class CustomOp:
    """An entry of "custom_ops" in typed_calls.json, with its operator's definition."""

    def __init__(self, name: str) -> None:
        self.name, self.entry = name, TYPED_CALLS["custom_ops"][name]
        self.operator = Operator(self.entry.get("operator", name))
        released = self.entry["released"].split()
        found = declared_types(self.operator) | {"*": ("", "")}
        found |= {each: type.partition("=")[::2] for each, type in self.entry.get("types", {}).items()}
        unsaid = self.entry["implied"].split() + ([] if "*" in released else ["*"])
        self.parameters = {
            each: (found[each][0], "") if each in released and "*" not in released else found[each]
            for each in released_first([each for each in found if each not in unsaid], released)
        }
        self.steps: dict[str, str] = {}

    def read_off_tensors(self, expression: object) -> str | None:
        """Where a type or an axis of this text stands in a tensor that every call has."""
        for name, (type, _) in self.parameters.items():
            if type == "Tensor" and (arg := self.operator.args[name])["type"] == expression:
                return f"type_name({name}.dtype)"
            if type == "Tensor" and expression in arg["shape"] and "axes" not in self.entry:
                return f"{name}.shape[{arg['shape'].index(expression)}]"
        return None

    def value_of(self, name: str) -> str | None:
        """How the fake gets a dim, option or derived value; None where it has it already."""
        type, _ = self.parameters.get(name, ("", ""))
        default = (self.operator.dims | self.operator.options).get(name, {}).get("default")
        usual = default["expr"] if isinstance(default, dict) else repr(default)
        if type.startswith("Tensor"):
            return f"{name} is not None"
        if type.endswith("?"):
            given = f"type_name({name})" if type == "ScalarType?" else name
            return f"{given} if {name} is not None else {usual}"
        if type or (default is None and name not in self.operator.dims | self.operator.derived):
            return None
        return self.read_off_tensors(name) or self.operator.derived.get(name, usual)

    def evaluated(self, expression: object, own_name: str = "") -> str:
        """A definition's expressions are Python's. This adds the steps that give their names a value."""
        for node in ast.walk(ast.parse(str(expression))):
            if isinstance(node, ast.Name) and node.id != own_name and node.id not in self.steps:
                reads = self.entry.get("reads", {})
                if node.id in reads:
                    self.steps[node.id] = reads[node.id]
                elif value := self.value_of(node.id):
                    self.steps[node.id] = (
                        value if value == self.read_off_tensors(node.id) else self.evaluated(value, node.id)
                    )
        return str(expression)

    def output(self, arg: dict[str, str]) -> str:
        type = repr(arg["type"]) if arg["type"] in TYPE_WORDS else self.evaluated(arg["type"])
        axes = [
            self.evaluated(axis)
            if str(axis).isidentifier()
            else self.read_off_tensors(axis) or self.evaluated(axis)
            for axis in arg["shape"]
        ]
        axes = [f"*{axis}" if axis == self.entry.get("axes") else axis for axis in axes]
        condition = f" if {self.evaluated(arg['when'])} else None" if "when" in arg else ""
        return f"({type}, [{', '.join(axes)}]){condition}"

    def text(self) -> str:
        outputs = [
            self.output(arg)
            for name, arg in self.operator.args.items()
            if arg.get("use") == "out" or (arg.get("use") == "inout" and name in self.parameters)
        ]
        schema, signature = [f'"{self.entry["returns"]}"'], []
        for name, (type, default) in self.parameters.items():
            schema.append('"' + f"{type} {name}{default and '='}{default}".strip() + '"')
            signature.append(name if name == "*" else f"{name}: Any{default and ' = '}{default}")
        like = next(name for name, (type, _) in self.parameters.items() if type == "Tensor")
        return (
            wrapped("@declared(", schema, ")", 4)
            + wrapped(f"def {self.name}(", signature, ") -> list[Tensor]:", 8)
            + "".join(f"    {name} = {value}\n" for name, value in self.steps.items())
            + wrapped(f"    return fakes({like}, [", outputs, "])", 8)
        )


def write(_: list[str]) -> str:
    return "# fmt: off\n" + "\n\n".join(CustomOp(name).text() for name in TYPED_CALLS["custom_ops"])
