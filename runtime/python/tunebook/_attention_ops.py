"""Attention for PyTorch, with autograd; `tunebook.functional` exports it."""

from typing import Any

import torch
from torch import Tensor

from tunebook import _definitions, _linear
from tunebook._declarations import gradients


def _dense_rows(*tensors: Tensor) -> list[Tensor]:
    return [each if each.stride(-1) == 1 else each.contiguous() for each in tensors]


@_definitions.attention.op
def _forward(q: Tensor, k: Tensor, v: Tensor, lse: bool, **rest: Any) -> list[Tensor]:
    outputs = _linear.serving.book.attention(*_dense_rows(q, k, v), lse=lse, **rest)
    return list(outputs) if lse else [outputs]


@_definitions.attention_backward.op
def _backward(d_o: Tensor, q: Tensor, k: Tensor, v: Tensor, **rest: Any) -> list[Tensor]:
    return list(_linear.serving.book.attention_backward(d_o.contiguous(), *_dense_rows(q, k, v), **rest))


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    q, k, v, _, q_starts, k_starts, *ctx.rule = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(q, k, v, *output, q_starts, k_starts)


_forward.register_autograd(
    lambda ctx, d_outputs: gradients(ctx, *_backward(d_outputs[0], *ctx.saved_tensors, *ctx.rule)),
    setup_context=_save,
)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = True,
    window: int = 0,
    scale: float | None = None,
    q_starts: Tensor | None = None,
    k_starts: Tensor | None = None,
    lse: bool = False,
) -> Any:
    """Do as `Book.attention`, also for tensors [batch, tokens, heads, width].

    The lse is then [heads, batch * tokens]. It has no gradient.
    """
    batched = q.dim() == k.dim() == v.dim() == 4 and q_starts is None
    if batched:
        torch._check(q.shape[0] == k.shape[0] == v.shape[0], lambda: "attention: the batch sizes differ")
    flat = [each.flatten(0, 1) if batched else each for each in (q, k, v)]
    training = torch.is_grad_enabled() and any(each.requires_grad for each in flat)
    sequences = max(q.shape[0], 1) if batched else 1
    o, *more = _forward(*flat, lse or training, q_starts, k_starts, causal, window, scale, sequences)
    o = o.view(*q.shape[:-1], v.shape[-1])
    return (o, more[0]) if lse else o
