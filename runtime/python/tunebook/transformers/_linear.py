"""Linear layers. Those that read one input run as one product, with an MLP's activation.

Joined weights are laid end to end in one buffer, of which each parameter stays a view.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tunebook import engines
from tunebook.transformers._common import is_inference, replace_forward, review, rows

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "gated_silu": lambda x: F.silu(x[..., : x.shape[-1] // 2]) * x[..., x.shape[-1] // 2 :],
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}


def _joined(parts: Sequence[Tensor]) -> Tensor | None:
    """View the parts as one tensor, if they still lie end to end. Moving or casting a model parts them."""
    first = parts[0]
    end, storage = first.data_ptr(), first.untyped_storage().data_ptr()
    for part in parts:
        if part.data_ptr() != end or part.untyped_storage().data_ptr() != storage or not part.is_contiguous():
            return None
        end += part.nbytes
    return first.detach().as_strided((sum(map(len, parts)), *first.shape[1:]), first.stride())


def _run(x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], activation: str) -> Tensor:
    weight, bias = _joined(weights), _joined(biases) if biases else None
    if weight is None or (biases and bias is None):
        result = torch.cat([F.linear(x, *each) for each in itertools.zip_longest(weights, biases)], -1)
    elif (
        x.dtype == weight.dtype
        and (ours := engines.project(engines.Projection(weight, bias).calls(rows(x), activation))) is not None
    ):
        return ours.view(*x.shape[:-1], -1)
    else:
        result = F.linear(x, weight, bias)
    return ACTIVATIONS[activation](result).contiguous()


_linear = engines.register_op(
    "joined_linear(Tensor x, Tensor[] weights, Tensor[] biases, str activation) -> Tensor",
    _run,
    lambda x, weights, _, activation: x.new_empty(
        *x.shape[:-1], sum(map(len, weights)) // (1 + (activation == "gated_silu"))
    ),
)


def _weight(layer: Any) -> Tensor:
    weight: Tensor = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
    return weight


def _project(x: Tensor, layers: Sequence[Any], activation: str = "none") -> Tensor:
    weights, biases = (
        [_weight(each) for each in layers],
        [each.bias for each in layers if each.bias is not None],
    )
    result: Tensor = (_linear if torch.compiler.is_compiling() else _run)(x, weights, biases, activation)
    return result


def _forward(layer: Any, input: Tensor) -> Any:
    if not is_inference(input, layer.parameters()):
        return type(layer).forward(layer, input)
    return _project(input, [layer])


class _Siblings:
    """Layers that are called with one input. The first that is called computes for all."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        self.layers = layers
        self.waiting: dict[int, tuple[Tensor, Tensor]] = {}


def _sibling_forward(layer: Any, input: Tensor) -> Any:
    siblings, place = layer.tunebook_siblings
    if not is_inference(input, layer.parameters()):
        return type(layer).forward(layer, input)
    waiting = siblings.waiting.pop(place, None)
    if waiting is not None and waiting[0] is input:
        return waiting[1]
    parts = _project(input, siblings.layers).split([each.weight.shape[0] for each in siblings.layers], -1)
    for other, part in enumerate(parts):
        if other != place:
            siblings.waiting[other] = (input, part)
    return parts[place]


def _mlp_forward(mlp: Any, x: Tensor) -> Any:
    ups, down, activation = mlp.tunebook_steps
    layers = [getattr(mlp, name) for name in ups]
    if (
        mlp.training
        or not is_inference(x, mlp.parameters())
        or not all(_is_linear(each) and not each._forward_hooks for each in layers)
    ):
        return type(mlp).forward(mlp, x)  # with dropout, or with adapters that were added since
    return getattr(mlp, down)(_project(x, layers, activation))


def _is_linear(module: nn.Module) -> bool:
    return type(module).forward in (nn.Linear.forward, Conv1D.forward)


def _join(layers: Sequence[Any], activation: str = "none") -> None:
    """Lay the layers' parameters end to end, as rows of k, if their product is worth taking."""
    weights, biases = (
        [_weight(each).data for each in layers],
        [each.bias for each in layers if each.bias is not None],
    )
    if any(type(each) is not Tensor or each.is_meta for each in weights):
        raise engines.Left("its weights are sharded, quantized or not loaded")
    if (
        len(biases) not in (0, len(layers))
        or len({(each.shape[1], each.dtype, each.device) for each in weights}) > 1
    ):
        raise engines.Left("its parts differ")
    x = weights[0].new_empty(1, weights[0].shape[1])
    sample = engines.Projection(x.expand(sum(map(len, weights)), -1), x[0] if biases else None)
    review(sample.calls(x, activation)[-1])
    if _joined(weights) is None:
        for layer, part in zip(
            layers, torch.cat(weights).contiguous().split(list(map(len, weights))), strict=True
        ):
            layer.weight.data = part.T if isinstance(layer, Conv1D) else part
    if biases and _joined(biases) is None:
        for bias, part in zip(
            biases, torch.cat([each.data for each in biases]).split(list(map(len, biases))), strict=True
        ):
            bias.data = part


def _as_mlp(module: nn.Module) -> tuple[Sequence[str], str, str] | None:
    """Give the names of the layers before the activation and of that after it, and the activation."""
    layers = {name: child for name, child in module.named_children() if _is_linear(child)}
    if len(layers) not in (2, 3) or len(list(module.parameters())) != sum(
        len(list(each.parameters())) for each in layers.values()
    ):
        return None
    stand_ins = {
        layer: lambda random, x, layer=layer: random(len(_weight(layer))) for layer in layers.values()
    }
    for (*ups, down), activation in itertools.product(itertools.permutations(layers), list(ACTIVATIONS)[1:]):

        def ours(x: Tensor, ups: Sequence[str] = ups, down: str = down, activation: str = activation) -> Any:
            return layers[down](ACTIVATIONS[activation](torch.cat([layers[name](x) for name in ups], -1)))

        inner = sum(len(_weight(layers[name])) for name in ups) // (1 + (activation == "gated_silu"))
        if inner == _weight(layers[down]).shape[1] and engines.computes_the_same(
            lambda x: type(module).forward(module, x), ours, 8, stand_ins
        ):
            return ups, down, activation
    return None


def take_linears(model: nn.Module, summary: engines.Summary) -> None:
    names = {module: name for name, module in model.named_modules()}
    done: set[nn.Module] = set()
    lost_together: dict[nn.Module, engines.Left] = {}

    def take_together(layers: Sequence[nn.Module], activation: str) -> bool:
        try:
            _join(layers, activation)
        except engines.Left as reason:  # they may have been tuned one by one
            if isinstance(reason, engines.NotFaster):
                lost_together.update(dict.fromkeys(layers, reason))
            return False
        done.update(layers)
        summary.taken.setdefault("linear", []).extend(names[layer] for layer in layers)
        return True

    for module, name in names.items():
        qkv = [getattr(module, f"{each}_proj", module) for each in "qkv"]
        if any(hasattr(each, "_hf_hook") for each in (module, *module.children())):
            continue
        if getattr(module, "is_causal", False) and all(map(_is_linear, qkv)) and take_together(qkv, "none"):
            siblings = _Siblings(qkv)
            for place, layer in enumerate(qkv):
                layer.tunebook_siblings = (siblings, place)
                replace_forward(layer, _sibling_forward)
        elif (steps := _as_mlp(module)) and take_together([getattr(module, up) for up in steps[0]], steps[2]):
            vars(module)["tunebook_steps"] = steps
            replace_forward(module, _mlp_forward)
            summary.taken.setdefault("activation", []).append(name)
    for module, name in names.items():
        if module not in done and isinstance(module, nn.Linear | Conv1D):
            with summary.taking("linear", name):
                if not _is_linear(module):
                    raise engines.Left(f"{type(module).__name__} computes in its own way")
                try:
                    _join([module])
                except engines.Left as reason:
                    raise lost_together.get(module, reason) from None
                replace_forward(module, _forward)
