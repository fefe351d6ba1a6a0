"""Book's typed calls of `moe` and `moe_route`; docs/moe.md has their meaning and layouts."""

from typing import Any

from tunebook import _frameworks
from tunebook._errors import ArgumentError
from tunebook._operators import Operators
from tunebook._weights import expert_weights, given


def _shape(name: str, tensor: Any, *axes: str) -> list[int]:
    shape = getattr(tensor, "shape", ())
    if len(shape) != len(axes):
        raise ArgumentError(f"moe: {name} must be a tensor of [{', '.join(axes)}]")
    return [int(extent) for extent in shape]


class MoeCalls(Operators):
    """The part of `Book` that names these operators."""

    def moe_route(
        self,
        logits: Any,
        top_k: int,
        *,
        bias: Any = None,
        groups: int = 1,
        top_groups: int = 1,
        renormalize: bool = True,
        routed_scale: float = 1.0,
    ) -> Any:
        """Route as `moe` does, and give the ids and the weights [tokens, top_k] that it can take."""
        tokens, experts = _shape("logits", logits, "tokens", "experts")
        routing = "softmax" if bias is None else "sigmoid"
        op = self.op("moe_route", routing=routing, renormalize=renormalize, logits_dtype=logits.dtype)
        dims = {
            "tokens": tokens,
            "experts": experts,
            "top_k": top_k,
            "groups": groups,
            "top_groups": top_groups,
        }
        return op(logits, routed_scale=routed_scale, bias=bias, **dims)

    def moe(
        self,
        x: Any,
        logits: Any,
        gate_up: Any,
        down: Any,
        top_k: int,
        *,
        out: Any = None,
        bias: Any = None,
        groups: int = 1,
        top_groups: int = 1,
        renormalize: bool = True,
        routed_scale: float = 1.0,
        function: str = "silu",
        scale: str | None = None,
        scales: tuple[Any, Any] = (None, None),
        zeros: tuple[Any, Any] = (None, None),
        group_size: int = 128,
        biases: tuple[Any, Any] = (None, None),
        weights_on_input: bool = False,
        swiglu_limit: float | None = None,
        swiglu_alpha: float | None = None,
        expert_map: Any = None,
        fp8_activations: bool = False,
    ) -> Any:
        """Route x[tokens, hidden] by logits[tokens, experts], and sum its experts' gated MLPs.

        Experts past those that have logits are shared. With a `bias`, routing is by sigmoid, else by softmax.
        In the logits' place may stand another router's choices: a pair of ids and weights [tokens, top_k].
        Weights come from `tunebook.checkpoints`, or if of uint8 from `pack_int4`. `scales`, `zeros` and
        `biases` are gate_up's, then down's. With `fp8_activations`, each projection's input is quantized too.
        """
        if not all(isinstance(each, tuple | list) and len(each) == 2 for each in (scales, zeros, biases)):
            raise ArgumentError("moe: scales and zeros must be pairs, as biases must: gate_up's, then down's")
        formats, arguments = expert_weights(gate_up, down)
        tokens, hidden = _shape("x", x, "tokens", "hidden")
        stored, rows, _ = _shape("gate_up", arguments["gate_up"], "experts", "2 * inner", "hidden")
        routing: dict[str, Any]
        if isinstance(logits, tuple):
            experts, routing = stored, {"routing": "given"}
            arguments["ids"], arguments["routing_weights"] = logits
        else:
            experts, arguments["logits"] = _shape("logits", logits, "tokens", "experts")[1], logits
            routing = {"routing": "softmax" if bias is None else "sigmoid", "logits_dtype": logits.dtype}
        if stored < experts:
            raise ArgumentError(f"moe: there are logits of {experts} experts, and gate_up holds {stored}")
        if not formats:
            w_dtype = "i4" if _frameworks.type_name(gate_up.dtype) == "u8" else gate_up.dtype
            formats = {
                "w_dtype": w_dtype,
                "scale": scale,
                "group_size": group_size,
                "zero_points": zeros[0] is not None,
            }
        a_dtype = "fp8" if formats["w_dtype"] == "mxfp4" else formats["w_dtype"]
        if fp8_activations and not _frameworks.type_name(a_dtype).startswith(("e4m3", "fp8")):
            raise ArgumentError("moe: fp8_activations needs fp8 weights, or mxfp4 ones")
        extras = given(
            mapped=expert_map is not None,
            biases=biases[0] is not None,
            weights_on_input=weights_on_input,
            a_dtype=fp8_activations and a_dtype,
        )
        op = self.op(
            "moe", dtype=x.dtype, renormalize=renormalize, function=function, **routing, **formats, **extras
        )
        for kind, pair in (("scale", scales), ("zero", zeros), ("bias", biases)):
            arguments |= given(**{f"gate_up_{kind}": pair[0], f"down_{kind}": pair[1]})
        arguments |= given(
            bias=bias, expert_map=expert_map, swiglu_limit=swiglu_limit, swiglu_alpha=swiglu_alpha
        )
        inner = rows if function == "relu2" else rows // 2
        dims = {"tokens": tokens, "hidden": hidden, "inner": inner, "experts": experts, "top_k": top_k}
        dims.update(shared_experts=stored - experts, groups=groups, top_groups=top_groups)
        return op(x=x, y=out, routed_scale=routed_scale, **arguments, **dims)
