"""When a layer is taken, and when a call to it is ours."""

import types
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tunebook import engines


def review(call: engines.Call) -> None:
    """Raise `Left` unless the step is worth taking. A recording takes every step."""
    if call.options["dtype"] not in (torch.bfloat16, torch.float16):
        raise engines.Left(f"no operator for {call.options['dtype']}")
    if not engines.is_recording():
        call.take_where_faster()


def is_inference(x: Tensor, parameters: Iterable[Tensor]) -> bool:
    """Whether nothing needs to see PyTorch's own operators."""
    needs_gradient = torch.is_grad_enabled() and any(each.requires_grad for each in (x, *parameters))
    return not needs_gradient and not torch.is_autocast_enabled(x.device.type) and x.numel() > 0


def rows(x: Tensor) -> Tensor:
    matrix = x.reshape(-1, x.shape[-1])
    return matrix if matrix.stride(1) == 1 else matrix.contiguous()


def replace_forward(module: nn.Module, forward: Callable[..., Any]) -> None:
    if getattr(vars(module).get("forward"), "__func__", forward) is not forward or hasattr(
        module, "_hf_hook"
    ):
        raise engines.Left("another library has replaced its forward")
    module.forward = types.MethodType(forward, module)
