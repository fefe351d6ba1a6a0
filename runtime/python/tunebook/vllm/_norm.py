"""RMS norms, with their residual. One that is left stays in the compiler's hands, so each is taken whole."""

import types
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.layernorm import RMSNorm

from tunebook import engines


def rows(x: Tensor) -> Tensor:
    flat = x.reshape(-1, x.shape[-1])
    return flat if flat.stride(1) == 1 else flat.contiguous()


def _run(x: Tensor, weight: Tensor, eps: float, residual: Tensor | None) -> list[Tensor]:
    results = engines.norm(rows(x), weight, eps, None if residual is None else rows(residual)).run_anyway()
    return [each.view(x.shape) for each in ([results] if residual is None else results)]


norm = engines.register_op(
    "vllm_norm(Tensor x, Tensor weight, float eps, Tensor? residual) -> Tensor[]",
    _run,
    lambda x, weight, eps, residual: [x.new_empty(x.shape) for _ in range(1 if residual is None else 2)],
)


def _forward(layer: Any, x: Tensor, residual: Tensor | None = None) -> Any:
    is_taken = layer.tunebook_forms[0 if residual is None else 1] and x.dtype == layer.weight.dtype
    if not is_taken or (residual is not None and residual.dtype != x.dtype):
        return type(layer).forward(layer, x, residual)
    results = norm(x, layer.weight.data, layer.variance_epsilon, residual)
    return results[0] if residual is None else tuple(results)


def take_norms(model: nn.Module, fused: Collection[nn.Module], summary: engines.Summary) -> None:
    """Take all but those that are `fused` into another step."""
    for name, layer in model.named_modules():
        if layer not in fused and type(layer).__name__.endswith("Norm"):
            with summary.taking("norm", name):
                _take(layer)


def is_plain_norm(layer: Any) -> bool:
    return type(layer) is RMSNorm and layer.has_weight and layer.variance_size_override is None


def _take(layer: Any) -> None:
    if not is_plain_norm(layer):
        raise engines.Left(f"{type(layer).__name__} is not a plain RMS norm")
    row = torch.empty_like(layer.weight.data)[None]
    reasons = [_objection(engines.norm(row, row[0], 1, residual)) for residual in (None, row)]
    if reasons[0] and reasons[1]:
        raise reasons[1]
    layer.tunebook_forms = tuple(reason is None for reason in reasons)  # without a residual, and with one
    layer.forward = types.MethodType(_forward, layer)


def _objection(call: engines.Call) -> engines.Left | None:
    try:
        call.take_whole()
    except engines.Left as reason:
        return reason
    return None
