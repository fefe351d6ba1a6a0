"""What DLPack leaves to each framework: current streams, allocation, and types that it cannot export.

The native module calls these.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

# PyTorch, NumPy and ml_dtypes agree on these names.
_FRAMEWORK_NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3fn": "float8_e4m3fn",
    "e4m3fnuz": "float8_e4m3fnuz",
    "i8": "int8",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "u32": "uint32",
    "u64": "uint64",
    "bool": "bool",
    "f64": "float64",
    "e5m2": "float8_e5m2",
}
_OUR_NAMES = {theirs: ours for ours, theirs in _FRAMEWORK_NAMES.items()}
_DLPACK_CODES = {
    "bf16": 4,
    "e4m3fn": 10,
    "e4m3fnuz": 11,
    "e5m2": 12,
}  # of the types that travel as plain bits
_CUDA, _ROCM, _CUDA_MANAGED = 2, 10, 13


def type_name(dtype: object) -> str:
    """Give our name for a framework's element type, or else its own."""
    name = str(dtype).removeprefix("torch.")
    return _OUR_NAMES.get(name, name)


def torch_type(name: str) -> Any:
    return getattr(sys.modules["torch"], _FRAMEWORK_NAMES[name])


def _is_a(tensor: object, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(tensor, getattr(sys.modules[module], kind))


def is_torch(tensor: object) -> bool:
    return _is_a(tensor, "torch", "Tensor")


def export(tensor: Any, stream: int | None) -> tuple[object, int | None, int]:
    """Give a DLPack capsule, its true type code if it travels as bits, and the stream to launch on."""
    if is_torch(tensor):
        return _export_torch(tensor, stream)
    code = None
    if _is_a(tensor, "numpy", "ndarray"):
        code = _DLPACK_CODES.get(_OUR_NAMES.get(tensor.dtype.type.__name__, ""))
        if code is not None:
            tensor = tensor.view(f"u{tensor.itemsize}")
    elif not hasattr(tensor, "__dlpack__"):
        raise TypeError(f"{type(tensor).__name__} does not support DLPack")
    kind, index = tensor.__dlpack_device__()
    keywords: dict[str, Any] = {}
    if kind in (_CUDA, _ROCM, _CUDA_MANAGED):
        if stream is None:
            stream = _cupy_stream(index) if _is_a(tensor, "cupy", "ndarray") else 0
        keywords["stream"] = stream or int(kind != _ROCM)  # DLPack calls CUDA's default stream 1
    try:
        capsule = tensor.__dlpack__(max_version=(1, 1), **keywords)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = tensor.__dlpack__(**keywords)
    return capsule, code, stream or 0


def before_write(tensor: Any) -> bool:
    """Tell PyTorch's autograd of a write, as its own operators do. False if it would need a gradient."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        return False
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)
    return True


def _cupy_stream(index: int) -> int:
    return int(sys.modules["cupy"].cuda.get_current_stream(index).ptr)


def _export_torch(tensor: Any, stream: int | None) -> tuple[object, int | None, int]:
    torch = sys.modules["torch"]
    if stream is None:
        stream = torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0
    code = _DLPACK_CODES.get(type_name(tensor.dtype))
    tensor = tensor.detach()
    if tensor.element_size() == 1 and code is not None:
        tensor = tensor.view(torch.uint8)
    return torch.utils.dlpack.to_dlpack(tensor), code, stream


def allocator(like: Any, extents: Sequence[int], name: str) -> Callable[[], Any] | None:
    """Give what makes a tensor in the framework and on the device of `like`, if we know how."""
    if is_torch(like):
        empty = sys.modules["torch"].empty
        sizes: Sequence[object] = extents if extents else [()]  # apart, they are parsed faster than a tuple
        return functools.partial(empty, *sizes, dtype=torch_type(name), device=like.device)
    if not _is_a(like, "numpy", "ndarray"):
        return None
    numpy = sys.modules["numpy"]
    dtype = getattr(
        sys.modules.get("ml_dtypes") if name in _DLPACK_CODES else numpy, _FRAMEWORK_NAMES[name], None
    )
    return None if dtype is None else functools.partial(numpy.empty, tuple(extents), dtype)


def from_bytes(content: bytearray, extents: Sequence[int], like: Any) -> Any:
    """Give a uint8 tensor on the device of `like` if that is PyTorch's, and else NumPy's."""
    if not is_torch(like):
        return importlib.import_module("numpy").frombuffer(content, "uint8").reshape(extents)
    torch = sys.modules["torch"]
    flat = torch.frombuffer(content, dtype=torch.uint8) if content else torch.empty(0, dtype=torch.uint8)
    return flat.view(*extents).to(like.device, copy=True)
