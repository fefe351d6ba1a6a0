"""Operators as PyTorch custom ops, which torch.compile and CUDA graphs take whole."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tunebook import _definitions, _linear
from tunebook._declarations import gradients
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


def _save_gemm(
    ctx: Any, inputs: tuple[Any, ...], keyword_only_inputs: dict[str, Any], output: Tensor
) -> None:
    a, b, bias, residual, *scales = inputs
    ctx.options = keyword_only_inputs
    ctx.is_quantized = min(a.element_size(), b.element_size()) == 1 or any(
        each is not None for each in scales
    )
    ctx.added_shapes = [None if each is None else each.shape for each in (bias, residual)]
    ctx.save_for_backward(a, b)


def _gemm_gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.is_quantized or ctx.options["activation"] != "none":
        raise ArgumentError("gemm: there are no gradients through an activation or quantized operands")
    a, b = ctx.saved_tensors
    trans_a, trans_b = ctx.options["trans_a"], ctx.options["trans_b"]
    for_a, for_b, *for_added = ctx.needs_input_grad
    dc, da, db = gradient.to(a.dtype) * ctx.options["alpha"], None, None
    if for_a:
        da = dc @ (b.mT if trans_b else b)
        da = (da.mT if trans_a else da).sum_to_size(a.shape)
    if for_b:
        db = dc.mT @ (a.mT if trans_a else a)
        db = (db.mT if trans_b else db).sum_to_size(b.shape)
    added = zip(ctx.added_shapes, for_added, strict=False)
    d_added = [gradient.sum_to_size(shape) if needed else None for shape, needed in added]
    return gradients(ctx, da, db, *d_added)


_linear.library.define(f"gemm{_definitions.gemm.schema}")
_gemm = _definitions.gemm.by_name(lambda **named: _linear.serving.book.gemm(**named))
_linear.library.impl("gemm", _gemm, "CompositeExplicitAutograd")
torch.library.register_fake("tunebook::gemm", _definitions.gemm.fake, lib=_linear.library)
torch.library.register_autograd(
    "tunebook::gemm", _gemm_gradients, setup_context=_save_gemm, lib=_linear.library
)
