"""The short way in: a kernel and sample tensors become a definition, which is tuned and opened."""

import ast
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tunebook import _frameworks, _triton_source
from tunebook._book import Book
from tunebook._errors import ArgumentError, Error
from tunebook._operators import Op
from tunebook._samples import Samples, is_tensor
from tunebook._tuning import tune

_Extents = int | str | Sequence[int | str]


def tune_kernel(
    kernel: Any,
    args: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    params: Mapping[str, Any] | None = None,
    *,
    grid: _Extents,
    block: _Extents | None = None,
    out: str | Sequence[str] = (),
    inout: str | Sequence[str] = (),
    reference: Callable[..., Any] | None = None,
    shapes: Mapping[str, _Extents] | None = None,
    require: str | Sequence[str] = (),
    name: str | None = None,
    shared: int | str | None = None,
    constants: Mapping[str, Any] | None = None,
    tolerance: Mapping[str, float] | None = None,
    db: str | os.PathLike[str] | None = None,
    device: str | None = None,
    **flags: Any,
) -> Op:
    """Tune a Triton function, or CUDA or HIP source as a path or as text; see docs/own_kernels.md.

    `args` are sample arguments by name, or a list of such samples. Other keywords are those of `tune`. Gives
    an operator that takes the tensors and the floats.
    """
    samples = [dict(each) for each in ([args] if isinstance(args, Mapping) else args)]
    if not samples:
        raise ArgumentError("tune_kernel: args has no sample")
    passed = list(samples[0])
    arrays = {array: array.split(":")[-1] for array in constants or {}}
    for array, tensor in (constants or {}).items():  # each is one of the arguments, or else becomes one
        if isinstance(tensor, str):
            arrays[array] = tensor
        else:
            samples = [{**each, arrays[array]: tensor} for each in samples]
    uses = dict.fromkeys(_listed(out), "out") | dict.fromkeys(_listed(inout), "inout")
    extents = _tensor_extents(samples[0], shapes or {}, uses)
    sizes = [_sizes_of(each, extents) for each in samples]
    definition: dict[str, Any] = {"dims": list(sizes[0]), "args": []}
    fixed: dict[str, dict[str, Any]] = {}
    for key, value in samples[0].items():
        if key in extents:
            tensor = {"name": key, "type": _type_of(value, key), "shape": extents[key]}
            use = uses.get(key, "in")
            tensor |= {"use": use} | ({} if use == "out" else {"fill": f"caller.py:fill_{key}"})
            definition["args"].append(
                tensor | ({"tolerance": tolerance} if tolerance and key in uses else {})
            )
        elif key in sizes[0] or value is None or isinstance(value, int | str | tuple):
            fixed[key] = _fixed(key, [each[key] for each in samples], sizes[0])
        else:
            kind = "f32" if type(value) is float else _type_of(value, key)
            definition["args"].append({"name": key, "type": kind, "default": _plain(value)})
    if reference is not None:
        definition["reference"] = "caller.py:reference"

    step: dict[str, Any] = {"grid": _expressions(grid)}
    step |= {} if block is None else {"block": _expressions(block)}
    step |= {} if shared is None else {"shared": shared}
    variant: dict[str, Any] = {"params": _values(params or {}), "require": _listed(require), "launch": [step]}
    device = device or _device_of(next(samples[0][key] for key in extents))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if isinstance(kernel, str | os.PathLike):
            variant["args"] = [fixed.get(key, key) for key in passed]
            _add_source(kernel, name, definition, variant | {"constants": arrays}, folder)
        elif device == "cpu":
            raise ArgumentError("tune_kernel: Triton needs a GPU, and the samples are on the CPU")
        else:
            _add_triton(kernel, fixed, definition, variant, folder)
        (folder / "kernel.json").write_text(json.dumps(definition, default=_plain))
        path = folder / "kernel.db" if db is None else db
        with Samples(folder, samples, sizes, definition, reference) as served:
            try:
                tune(folder / "kernel.json", sizes, db=path, device=device, **flags)
            except Error as error:
                raise error from served.failure
        return Book(path).op(definition["name"])


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _plain(value: Any) -> Any:
    """Spell NumPy's numbers and the frameworks' types as JSON does."""
    return (
        value.item()
        if hasattr(value, "item")
        else value
        if isinstance(value, float)
        else _frameworks.type_name(value)
    )


def _type_of(value: Any, key: str) -> str:
    if not hasattr(value, "dtype"):
        raise ArgumentError(
            f"tune_kernel: {key} is a {type(value).__name__}, and no tensor, number or expression"
        )
    return _frameworks.type_name(value.dtype)


def _device_of(tensor: Any) -> str:
    if _frameworks.is_torch(tensor):
        return str(tensor.device)
    kind, index = tensor.__dlpack_device__()
    return {2: f"cuda:{index}", 10: f"hip:{index}"}.get(int(kind), "cpu")


def _parse(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        raise ArgumentError(f"tune_kernel: {text!r} is no expression: {error.msg}") from None


def _expressions(extents: _Extents) -> list[Any]:
    """Take "m, n" as ("m", "n")."""
    if not isinstance(extents, str):
        return list(extents) if isinstance(extents, Iterable) else [extents]
    tree = _parse(extents)
    return [ast.unparse(each) for each in (tree.elts if isinstance(tree, ast.Tuple) else [tree])]


def _values(params: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Take one value as a list of it."""
    lists = {
        key: each if isinstance(each, Iterable) and not isinstance(each, str) else [each]
        for key, each in params.items()
    }
    return {key: ["None" if value is None else value for value in each] for key, each in lists.items()}


def _tensor_extents(
    sample: Mapping[str, Any], shapes: Mapping[str, _Extents], uses: Mapping[str, str]
) -> dict[str, list[Any]]:
    extents = {key: list(value.shape) or [1] for key, value in sample.items() if is_tensor(value)}
    for key in (*shapes, *uses):
        if key not in extents:
            raise ArgumentError(f"tune_kernel: {key} is none of the tensors, which are {', '.join(extents)}")
    if not uses:
        raise ArgumentError("tune_kernel: name the tensors that the kernel writes, with out= or inout=")
    return extents | {key: _expressions(each) for key, each in shapes.items()}


def _sizes_of(sample: Mapping[str, Any], extents: Mapping[str, list[Any]]) -> dict[str, int]:
    """Give each dim's value, which is a tensor's extent or else the argument of its name."""
    sizes: dict[str, int] = {}
    for key, written in extents.items():
        if not is_tensor(sample.get(key)):
            raise ArgumentError(f"tune_kernel: {key} is a tensor in one sample, and not in another")
        shape = list(sample[key].shape) or [1]
        if not (
            sample[key].is_contiguous()
            if _frameworks.is_torch(sample[key])
            else sample[key].flags.c_contiguous
        ):
            raise ArgumentError(f"tune_kernel: {key} is not contiguous; pass the tensor that it is a view of")
        is_fitting = len(shape) == len(written)
        for extent, size in zip(written, shape, strict=False):
            wanted = sizes.setdefault(extent, size) if str(extent).isidentifier() else extent
            is_fitting = is_fitting and (wanted == size or isinstance(wanted, str))
        if not is_fitting:
            raise ArgumentError(
                f"tune_kernel: {key} has the shape {shape}, which is not {written} with {sizes}"
            )
    for extent in (each for written in extents.values() for each in written if isinstance(each, str)):
        nodes = list(ast.walk(_parse(extent)))
        functions = [node.func for node in nodes if isinstance(node, ast.Call)]
        for dim in (node.id for node in nodes if isinstance(node, ast.Name) and node not in functions):
            if dim not in sizes and not hasattr(sample.get(dim), "__index__"):
                raise ArgumentError(
                    f"tune_kernel: no tensor's extent is {dim}, so give its value among the args"
                )
            if dim not in sizes:
                sizes[dim] = int(sample[dim])
    return sizes


def _fixed(key: str, values: list[Any], dims: Mapping[str, int]) -> dict[str, Any]:
    """Give an argument that the caller does not pass."""
    value = values[0]
    if key in dims and not isinstance(value, tuple):
        return {"name": key, "type": _type_of(value, key) if hasattr(value, "dtype") else "i32"}
    if any(each != value for each in values):
        raise ArgumentError(
            f"tune_kernel: {key} differs between the samples, so give it as an expression of dims"
        )
    if value is None:
        return {"name": key, "type": "u64", "value": 0}
    kind = (
        "bool"
        if isinstance(value, bool)
        else "i64"
        if isinstance(value, int) and abs(value) >= 2**31
        else "i32"
    )
    kind, value = value if isinstance(value, tuple) else (kind, value)
    return {"name": key, "type": kind, "value": value}


def _add_source(
    kernel: str | os.PathLike[str],
    name: str | None,
    definition: dict[str, Any],
    variant: dict[str, Any],
    folder: Path,
) -> None:
    if isinstance(kernel, str) and "__global__" in kernel:
        text, source = kernel, "kernel.cu"
        (folder / source).write_text(text)
    else:
        source = os.path.abspath(kernel)
        try:
            text = Path(source).read_text(errors="replace")
        except (OSError, ValueError) as error:
            raise ArgumentError(
                f"tune_kernel: the kernel is neither a file nor source with a __global__: {error}"
            ) from None
    found = re.findall(r"__global__[^;{]*?\b(?!__\w+__\b)(\w+)\s*\((?![^;{]*\bvoid\s+\w+\s*\()", text)
    if name is None and len(set(found)) != 1:
        raise ArgumentError(f"tune_kernel: the source has the kernels {found}; choose one with name=")
    if "block" not in variant["launch"][0]:
        raise ArgumentError("tune_kernel: give block=, the threads of a block")
    name = variant["launch"][0]["kernel"] = name or found[0]
    definition["name"] = name.split("<")[0].split(":")[-1].strip()
    definition["variants"] = {"plain": {"source": source, "align": 16, **variant}}


def _add_triton(
    kernel: Any,
    fixed: Mapping[str, dict[str, Any]],
    definition: dict[str, Any],
    variant: dict[str, Any],
    folder: Path,
) -> None:
    function, listed = _triton_source.unwrap(kernel)
    name = definition["name"] = variant["launch"][0]["kernel"] = function.__name__
    (folder / f"{name}.py").write_text(_triton_source.standalone(function))
    given = {each["name"] for each in definition["args"]}
    if stray := sorted((given | fixed.keys()) - {*function.arg_names, *definition["dims"]}):
        raise ArgumentError(f"tune_kernel: {name} has no parameter {stray[0]}")
    variant |= {
        "source": f"{name}.py",
        "params": _values(listed) | variant["params"],
        "args": [],
        "derived": {},
    }
    variant["do_not_specialize"] = []
    for param in function.params:
        key = param.name
        argument = fixed.get(key, {"name": key, "type": "i32"} if key in definition["dims"] else None)
        if param.is_constexpr:
            if key in given:
                raise ArgumentError(f"tune_kernel: {key} is a constexpr, so give it among the params")
            if argument is not None:
                variant["derived"][f"{key.upper()}_VALUE"] = argument.get("value", key)
            continue
        if argument is None and key not in given:
            raise ArgumentError(f"tune_kernel: args has nothing for {name}'s parameter {key}")
        if argument == _fixed(key, [None], {}):  # Triton makes a constant of None, as of an absent tensor
            definition["args"].append({"name": key, "type": "u8", "shape": [1], "use": "in", "when": False})
            argument = None
        variant["args"].append(argument or key)
        variant["do_not_specialize"] += [key] * param.do_not_specialize
    definition["variants"] = {"plain": variant, "triton": variant}
