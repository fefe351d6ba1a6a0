"""Operators as PyTorch custom ops, which torch.compile and CUDA graphs take whole."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tunebook import _linear
from tunebook._errors import ArgumentError
from tunebook._operators import Op

_SCHEMA_TYPES = {"in": "Tensor", "int": "SymInt", "float": "float"}
_OPTIONAL_TYPES = {"dim": "SymInt?", "int?": "SymInt?", "float?": "float?"}
_registered: dict[Op, Callable[..., None]] = {}


def custom_op(op: Op) -> Callable[..., None]:
    """Register any operator under torch.ops.tunebook, and give the result. Call it outside compiled code.

    It takes the arguments that the options use, outputs too, and writes those in place. Dims, and scalars
    that have defaults, may follow by name.
    """
    if op in _registered:
        return _registered[op]
    signature = op._signature()
    arguments = [(name, role) for name, role in signature if role not in ("absent", *_OPTIONAL_TYPES)]
    declared = [
        f"{_SCHEMA_TYPES.get(role, f'Tensor(a{index}!)')} {name}"
        for index, (name, role) in enumerate(arguments)
    ]
    optional = [(name, role) for wanted in _OPTIONAL_TYPES for name, role in signature if role == wanted]
    declared += [f"{_OPTIONAL_TYPES[role]} {name}=None" for name, role in optional]
    names = [name for name, _ in arguments + optional]

    def run(*values: Any) -> None:
        if op(**dict(zip(names, values, strict=False))) is None:
            raise ArgumentError(f"{op.name}: a custom op cannot decline, so make it without only_if_faster")

    name = f"{op.name}_{len(_registered)}"
    _linear.library.define(f"{name}({', '.join(declared)}) -> ()")
    _linear.library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tunebook::{name}", lambda *_: None, lib=_linear.library)
    return _registered.setdefault(op, getattr(torch.ops.tunebook, name).default)


_GEMM_TENSORS = ("bias", "residual", "a_scale", "b_scale", "b_zero")


def _gemm(a: Tensor, b: Tensor, *tensors: Any, **options: Any) -> Any:
    return _linear.serving.book.gemm(a, b, **dict(zip(_GEMM_TENSORS, tensors, strict=False)), **options)


def _fake_gemm(a: Tensor, b: Tensor, *_: Tensor | None, **options: Any) -> Tensor:
    *batch, m, _k = a.mT.shape if options.get("trans_a") else a.shape
    n = b.shape[-1 if options.get("trans_b") else -2]
    columns = n // 2 if options.get("activation") == "gated_silu" else n
    dtype = options.get("out_dtype") or (torch.bfloat16 if a.element_size() == 1 else a.dtype)
    return a.new_empty((*(batch or b.shape[:-2]), m, columns), dtype=dtype)


_linear.library.define(
    f"gemm(Tensor a, Tensor b, {', '.join(f'Tensor? {name}=None' for name in _GEMM_TENSORS)}, *, "
    "str activation='none', str? scale=None, int group_size=128, ScalarType? out_dtype=None, "
    "bool trans_a=False, bool trans_b=False) -> Tensor"
)
_linear.library.impl("gemm", _gemm, "CompositeExplicitAutograd")
torch.library.register_fake("tunebook::gemm", _fake_gemm, lib=_linear.library)
