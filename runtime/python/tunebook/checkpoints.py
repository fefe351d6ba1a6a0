"""Turns quantized weights, as checkpoints store them, into the layouts of `gemm` and `moe`.

    weight = tunebook.checkpoints.from_awq(layer.qweight, layer.scales, layer.qzeros)
    y = book.gemm(x, weight)

The calls take PyTorch tensors, and work on the device that holds them. Leading axes, such as one for experts,
are kept. docs/checkpoints.md has the formats.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tunebook._errors import ArgumentError
from tunebook._weights import QuantizedWeight

__all__ = [
    "QuantizedWeight",
    "from_awq",
    "from_compressed_tensors",
    "from_fp8",
    "from_gptq",
    "from_mxfp4",
    "from_quark",
    "native_fp8",
]

_AWQ_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)  # where a word keeps each of eight neighbouring columns
_BLOCK = 128


def from_gptq(
    qweight: Tensor,
    scales: Tensor,
    qzeros: Tensor | None = None,
    g_idx: Tensor | None = None,
    *,
    checkpoint_format: str = "gptq",
) -> QuantizedWeight:
    """Convert GPTQ's int32 [k / 8, n], with scales [groups, n] and zero points int32 [groups, n / 8].

    `checkpoint_format` is the config's: "gptq" stores each zero point less one, and "gptq_v2" as it is.
    """
    if checkpoint_format not in ("gptq", "gptq_v2"):
        raise ArgumentError(f'from_gptq: the format {checkpoint_format!r} is not "gptq" or "gptq_v2"')
    values = _nibbles("qweight", qweight.mT)
    _refuse_reordering("GPTQ's desc_act", g_idx, scales.shape[-2])
    zeros = None if qzeros is None else (_nibbles("qzeros", qzeros) + (checkpoint_format == "gptq")) & 15
    return _int4(values, scales, zeros)


def from_awq(qweight: Tensor, scales: Tensor, qzeros: Tensor) -> QuantizedWeight:
    """Convert AWQ's "gemm" version: int32 [k, n / 8], scales [groups, n] and int32 [groups, n / 8]."""
    values, zeros = _nibbles("qweight", qweight, _AWQ_NIBBLES), _nibbles("qzeros", qzeros, _AWQ_NIBBLES)
    return _int4(values.mT, scales, zeros)


def from_compressed_tensors(
    weight_packed: Tensor,
    weight_scale: Tensor,
    weight_zero_point: Tensor | None = None,
    weight_g_idx: Tensor | None = None,
) -> QuantizedWeight:
    """Convert "pack-quantized" int32 [n, k / 8], with scales [n, groups] and int32 [n / 8, groups]."""
    values = _nibbles("weight_packed", weight_packed)
    _refuse_reordering("compressed-tensors' actorder by group", weight_g_idx, weight_scale.shape[-1])
    zeros = None if weight_zero_point is None else _nibbles("weight_zero_point", weight_zero_point.mT)
    return _int4(values, weight_scale.mT, zeros)


def from_quark(
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero_point: Tensor | None = None,
    *,
    dtype: str,
    pack_method: str = "reorder",
) -> QuantizedWeight:
    """Convert Quark's int32 [k, n / 8], with scales [groups, n] and int32 [groups, n / 8].

    `dtype`, "int4" or "uint4", and `pack_method`, "reorder" or "order", are the config's. With one
    scale a channel the weights are [n, k / 8], and the scales and zero points have one axis.
    """
    if dtype not in ("int4", "uint4") or pack_method not in ("reorder", "order"):
        raise ArgumentError(f"from_quark: {dtype!r} packed by {pack_method!r} cannot be converted")
    order = _AWQ_NIBBLES if pack_method == "reorder" else None
    sign = 8 if dtype == "int4" else 0
    values = _nibbles("weight", weight, order) ^ sign
    if weight_scale.dim() == 1:
        values, weight_scale = values.mT, weight_scale[None]
        weight_zero_point = None if weight_zero_point is None else weight_zero_point[None]
    zeros = None if weight_zero_point is None else _nibbles("weight_zero_point", weight_zero_point, order)
    return _int4(values.mT, weight_scale, zeros if zeros is None else zeros ^ sign)


def from_fp8(weight: Tensor, scale: Tensor, *, dtype: torch.dtype | None = None) -> QuantizedWeight:
    """Convert fp8 weights [n, k] with one scale, one for each row, or one for each block of 128 x 128.

    `dtype` is the 8-bit float to give; by default that of the weights' device.
    """
    *lead, n, k = weight.shape
    if weight.dtype not in (torch.float8_e4m3fn, torch.float8_e4m3fnuz):
        raise ArgumentError(f"from_fp8: the weights hold {weight.dtype}, and must hold an e4m3 float")
    dtype, scale = dtype or native_fp8(weight.device), scale.float()
    if weight.dtype != dtype:
        if dtype != torch.float8_e4m3fnuz:
            raise ArgumentError(f"from_fp8: {weight.dtype} cannot become {dtype} without rounding")
        # The same bits stand for half as much, but for minus zero and NaN.
        bits = weight.view(torch.uint8)
        bits = bits.masked_fill(bits == 0x80, 0).masked_fill_(bits & 0x7F == 0x7F, 0x80)
        weight, scale = bits.view(dtype), 2 * scale
    blocks = (*lead, -(-n // _BLOCK), -(-k // _BLOCK))
    each = scale.numel() // math.prod(lead)
    if each == 1 or (each == n and scale.shape != blocks):
        return QuantizedWeight(weight, scale.reshape(*lead, 1, each), "tensor" if each == 1 else "channel")
    if scale.shape != blocks:
        raise ArgumentError(
            f"from_fp8: scales of {list(scale.shape)} are not one, one a row, or one for each block of "
            f"{_BLOCK} x {_BLOCK} of weights of {list(weight.shape)}"
        )
    return QuantizedWeight(weight, scale.contiguous(), "block")


def from_mxfp4(blocks: Tensor, scales: Tensor, *, dtype: torch.dtype = torch.bfloat16) -> QuantizedWeight:
    """Convert uint8 [n, k / 2] or [n, k / 32, 16], even columns in low halves, with exponents [n, k / 32].

    `dtype` is that of the activations, in which the scales are kept. For fp8 ones it is bfloat16.
    """
    blocks = blocks.flatten(-2) if blocks.dim() > scales.dim() else blocks
    if {blocks.dtype, scales.dtype} != {torch.uint8} or blocks.shape != (
        *scales.shape[:-1],
        16 * scales.shape[-1],
    ):
        raise ArgumentError(
            f"from_mxfp4: {blocks.dtype} of {list(blocks.shape)} and {scales.dtype} of "
            f"{list(scales.shape)} are not bytes, with a scale for each 16"
        )
    factors = torch.exp2(scales.float() - 127).mT
    if dtype == torch.float16 and factors.max() > torch.finfo(dtype).max / 6:
        raise ArgumentError("from_mxfp4: the weights do not fit float16")
    nibbles = torch.stack((blocks & 15, blocks >> 4), -1).flatten(-2)
    return QuantizedWeight(_pairs32(nibbles), factors.to(dtype).contiguous(), "group", None, 32, "mxfp4")


def native_fp8(device: torch.device) -> torch.dtype:
    """Give the 8-bit float that a device multiplies."""
    on_amd = device.type == "cuda" and torch.version.hip
    if on_amd and torch.cuda.get_device_properties(device).gcnArchName.startswith("gfx94"):
        return torch.float8_e4m3fnuz
    return torch.float8_e4m3fn


def _nibbles(name: str, words: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """Unpack int32 words along the last axis, into int8 from 0 to 15."""
    if words.dtype != torch.int32 or words.dim() < 2:
        raise ArgumentError(f"{name} is {words.dtype} of {list(words.shape)}, and must be a matrix of int32")
    pairs = words.reshape(-1).contiguous().view(torch.uint8)
    nibbles = torch.stack((pairs & 15, pairs >> 4), -1).view(torch.int8).view(*words.shape, 8)
    return (nibbles if order is None else nibbles[..., order]).flatten(-2)


def _refuse_reordering(feature: str, groups_of_columns: Tensor | None, groups: int) -> None:
    if groups_of_columns is None or groups_of_columns.numel() == 0:
        return
    k = groups_of_columns.shape[-1]
    if (groups_of_columns != torch.arange(k, device=groups_of_columns.device) // (k // groups)).any():
        raise ArgumentError(f"{feature} cannot be converted: a group's weights are not neighbours along k")


def _pairs32(nibbles: Tensor) -> Tensor:
    """A run of 32 is [4 eights, 4 pairs, 2] along k, and [4 pairs, 2, 4 eights] in that layout."""
    runs: Tensor = nibbles.unflatten(-1, (-1, 4, 4, 2)).movedim(-3, -1)
    return (runs[..., 0::2] | runs[..., 1::2] << 4).flatten(-4).contiguous()


def _int4(values: Tensor, scales: Tensor, zeros: Tensor | None) -> QuantizedWeight:
    """From values [n, k] and zero points [groups, n], both from 0 to 15. No zero points stand for 8."""
    (n, k), groups = values.shape[-2:], scales.shape[-2]
    if n < scales.shape[-1] or n >= scales.shape[-1] + 8 or k % groups:
        raise ArgumentError(
            f"scales for {groups} groups of {scales.shape[-1]} rows do not fit {n} x {k} weights of 4 bits"
        )
    group_size = math.gcd(k // groups, 128)
    if group_size < 32:
        raise ArgumentError(f"groups of {k // groups} cannot be converted: they must be multiples of 32")
    n = scales.shape[-1]  # words are padded
    packed = _pairs32((values[..., :n, :] ^ 8).view(torch.uint8))

    repeats = k // groups // group_size
    if groups == 1 and repeats > 1:
        group_size, repeats = 0, 1

    def for_our_groups(tensor: Tensor) -> Tensor:
        return tensor[..., :n].repeat_interleave(repeats, -2).contiguous()

    centred = None if zeros is None or bool((zeros[..., :n] == 8).all()) else for_our_groups(zeros - 8)
    return QuantizedWeight(packed, for_our_groups(scales), "group", centred, group_size, "i4")
