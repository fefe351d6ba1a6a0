"""Layers of experts. The usual routers are part of our call; any other runs first, and gives it the choices.

vLLM's Triton kernel reads 16-bit and fp8 weights as we do, and runs wherever ours is declined. Its other
kernels repack them, so beside those a layer is ours at every token count or at none.
"""

from typing import Any

import torch
from torch import Tensor, nn
from vllm.platforms import current_platform

from tunebook import engines
from tunebook.engines import Left
from tunebook.vllm import _expert_weights

FUNCTIONS = {
    "silu": "silu",
    "gelu": "gelu",
    "gelu_tanh": "gelu_tanh",
    "relu2_no_mul": "relu2",
    "swigluoai": "clamped_swiglu",
}


def take_experts(model: nn.Module, summary: engines.Summary) -> None:
    """Call it before vLLM prepares the weights."""
    for name, runner in model.named_modules():
        if hasattr(runner, "routed_experts") and hasattr(runner, "router"):
            with summary.taking("experts", name):
                Experts(runner).take()


class Experts:
    def __init__(self, runner: Any) -> None:
        self._runner, self._layer, self._router = runner, runner.routed_experts, runner.router
        layer, config = self._layer, runner.moe_config
        if config.dp_size > 1 or config.is_sequence_parallel or self._router.eplb_state is not None:
            raise Left("its tokens or experts move between ranks")
        clamps = (getattr(layer, f"swiglu_{name}", None) for name in ("limit", "alpha", "beta"))
        if layer.activation.value not in FUNCTIONS or any(each is not None for each in clamps):
            raise Left(f"no operator for the activation {layer.activation.value}")
        function = FUNCTIONS[layer.activation.value]
        self._options = {
            "function": function != "silu" and function,
            "weights_on_input": layer.apply_router_weight_on_input,
        }
        self._choose = self._router.select_experts
        self._weights = _expert_weights.read(layer, slice(1))

    def take(self) -> None:
        layer, method = self._layer, self._layer.quant_method
        dtype = layer.moe_config.in_dtype
        x = next(layer.parameters()).new_empty(1, layer.hidden_size, dtype=dtype)
        logits = x.new_empty(
            1, layer.global_num_experts, dtype=getattr(self._runner.gate, "out_dtype", None) or dtype
        )
        choices = (
            x.new_empty(1, layer.top_k, dtype=torch.float32),
            x.new_empty(1, layer.top_k, dtype=torch.int32),
        )
        sample = self._routed(x, logits) or self._given(x, *choices)
        backend = getattr(method, "unquantized_backend", None) or getattr(method, "fp8_backend", None)
        ours, theirs = self._weights[0], getattr(layer, "w13_weight", x)
        self._is_shared = (
            getattr(backend, "name", "") == "TRITON"
            and (ours if isinstance(ours, Tensor) else ours.values).data_ptr() == theirs.data_ptr()
            and not torch.version.hip  # where vLLM pads the rows
            and getattr(layer, "w13_weight_scale", x).shape[1:]
            != (2,)  # which vLLM makes one, and rounds again
        )
        if self._is_shared:
            sample.take_where_faster()
            self._weights = _expert_weights.read(layer, slice(None))
        else:
            sample.take_whole()
            self.repack()
            method.process_weights_after_loading = lambda layer: None
            layer._ensure_moe_quant_config_init = self._runner.maybe_init_modular_kernel = lambda: None
        self._install()

    def repack(self) -> None:
        self._is_shared, self._weights = False, _expert_weights.repack(self._layer)

    def _install(self) -> None:
        layer = self._layer
        modular = layer.forward_modular

        # vLLM routes, and then runs the experts. Where we do both, the result travels in the weights' place.
        def select_experts(hidden_states: Tensor, router_logits: Tensor, *more: Any, **named: Any) -> Any:
            result = self._run(self._routed(hidden_states, router_logits))
            return (
                self._choose(hidden_states, router_logits, *more, **named)
                if result is None
                else (result, None)
            )

        def forward_modular(x: Tensor, topk_weights: Tensor, topk_ids: Tensor | None, **named: Any) -> Any:
            if topk_ids is None:
                return topk_weights
            result = None if self._routing() else self._run(self._given(x, topk_weights, topk_ids))
            return modular(x, topk_weights, topk_ids, **named) if result is None else result

        self._router.select_experts, layer.forward_modular = select_experts, forward_modular
        if current_platform.is_cpu():  # where vLLM would have its compiler trace the layer
            is_alone = self._runner._shared_experts is None
            self._runner._forward_entry = getattr(
                torch.ops.vllm, "moe_forward" if is_alone else "moe_forward_shared"
            )
        if not self._is_shared:
            layer.forward_monolithic = lambda x, router_logits, **_: self.forward(x, router_logits)

    def forward(self, x: Tensor, logits: Tensor) -> Tensor | None:
        return self._run(self._routed(x, logits) or self._given(x, *self._choose(x, logits)))

    def _run(self, call: engines.Call | None) -> Tensor | None:
        if call is None:
            return None
        x, hidden = call.arguments["x"], call.dims["hidden"]
        # vLLM may have padded the rows, and then cuts the result's.
        result: Tensor = x.new_empty(len(x), self._layer.hidden_size)
        call.arguments["y"] = result[:, :hidden]
        return None if (call.run() if self._is_shared else call.run_anyway()) is None else result

    def _routing(self) -> str | None:
        """Which of our routings the router is, if any."""
        router, kind = self._router, type(self._router).__name__
        if self._layer.expert_map is not None:
            return None
        if kind == "CPURouter" and router.custom_routing_function is None:
            kind = "GroupedTopKRouter" if router.use_grouped_topk else "FusedTopKRouter"
        if kind == "FusedTopKRouter" and router.scoring_func == "softmax":
            return "softmax"
        is_biased = kind == "GroupedTopKRouter" and router.e_score_correction_bias is not None
        return (
            "sigmoid"
            if is_biased
            and router.scoring_func == "sigmoid"
            and not getattr(router, "num_fused_shared_experts", 0)
            else None
        )

    def _routed(self, x: Tensor, logits: Tensor) -> engines.Call | None:
        router, routing = self._router, self._routing()
        if routing is None:
            return None
        options = {"routing": routing, "renormalize": str(router.renormalize).lower()}
        if routing == "softmax":
            return self._call(x, options | {"logits_dtype": logits.dtype}, {}, logits=logits)
        return self._call(
            x,
            options,
            {"groups": router.num_expert_group, "top_groups": router.topk_group},
            logits=logits.float(),
            bias=router.e_score_correction_bias.data.float(),
            routed_scale=router.routed_scaling_factor,
        )

    def _given(self, x: Tensor, weights: Tensor, ids: Tensor) -> engines.Call:
        local = self._layer.expert_map
        dims = {} if local is None else {"all_experts": len(local)}
        options = {"routing": "given", "mapped": local is not None}
        return self._call(x, options, dims, ids=ids.int(), routing_weights=weights.float(), expert_map=local)

    def _call(
        self, x: Tensor, options: dict[str, Any], dims: dict[str, int], **arguments: Any
    ) -> engines.Call:
        layer, (gate_up, down, biases) = self._layer, self._weights
        return engines.experts(
            x[:, : _expert_weights.sizes(layer)[0]],
            gate_up,
            down,
            layer.top_k,
            self._options | options | {"biases": bool(biases)},
            dims | {"experts": layer.local_num_experts},
            **arguments | biases,
        )
