"""Quantized weights that know their layout, and how they become a call's options and arguments."""

from typing import Any, NamedTuple

from tunebook._errors import ArgumentError


class QuantizedWeight(NamedTuple):
    """Weights in a layout of `gemm` and `moe`, which take one wherever they take a weight.

    `tunebook.checkpoints` makes them.
    """

    values: Any
    scales: Any
    scale: str  # what a scale serves: a "tensor", "channel", "block" or "group"
    zeros: Any = None
    group_size: int = 128  # 0 for a whole row
    packed: str | None = None  # what a byte holds two of: "i4" or "mxfp4"


def given(**values: Any) -> dict[str, Any]:
    """Leave out what is None or False, so that a file from before an option was added serves the call."""
    return {name: value for name, value in values.items() if value is not None and value is not False}


def expert_weights(gate_up: Any, down: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give the options and the arguments of `moe` for two weights, quantized or not."""
    if not isinstance(gate_up, QuantizedWeight) and not isinstance(down, QuantizedWeight):
        return {}, {"gate_up": gate_up, "down": down}
    if type(gate_up) is not type(down) or not _are_alike(gate_up, down):
        raise ArgumentError("moe: gate_up and down must be quantized alike")
    options = {
        "w_dtype": gate_up.packed or gate_up.values.dtype,
        "scale": gate_up.scale,
        "group_size": gate_up.group_size if gate_up.group_size == down.group_size else 0,
    }
    arguments = {"gate_up": gate_up.values, "gate_up_scale": gate_up.scales, "gate_up_zero": gate_up.zeros}
    arguments |= {"down": down.values, "down_scale": down.scales, "down_zero": down.zeros}
    return options | {"zero_points": gate_up.zeros is not None}, given(**arguments)


def _are_alike(one: QuantizedWeight, other: QuantizedWeight) -> bool:
    kinds = {(each.packed, each.scale, each.zeros is None) for each in (one, other)}
    return len(kinds) == 1 and (
        one.group_size == other.group_size or one.scales.shape[-2] == other.scales.shape[-2] == 1
    )
