"""Book's typed call of `moe`; docs/moe.md has its meaning and layouts."""

from typing import Any

from tunebook import _frameworks
from tunebook._errors import ArgumentError
from tunebook._operators import Operators


def _shape(name: str, tensor: Any, *axes: str) -> list[int]:
    shape = getattr(tensor, "shape", ())
    if len(shape) != len(axes):
        raise ArgumentError(f"moe: {name} must be a tensor of [{', '.join(axes)}]")
    return [int(extent) for extent in shape]


class MoeCalls(Operators):
    """The part of `Book` that names `moe`."""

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
    ) -> Any:
        """Route x[tokens, hidden] by logits[tokens, experts], and sum its experts' gated MLPs.

        Experts past those that have logits are shared. With a `bias`, routing is by sigmoid, else by softmax.
        Weights of uint8 are those of `pack_int4`. `scales` and `zeros` are gate_up's, then down's.
        """
        tokens, hidden = _shape("x", x, "tokens", "hidden")
        _, experts = _shape("logits", logits, "tokens", "experts")
        stored, rows, _ = _shape("gate_up", gate_up, "experts", "2 * inner", "hidden")
        if stored < experts:
            raise ArgumentError(f"moe: there are logits of {experts} experts, and gate_up holds {stored}")
        if not all(isinstance(each, tuple | list) and len(each) == 2 for each in (scales, zeros)):
            raise ArgumentError("moe: scales and zeros must be pairs: gate_up's, then down's")
        op = self.op(
            "moe",
            dtype=x.dtype,
            w_dtype="i4" if _frameworks.type_name(gate_up.dtype) == "u8" else gate_up.dtype,
            logits_dtype=logits.dtype,
            routing="softmax" if bias is None else "sigmoid",
            renormalize=renormalize,
            function=function,
            scale=scale,
            group_size=group_size,
            zero_points=zeros[0] is not None,
        )
        dims = {"tokens": tokens, "hidden": hidden, "inner": rows // 2, "experts": experts, "top_k": top_k}
        dims.update(shared_experts=stored - experts, groups=groups, top_groups=top_groups)
        return op(x, logits, gate_up, down, out, routed_scale, bias, *scales, *zeros, **dims)
