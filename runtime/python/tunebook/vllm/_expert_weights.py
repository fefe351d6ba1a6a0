"""Reads the weights of a layer of experts, in whichever format the checkpoint has."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tunebook import checkpoints
from tunebook.checkpoints import QuantizedWeight
from tunebook.engines import Left

Weight = Tensor | QuantizedWeight


def sizes(layer: Any) -> tuple[int, int]:
    """Give the hidden and the inner width, without the zeros that vLLM pads them with."""
    config = layer.moe_config
    inner = getattr(config, "intermediate_size_per_partition_unpadded", None) if config.tp_size == 1 else None
    return config.hidden_dim_unpadded or config.hidden_dim, inner or config.intermediate_size_per_partition


def read(layer: Any, experts: slice) -> tuple[Weight, Weight, dict[str, Tensor]]:
    """Give gate_up, down and the biases of some experts. Only what must be repacked is copied."""
    hidden, inner = sizes(layer)
    is_interleaved = layer.activation.value == "swigluoai"

    def reader(prefix: str, rows: Callable[[Tensor], Tensor]) -> Callable[..., Tensor | None]:
        def tensor(*names: str, by_rows: bool = False) -> Tensor | None:
            found = (getattr(layer, f"{prefix}_{name}", None) for name in names)
            first = next((each.data[experts] for each in found if each is not None), None)
            return rows(first) if by_rows and first is not None else first

        return tensor

    def gate_rows_first(tensor: Tensor) -> Tensor:
        return (
            torch.cat((tensor[:, 0 : 2 * inner : 2], tensor[:, 1 : 2 * inner : 2]), 1)
            if is_interleaved
            else tensor
        )

    up, down = reader("w13", gate_rows_first), reader("w2", lambda tensor: tensor[:, :hidden])
    biases = {"gate_up_bias": up("bias", by_rows=True), "down_bias": down("bias", by_rows=True)}
    return (
        _convert(layer, up, 2 * inner, hidden),
        _convert(layer, down, hidden, inner),
        {name: bias.contiguous() for name, bias in biases.items() if bias is not None},
    )


def _convert(layer: Any, tensor: Callable[..., Any], n: int, k: int) -> Weight:
    weight, scales = (
        tensor("weight", "qweight", "weight_packed"),
        tensor("weight_scale_inv", "weight_scale", "scales"),
    )
    if weight.dtype in (torch.bfloat16, torch.float16):
        result: Tensor = tensor("weight", by_rows=True).contiguous()
        return result
    if layer.activation.value == "swigluoai" and weight.dtype == scales.dtype == torch.uint8:
        blocks, exponents = tensor("weight", by_rows=True), tensor("weight_scale", by_rows=True)
        return checkpoints.from_mxfp4(
            blocks[..., : k // 2], exponents[..., : k // 32], dtype=layer.moe_config.in_dtype
        )
    if layer.activation.value == "swigluoai":
        raise Left("no operator for quantized experts whose gate and up rows alternate")
    if weight.dtype == scales.dtype == torch.uint8:
        return checkpoints.from_mxfp4(weight, scales, dtype=layer.moe_config.in_dtype)
    if weight.dtype.is_floating_point:
        if scales.shape[1:] == (2,):  # one for the gate rows, and one for the up rows
            scales = scales.repeat_interleave(n // 2, 1)
        return checkpoints.from_fp8(weight, scales)
    zeros = tensor("qzeros", "weight_zero_point")
    if weight.shape[1:] == (k, n // 8):
        return checkpoints.from_awq(weight, scales, zeros)
    if tensor("weight_zero_point") is None and weight.shape[1:] == (k // 8, n) and scales.shape[2] == n:
        settings = getattr(layer.quant_method, "quant_config", None)
        if (
            not getattr(settings, "desc_act", False)
            and getattr(layer.quant_method, "actorder", None) != "group"
        ):
            return checkpoints.from_gptq(weight, scales)
    raise Left(f"no operator for {type(layer.quant_method).__name__} with these settings")


def repack(layer: Any) -> tuple[Weight, Weight, dict[str, Tensor]]:
    """Convert an expert at a time, which takes little memory, and drop the layer's own tensors."""
    gate_ups, downs, biases = zip(
        *(read(layer, slice(i, i + 1)) for i in range(layer.local_num_experts)), strict=True
    )
    joined = (
        _join(gate_ups),
        _join(downs),
        {name: torch.cat([each[name] for each in biases]) for name in biases[0]},
    )
    for name, parameter in layer.named_parameters(recurse=False):
        if name.startswith(("w13_", "w2_")):
            parameter.data = parameter.new_empty(0)
    return joined


def _join(parts: tuple[Any, ...]) -> Weight:
    if isinstance(parts[0], Tensor):
        return torch.cat(parts)
    first: QuantizedWeight = parts[0]
    zeros = [
        torch.zeros_like(each.scales, dtype=torch.int8) if each.zeros is None else each.zeros
        for each in parts
    ]
    return first._replace(
        values=torch.cat([each.values for each in parts]),
        scales=torch.cat([each.scales for each in parts]),
        zeros=None if all(each.zeros is None for each in parts) else torch.cat(zeros),
    )
