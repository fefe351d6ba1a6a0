"""Compiles a variant's Triton kernels, with no GPU. tuner/compile/triton.cpp is the other end."""

import contextlib
import functools
import importlib
import importlib.util
import os
import re
import sys
import tempfile
import types
from pathlib import Path
from typing import Any

TYPES = {
    "f32": "fp32", "f16": "fp16", "bf16": "bf16", "f64": "fp64", "e4m3fn": "fp8e4nv", "e4m3fnuz": "fp8e4b8",
    "e5m2": "fp8e5", "i8": "i8", "i4": "u8", "i32": "i32", "i64": "i64", "u8": "u8", "u32": "u32",
    "u64": "u64", "bool": "u1",
}  # fmt: skip
TENSOR_MEMORY_COLUMNS = 512


@functools.cache
def version() -> str:
    """Name the installed Triton and its build without importing it, or give nothing."""
    spec = importlib.util.find_spec("triton")
    if spec is None or spec.origin is None:
        return ""
    package = Path(spec.origin)
    number = re.search(r"^__version__ = .([^'\"]+)", package.read_text(), re.MULTILINE)
    size = sum(file.stat().st_size for file in package.parent.glob("_C/libtriton*.so"))
    return f"Triton {number[1] if number else ''} ({size} bytes)"


def answer(request: dict[str, Any], sources: list[bytearray]) -> tuple[Any, list[bytes]]:
    if not request:
        return version(), []
    if version() != request["version"]:
        return {"unfit": f"a machine has {version() or 'no Triton'}, and not {request['version']}"}, []
    os.environ["TRITON_DISABLE_LINE_INFO"] = "0" if request["debug"] else "1"
    os.environ["TRITON_INTERPRET"] = "0"
    target = use_target(request["backend"], request["target"], request["wave_size"])
    try:
        module = load(tuple(zip(request["files"], map(bytes, sources), strict=True)), target)
    except ImportError as error:
        return {"unfit": f"{request['files'][0]}: cannot be imported by {sys.executable}: {error}"}, []
    macros = dict(request["macros"])
    result: dict[str, Any] = {"kernels": [], "over_limits": "", "needs_driver": 0}
    objects: list[bytes] = []
    for step, name in enumerate(request["kernels"]):
        kernel = {"symbol": "", "object": len(objects), "threads": 0, "shared_bytes": 0, "cluster": 1}
        kernel |= {"overlap": False, "arguments": [], "hidden_pointers": 0, "scratch_bytes": 0}
        result["kernels"].append(kernel)
        if f"step.{step}" not in macros:
            continue
        arguments = [each for each in macros[f"step.{step}"].split(",") if each]
        compiled, kept = compile_kernel(find_kernel(module, name), arguments, macros, target)
        objects.append(compiled.kernel)
        kernel |= launch_facts(compiled, kept, target)
        result["over_limits"] += excess(compiled.metadata, request["shared_memory"])
        if ptx := re.search(r"^\.version (\d+)", compiled.asm.get("ptx", ""), re.MULTILINE):
            result["needs_driver"] = (int(ptx[1]) + 4) * 1000  # PTX 8 is CUDA 12's
    return result, objects


def use_target(backend: str, name: str, wave_size: int) -> Any:
    """Make it the current one, for sources that ask Triton what they run on."""
    import triton
    from triton.backends.compiler import GPUTarget

    target = GPUTarget(backend, int(re.sub(r"\D", "", name)) if backend == "cuda" else name, wave_size)
    triton.runtime.driver.set_active(types.SimpleNamespace(get_current_target=lambda: target))
    # The database is the cache. The key of Triton's own would take a second, to hash all of its files.
    sys.modules["triton.runtime.cache"].triton_key = version  # type: ignore[attr-defined]
    return target


@functools.lru_cache(maxsize=1)
def load(files: tuple[tuple[str, bytes], ...], _target: Any) -> types.ModuleType:
    """Import the first file, where it finds the others. They stay until the worker's folder goes."""
    folder = Path(tempfile.mkdtemp(prefix="triton-source-"))
    for name, text in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text)
    for name, module in list(sys.modules.items()):
        if "triton-source-" in str(vars(module).get("__file__") or vars(module).get("__path__")):
            del sys.modules[name]
    sys.path = [str(folder), *(each for each in sys.path if "triton-source-" not in each)]
    spec = importlib.util.spec_from_file_location("tunebook_kernels", folder / files[0][0])
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def find_kernel(module: types.ModuleType, name: str) -> Any:
    from triton.runtime import Autotuner, Heuristics, JITFunction

    function = getattr(module, name, None)
    while isinstance(function, Autotuner | Heuristics):
        function = function.fn
    if not isinstance(function, JITFunction):
        raise ValueError(f"{Path(str(module.__file__)).name}: error: it has no @triton.jit function {name}")
    return function


def constant(text: str) -> Any:
    """Give a macro's value. The name of an element type is Triton's type."""
    import triton.language as tl

    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    if text in TYPES:
        return tl.int1 if text == "bool" else tl.dtype(re.sub(r"^(u?)i?(?=\d)", r"\1int", TYPES[text]))
    return None if text == "None" else text


def bind(function: Any, arguments: list[str], macros: dict[str, str]) -> tuple[Any, list[int]]:
    """Give what Triton's launcher would make of such a call, and the arguments that the code then takes."""
    from triton.compiler import ASTSource

    where = f"{Path(function.fn.__code__.co_filename).name}: error: {function.__name__}"
    passed = [param for param in function.params if not param.is_constexpr]
    if len(passed) != len(arguments):
        raise ValueError(f"{where} has {len(passed)} parameters, and the definition passes {len(arguments)}")
    signature = {param.name: "constexpr" for param in function.params}
    constants: dict[tuple[int], Any] = {}
    hints: dict[tuple[int], list[list[Any]]] = {}
    kept = []
    for param in function.params:
        spellings = (param.name, param.name.upper(), f"{param.name.upper()}_VALUE")
        text = next((macros[each] for each in spellings if each in macros), None)
        if param.is_constexpr and text is None and not param.has_default:
            raise ValueError(
                f"{where} has the constexpr {param.name}, which is no parameter, option or derived value"
            )
        if param.is_constexpr:
            constants[(param.num,)] = param.default if text is None else constant(text)
    for index, (param, argument) in enumerate(zip(passed, arguments, strict=True)):
        kind, *facts = argument.split(":")
        facts = [] if param.do_not_specialize else facts
        if kind == "none" or "1" in facts:
            constants[(param.num,)] = None if kind == "none" else 1
            continue
        kept.append(index)
        signature[param.name] = "*" * kind.startswith("*") + TYPES[kind.lstrip("*")]
        hints[(param.num,)] = []
        if "16" in facts and not param.do_not_specialize_on_alignment:
            hints[(param.num,)].append(["tt.divisibility", 16])
        if "near" in facts and os.environ.get("AMDGCN_USE_BUFFER_OPS") != "0":
            hints[(param.num,)].append(["tt.pointer_range", 32])
    return ASTSource(function, signature, constants, hints), kept


def compile_kernel(
    function: Any, arguments: list[str], macros: dict[str, str], target: Any
) -> tuple[Any, list[int]]:
    import triton
    from triton.compiler import CompilationError, make_backend

    source, kept = bind(function, arguments, macros)
    known = vars(make_backend(target).parse_options({})).keys() - {"arch", "backend_name", "warp_size"}
    options = {name: constant(text) for name, text in macros.items() if name in known}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        try:
            return triton.compile(source, target=target, options=options), kept
        except CompilationError as error:
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            file = Path(function.fn.__code__.co_filename).name
            line = function.fn.__code__.co_firstlineno + "".join(function.raw_src).split("def ")[0].count(
                "\n"
            )
            line += getattr(error.node, "lineno", 1) - 1
            message = getattr(cause, "error_message", None) or cause
            raise ValueError(f"{file}:{line}: error: {message}\n{error}") from None


def launch_facts(compiled: Any, kept: list[int], target: Any) -> dict[str, Any]:
    """Give what Triton's launcher reads from the metadata, as a kernel of runtime/launch/manifest.hpp."""
    metadata = compiled.metadata
    if getattr(metadata, "launch_cooperative_grid", False) or getattr(metadata, "profile_scratch_size", 0):
        raise ValueError("error: cooperative grids and Triton's profiler are not supported")
    # How many pointers follow the arguments depends on the release, so they are counted.
    header = next(
        line
        for line in compiled.asm["llir"].splitlines()
        if line.startswith("define") and f"@{metadata.name}(" in line
    )
    return {
        "symbol": metadata.name,
        "threads": metadata.num_warps * target.warp_size,
        "shared_bytes": metadata.shared,
        "cluster": getattr(metadata, "num_ctas", 1),
        "overlap": bool(getattr(metadata, "launch_pdl", False)),
        "arguments": kept,
        "hidden_pointers": len(re.findall(r" %[\w.]+[,)]", header)) - len(kept),
        "scratch_bytes": getattr(metadata, "global_scratch_size", 0) or 0,
    }


def excess(metadata: Any, shared_memory: int) -> str:
    if metadata.shared > shared_memory:
        return f"a block needs {metadata.shared} bytes of shared memory, and the device has {shared_memory}. "
    if (getattr(metadata, "tmem_size", 0) or 0) > TENSOR_MEMORY_COLUMNS:
        return (
            f"a block needs {metadata.tmem_size} columns of tensor memory, and has {TENSOR_MEMORY_COLUMNS}. "
        )
    return ""
