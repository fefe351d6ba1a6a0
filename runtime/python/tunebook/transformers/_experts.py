"""Experts, through Transformers' interface. The model's own router chooses them."""

from typing import Any

import torch
from torch import Tensor
from transformers.integrations import moe

from tunebook import engines
from tunebook.transformers._common import is_inference, review
from tunebook.transformers._linear import ACTIVATIONS

_FUNCTIONS = ("silu", "gelu", "gelu_tanh")


def _call(
    x: Tensor, gate_up: Tensor, down: Tensor, ids: Tensor, weights: Tensor, function: str
) -> engines.Call:
    options = {"routing": "given", "function": function != "silu" and function}
    return engines.experts(x, gate_up, down, ids.shape[1], options, ids=ids, routing_weights=weights)


def _run(x: Tensor, gate_up: Tensor, down: Tensor, ids: Tensor, weights: Tensor, function: str) -> Any:
    return _call(x, gate_up, down, ids, weights, function).run_anyway()


_experts = engines.register_op(
    "given_experts(Tensor x, Tensor gate_up, Tensor down, Tensor ids, Tensor weights, str function)"
    " -> Tensor",
    _run,
    lambda x, *_: x.new_empty(x.shape),
)


def _sample(gate_up: Tensor, tokens: int, top_k: int, function: str) -> engines.Call:
    x, choices = gate_up.new_empty(1, gate_up.shape[2]).expand(tokens, -1), gate_up.new_empty(1, top_k)
    return _call(x, gate_up, gate_up, choices, choices, function)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _would_run(gate_up: Tensor, tokens: int, top_k: int, function: str) -> bool:
    call = _sample(gate_up.data, tokens, top_k, function)
    return call.would_run() or (engines.is_recording() and call.run() is not None)


def _forward(layer: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Any:
    x, function = hidden_states, getattr(layer, "tunebook_function", None)
    if (
        function
        and is_inference(x, layer.parameters())
        and _would_run(layer.gate_up_proj, int(x.shape[0]), top_k_index.shape[1], function)
    ):
        choices = top_k_index.int().contiguous(), top_k_weights.float().contiguous()
        return _experts(x.contiguous(), layer.gate_up_proj, layer.down_proj, *choices, function)
    theirs = moe.ALL_EXPERTS_FUNCTIONS.get(layer.tunebook_fallback, type(layer).forward.__wrapped__)
    return theirs(layer, hidden_states, top_k_index, top_k_weights)


moe.ExpertsInterface.register("tunebook", _forward)


def _function(layer: Any) -> str:
    if layer.has_gate and layer.is_concatenated and not layer.is_transposed and not layer.has_bias:
        x = torch.linspace(-20, 20, 128, dtype=torch.float32, device="cpu")[None]
        for name in _FUNCTIONS:
            if torch.allclose(layer._apply_gate(x), ACTIVATIONS[name](x[:, :64]) * x[:, 64:], atol=1e-5):
                return name
    raise engines.Left("its matrices or its activation are not those of `moe`")


def take_experts(model: Any, summary: engines.Summary) -> None:
    layers = {name: layer for name, layer in model.named_modules() if hasattr(layer, "is_concatenated")}
    for layer in layers.values():
        if layer.config._experts_implementation != "tunebook":
            layer.tunebook_fallback = layer.config._experts_implementation
    for name, layer in layers.items():
        with summary.taking("experts", name):
            function, gate_up = _function(layer), layer.gate_up_proj.data
            if type(gate_up) is not Tensor:
                raise engines.Left("its weights are sharded or quantized")
            review(_sample(gate_up, 1, layer.config.num_experts_per_tok, function))
            layer.tunebook_function = function
            model.set_experts_implementation("tunebook")
