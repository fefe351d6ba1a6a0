"""RMS norms, whatever their class. Only eager calls are ours: a compiler joins a norm with its neighbours."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tunebook import engines
from tunebook.transformers._common import is_inference, replace_forward, review, rows


def _forward(layer: Any, x: Tensor) -> Any:
    if (
        not torch.compiler.is_compiling()
        and x.dtype == layer.weight.dtype
        and is_inference(x, [layer.weight])
    ):
        result = engines.norm(rows(x), layer.weight.data, layer.tunebook_eps).run()
        if result is not None:
            return result.view(x.shape)
    return type(layer).forward(layer, x)


def _eps(layer: Any) -> float:
    """Find the number among the layer's own that makes it an RMS norm."""
    if [name for name, _ in layer.named_parameters()] == ["weight"] and layer.weight.dim() == 1:
        generator = torch.Generator().manual_seed(0)
        weight, x = (
            torch.rand(size, len(layer.weight), generator=generator, device="cpu").float() for size in (1, 3)
        )
        x = x * torch.tensor([[1e-3], [1], [1e3]], device="cpu")
        try:
            theirs = torch.func.functional_call(layer, {"weight": weight[0]}, x)
        except (TypeError, RuntimeError):  # it takes more than rows
            theirs = None
        for eps in (each for each in vars(layer).values() if isinstance(each, float)):
            if theirs is not None and torch.allclose(theirs, F.rms_norm(x, x.shape[1:], weight[0], eps)):
                return eps
    raise engines.Left(f"{type(layer).__name__} is no RMS norm")


def take_norms(model: nn.Module, summary: engines.Summary) -> None:
    for name, layer in model.named_modules():
        if "norm" in type(layer).__name__.lower() and not list(layer.children()):
            with summary.taking("norm", name), torch.enable_grad():
                eps, weight = _eps(layer), layer.get_parameter("weight").data
                review(engines.norm(weight[None], weight, eps))
                vars(layer)["tunebook_eps"] = eps
                replace_forward(layer, _forward)
