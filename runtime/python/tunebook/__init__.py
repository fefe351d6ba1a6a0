"""Launches the best kernel for each shape from a tuned database; see docs/python.md.

book = tunebook.Book("app.db")
c = book.gemm(a, b)
"""

import importlib
from typing import TYPE_CHECKING, Any

from tunebook import _native
from tunebook._book import Book, pack_int4
from tunebook._communicator import Communicator
from tunebook._compare import Comparison, compare
from tunebook._errors import (
    ArgumentError,
    DatabaseError,
    DeviceError,
    Error,
    NotFoundError,
    WrongResultError,
)
from tunebook._kernels import tune_kernel
from tunebook._operators import Op, Plan
from tunebook._tuning import tune

if TYPE_CHECKING:
    from tunebook import checkpoints as checkpoints
    from tunebook import functional as functional
    from tunebook._custom_ops import custom_op as custom_op
    from tunebook._linear import Linear as Linear
    from tunebook._linear import linear as linear
    from tunebook._linear import swap_linears as swap_linears
    from tunebook._linear import use as use
    from tunebook.transformers import accelerate as accelerate

__version__ = _native.version
__all__ = [
    "ArgumentError",
    "Book",
    "Communicator",
    "Comparison",
    "DatabaseError",
    "DeviceError",
    "Error",
    "NotFoundError",
    "Op",
    "Plan",
    "WrongResultError",
    "compare",
    "pack_int4",
    "tune",
    "tune_kernel",
]

_NEED_TORCH = {
    "Linear": "_linear",
    "custom_op": "_custom_ops",
    "linear": "_linear",
    "swap_linears": "_linear",
    "use": "_linear",
}


def __getattr__(name: str) -> Any:
    """Import PyTorch only for the names that need it."""
    if name in ("checkpoints", "functional"):
        return importlib.import_module(f"tunebook.{name}")
    if name == "accelerate":
        return importlib.import_module("tunebook.transformers").accelerate
    if name not in _NEED_TORCH:
        raise AttributeError(f"module 'tunebook' has no attribute {name!r}")
    for each, module in _NEED_TORCH.items():
        globals()[each] = getattr(importlib.import_module(f"tunebook.{module}"), each)
    return globals()[name]
