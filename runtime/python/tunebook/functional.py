"""The row operators, rope and attention for PyTorch, with autograd, as custom ops that compile whole.

They launch from the database of `tunebook.use`, take any leading axes, and need their options tuned: a call
that needs gradients also needs the backward operator, and the norms with statistics=true.
"""

from typing import Any

import torch
from torch import Tensor

from tunebook import _definitions, _linear
from tunebook._attention_ops import attention as attention
from tunebook._declarations import gradients
from tunebook._errors import ArgumentError


def _rows(x: Tensor) -> Tensor:
    rows = x.reshape(-1, x.shape[-1])
    return rows if rows.stride(-1) == 1 else rows.contiguous()


def _maybe_rows(x: Tensor | None) -> Tensor | None:
    return None if x is None else _rows(x)


def _broadcast(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return (a, b) if a.shape == b.shape else torch.broadcast_tensors(a, b)


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)


# ---- Norms. A list holds the outputs that exist: y, sum, mean and rstd.


@_definitions.norm.op
def _norm(x: Tensor, residual: Tensor | None, centered: bool, **rest: Any) -> list[Tensor]:
    book = _linear.serving.book
    call = book.layernorm if centered else book.rmsnorm
    outputs = call(_rows(x), residual=_maybe_rows(residual), **rest)
    return list(outputs) if isinstance(outputs, tuple) else [outputs]


@_definitions.norm_backward.op
def _norm_backward(dy: Tensor, x: Tensor, d_sum: Tensor | None, **rest: Any) -> list[Tensor]:
    return list(_linear.serving.book.norm_backward(_rows(dy), _rows(x), d_sum=_maybe_rows(d_sum), **rest))


def _save_norm(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    x, weight, bias, residual, _, centered, *_ = inputs
    ctx.has_bias, ctx.has_residual = bias is not None, residual is not None
    ctx.save_for_backward(
        output[1] if ctx.has_residual else x, weight, output[-1], output[-2] if centered else None
    )


def _norm_gradients(ctx: Any, d_outputs: list[Tensor]) -> tuple[Tensor | None, ...]:
    d_sum = d_outputs[1] if ctx.has_residual else None
    dx, d_weight, *d_bias = _norm_backward(d_outputs[0], *ctx.saved_tensors, d_sum, ctx.has_bias)
    return gradients(ctx, dx, d_weight, d_bias[0] if d_bias else None, dx if ctx.has_residual else None)


_norm.register_autograd(_norm_gradients, setup_context=_save_norm)


def _normalize(x: Tensor, weight: Tensor, bias: Any, residual: Any, eps: float, centered: bool) -> Any:
    if residual is not None:
        x, residual = _broadcast(x, residual)
    statistics = _needs_gradient(x, weight, bias, residual)
    outputs = _norm(_rows(x), weight, bias, _maybe_rows(residual), eps, centered, statistics)
    return (
        outputs[0].view(x.shape) if residual is None else (outputs[0].view(x.shape), outputs[1].view(x.shape))
    )


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-5, *, residual: Tensor | None = None) -> Any:
    """Normalize the last axis. With a residual, normalize x + residual, and give that sum too."""
    return _normalize(x, weight, None, residual, eps, centered=False)


def layer_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
) -> Any:
    """Do as `rms_norm`, about the mean."""
    return _normalize(x, weight, bias, residual, eps, centered=True)


# ---- Activations


@_definitions.activation.op
def _activation(x: Tensor, **rest: Any) -> Any:
    return _linear.serving.book.activation(_rows(x), **rest)


@_definitions.activation_backward.op
def _activation_backward(dy: Tensor, x: Tensor, **rest: Any) -> Any:
    return _linear.serving.book.activation_backward(_rows(dy), _rows(x), **rest)


def _save_activation(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.options = inputs[1:]


_activation.register_autograd(
    lambda ctx, dy: gradients(ctx, _activation_backward(dy, *ctx.saved_tensors, *ctx.options)),
    setup_context=_save_activation,
)


def activation(x: Tensor, function: str = "silu", *, gated: bool = False) -> Tensor:
    """Apply "silu", "gelu" or "gelu_tanh"; if gated, to the last axis's first half, times the second."""
    y: Tensor = _activation(_rows(x), function, gated)
    return y.view(*x.shape[:-1], y.shape[-1])


# ---- Elementwise


@_definitions.elementwise.op
def _elementwise(a: Tensor, b: Tensor, **rest: Any) -> Any:
    return _linear.serving.book.elementwise(a=_rows(a), b=_rows(b), **rest)


def _save_elementwise(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.operation, a, b, *_ = inputs
    ctx.b_shape = b.shape
    if ctx.operation in ("multiply", "divide"):
        ctx.save_for_backward(a if ctx.operation == "multiply" else output, b)


def _elementwise_gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.operation in ("add", "subtract"):
        db = dy.sum_to_size(ctx.b_shape)
        return gradients(ctx, None, dy, db if ctx.operation == "add" else -db)
    other, b = ctx.saved_tensors
    da = _elementwise(ctx.operation, dy, b)
    db = dy * other if ctx.operation == "multiply" else -(da * other)
    return gradients(ctx, None, da, db.sum_to_size(ctx.b_shape))


_elementwise.register_autograd(_elementwise_gradients, setup_context=_save_elementwise)


def elementwise(operation: str, a: Tensor, b: Tensor) -> Tensor:
    """Do "add", "subtract", "multiply" or "divide". The operands are broadcast as in PyTorch."""
    a, whole_b = _broadcast(a, b)
    if b.dim() == 0 or b.shape[-1] != a.shape[-1]:
        b = b.expand(*a.shape[:-1], 1)  # one column
    elif b.numel() != a.shape[-1]:  # and not one row
        b = whole_b
    y: Tensor = _elementwise(operation, _rows(a if a.dim() > 0 else a[None]), _rows(b))
    return y.view(a.shape)


# ---- Rope


@_definitions.rope.op
def _rope(q: Tensor, k: Tensor, **rest: Any) -> tuple[Tensor, Tensor]:
    q, k = (each.clone(memory_format=torch.contiguous_format) for each in (q, k))
    _linear.serving.book.rope(q, k, **rest)
    return q, k


def _save_rope(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _, _, cos_sin, positions, ctx.interleaved, ctx.is_backward, *_ = inputs
    ctx.save_for_backward(cos_sin, positions)


def _rope_gradients(ctx: Any, dq: Tensor, dk: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.needs_input_grad[2]:
        raise ArgumentError("rope: cos_sin has no gradient; detach it")
    return gradients(ctx, *_rope(dq, dk, *ctx.saved_tensors, ctx.interleaved, not ctx.is_backward))


_rope.register_autograd(_rope_gradients, setup_context=_save_rope)


def rope(
    q: Tensor, k: Tensor, cos_sin: Tensor, positions: Tensor | None = None, *, interleaved: bool = False
) -> tuple[Tensor, Tensor]:
    """Give rotated copies of q and k, each [tokens, heads, head_dim]. `Book.rope` works in place."""
    rotated: tuple[Tensor, Tensor] = _rope(q, k, cos_sin, positions, interleaved, False)
    return rotated
