"""The structs of the typed C++ calls. typed_calls.json names each, and the operators that it serves."""

import dataclasses
import itertools
from typing import Any

from definitions import TYPED_CALLS, Operator, released_first, wrapped

TYPES = {"f32": "float", "i8": "std::int8_t", "i32": "std::int32_t", "i64": "std::int64_t"}
STRIDE_STRUCTS = {2: ("HeadStrides", ["token", "head"]), 3: ("CacheStrides", ["page", "slot", "head"])}


@dataclasses.dataclass
class Field:
    type: str
    initial: str = ""  # empty for {}
    comment: str = ""


def literal(value: Any, type: str = "") -> str:
    return f"{float(value)}F" if type == "float" else str(value).lower()


def declare(fields: dict[str, Field], struct: Any) -> str:
    """Declares the fields in their order; neighbours of one type share a line."""
    fields = fields | {name: Field(*parts) for name, parts in struct.get("fields", {}).items()}
    order = released_first(list(fields), struct["released"].split())
    text = ""
    for (type, comment), names in itertools.groupby(
        order, lambda name: (fields[name].type, fields[name].comment)
    ):
        values = [name + (f" = {fields[name].initial}" if fields[name].initial else "{}") for name in names]
        if type.endswith("*") and len(values) > 1:
            type, values = type[:-1], ["*" + value for value in values]
        text += wrapped(f"  {type} ", values, ";" + (comment and f"  // {comment}"), len(type) + 3)
    return text


def options_struct(struct: Any, operators: list[Operator]) -> str:
    """An option that is left alone is not spelled, so that a file from before that option serves the call."""
    fields, words = {}, []
    for name, option in operators[0].options.items():
        values, default = option["values"], option["default"]
        spelled = f'detail::setting("{name}", {name})'
        if isinstance(values[0], bool):
            is_fixed = isinstance(default, bool) and all(
                each.options[name]["default"] == default for each in operators
            )
            is_fixed = is_fixed and name not in struct.get("fields", {})
            fields[name] = Field("bool", literal(default)) if is_fixed else Field("std::optional<bool>")
            spelled = f'detail::flag("{name}", {name}{f", {literal(default)}" if is_fixed else ""})'
        elif all(isinstance(value, int) for value in values):
            fields[name] = Field("std::optional<int>", "", ", ".join(map(str, values)))
        else:
            choices = "" if name.endswith("dtype") else ", ".join(values)
            fields[name] = Field("std::string", f'"{default}"' if name == "dtype" else "", choices)
        words.append(spelled)
    spell = wrapped("    return ", words, ";", 11, " +")
    return f"{declare(fields, struct)}\n  [[nodiscard]] std::string spell() const {{\n{spell}  }}\n"


def trimmed(kind: str, values: dict[str, str], released: list[str], fields: dict[str, Field]) -> list[str]:
    """The words of a list whose newer entries are left off the end while they are at their defaults."""
    words = list(values.values()) or [""]
    newer = [name for name in values if name not in released]
    if not newer:
        return (
            [kind + "{" + words[0], *words[1:-1], words[-1] + "}"]
            if len(words) > 1
            else [f"{kind}{{{words[0]}}}"]
        )
    given = [f"{values[name]} != {fields[name].initial}" for name in newer]
    given[0] = "{" + given[0]
    given[-1] += "})"
    return [f"detail::up_to_last({kind}{{" + words[0], *words[1:-1], words[-1] + "}", *given]


def dims_of(struct: Any, operator: Operator) -> tuple[dict[str, Field], str, list[str]]:
    """Gives the fields, the line that names them, and the words of the list that passes them."""
    released = struct["released"].split()
    fields = {name: Field("std::int64_t", str(dim.get("default", 0))) for name, dim in operator.dims.items()}
    names = " ".join(name if name in released else name + "?" for name in fields)
    line = wrapped("  static constexpr const char* dims", ["", f'"{names}"'], ";", 6, " =")
    return fields, line, trimmed("detail::Sizes", {name: name for name in fields}, released, fields)


def shape_struct(struct: Any, operators: list[Operator]) -> str:
    fields, line, dims = dims_of(struct, operators[0])
    spread = "  auto spread(const auto& use, List<Arg> args, detail::Sizes strides) const {\n"
    spread += wrapped("    return use(", [*dims, "args", "strides"], ");", 15) + "  }\n"
    return f"{declare(fields, struct)}\n{line}{spread}" + "".join(f"  {each}\n" for each in struct["members"])


def call_struct(struct: Any, operators: list[Operator]) -> str:
    released, shape = struct["released"].split(), struct.get("shape")
    fields, line, dims = dims_of(struct, operators[0])
    if shape:
        fields, line, dims = (
            {"shape": Field(shape)},
            f"  static constexpr const char* dims = {shape}::dims;\n",
            [],
        )
    args, strides = {}, []
    for name, arg in operators[0].args.items():
        type = (
            TYPES.get(arg["type"], "void")
            if all(each.args[name]["type"] == arg["type"] for each in operators)
            else "void"
        )
        own = arg.get("strides", [])
        args[name] = struct.get("passes", {}).get(name, name)
        if "shape" not in arg:
            fields[name] = Field(type, literal(arg.get("default", 0), type))
            continue
        type = f"const {type}" if arg["use"] == "in" else type
        fields[name] = Field(type + "*", "nullptr")
        if shape and own:
            fields[name], args[name] = Field(f"HeadTensor<{type}>"), f"{name}.data"
            strides += [f"{name}.token_stride", f"{name}.head_stride"]
        elif f"{name}_strides" in released:
            group, axes = STRIDE_STRUCTS[len(own)]
            fields[f"{name}_strides"] = Field(group)
            strides += [f"{name}_strides.{axis}" for axis in axes]
        else:
            fields |= {stride: Field("std::int64_t", "TB_DENSE") for stride in own}
            strides += own
    lists = [
        dims,
        trimmed("List<Arg>", args, released, fields),
        trimmed("detail::Sizes", {each: each for each in strides}, strides, fields),
    ]
    body = "    return shape.spread(use,\n" if shape else "    return use(\n"
    for words in filter(None, lists):
        body += wrapped(" " * 8, words, ");" if words is lists[-1] else ",", 12)
    return f"{declare(fields, struct)}\n{line}  auto spread(const auto& use) const {{\n{body}  }}\n"


def write(names: list[str]) -> str:
    structs = []
    for name in names:
        struct = TYPED_CALLS["structs"][name]
        body = (
            options_struct
            if name.endswith("Options")
            else shape_struct
            if name.endswith("Shape")
            else call_struct
        )
        structs.append(
            f"struct {name} {{\n{body(struct, [Operator(each) for each in struct['operators'].split()])}}};\n"
        )
    return "\n".join(structs)
