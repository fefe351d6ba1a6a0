"""The steps of a transformer as calls. `tune --for` lists the same options and dims from a model's config."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunebook._weights import QuantizedWeight, expert_weights, given
from tunebook.engines._call import Call

_BLOCK = 128


class Projection(NamedTuple):
    """A linear layer's tensors, in gemm's layouts. Their types and shapes tell the format."""

    weight: Tensor
    bias: Tensor | None = None
    scales: Tensor | None = None  # 4 bits: [groups, n]; 8 bits: [n], one value, or a matrix for blocks
    zeros: Tensor | None = None
    input_scale: Tensor | None = None  # with one scale for 8-bit weights, that of the activations

    def calls(self, x: Tensor, activation: str = "none", constant: bool = False) -> tuple[Call, ...]:
        """Give the steps for rows `x`: the product last, after the quantization if there is one.

        `constant` promises that no kernel which may still be running writes the weights.
        """
        (m, k), n = x.shape, self.weight.shape[0]
        dims = {"m": m, "n": n, "k": k}
        options = given(
            dtype=x.dtype, bias=self.bias is not None, activation=activation != "none" and activation
        )
        options |= given(constant_b=constant)
        tensors = given(a=x, b=self.weight, bias=self.bias, b_scale=self.scales, b_zero=self.zeros)
        if self.scales is None:
            return (Call("gemm", options, dims, tensors),)
        if self.weight.dtype == torch.uint8:
            group_size = k // len(self.scales) if k // len(self.scales) in (32, 64, 128) else 0
            options |= given(b_dtype="i4", group_size=group_size, zero_points=self.zeros is not None)
            return (Call("gemm", options, dims, tensors),)
        a, a_scale = x.new_empty(x.shape, dtype=self.weight.dtype), self.input_scale
        if a_scale is None:
            in_blocks = self.scales.dim() == 2
            a_scale = x.new_empty((m, -(-k // _BLOCK)) if in_blocks else (m,), dtype=torch.float32)
            scaling, kind = (
                {"scale": "group" if in_blocks else "token"},
                "block" if in_blocks else "token_channel",
            )
            quantized = {"x": x, "y": a, "scale": a_scale}
        else:
            scaling, kind = {"scale": "tensor", "dynamic": "false"}, "tensor"
            quantized = {"x": x, "y": a, "given_scale": a_scale}
        options |= {"dtype": a.dtype, "out_dtype": x.dtype, "scale": kind}
        return (
            Call(
                "quantize",
                {"dtype": x.dtype, "out_dtype": a.dtype, **scaling},
                {"tokens": m, "width": k},
                quantized,
            ),
            Call("gemm", options, dims, tensors | {"a": a, "a_scale": a_scale}),
        )


def project(calls: Sequence[Call], anyway: bool = False) -> Tensor | None:
    """Run `Projection.calls`, or give None if the product is declined."""
    *before, product = calls
    if before and (anyway or product.would_run()):
        before[0].run_anyway()
    result: Tensor | None = product.run_anyway() if anyway else product.run()
    return result


def norm(x: Tensor, weight: Tensor, eps: float, residual: Tensor | None = None) -> Call:
    """RMS norm of rows. With a residual, the call gives the result and then the sum."""
    return Call(
        "rmsnorm",
        given(dtype=x.dtype, residual=residual is not None),
        {"tokens": x.shape[0], "width": x.shape[1]},
        given(x=x, weight=weight, eps=float(eps), residual=residual),
    )


class Rotation(NamedTuple):
    """What `rope` needs of a layer: the table, and the norms of the heads if there are any."""

    cos_sin: Tensor
    interleaved: bool = False
    q_weight: Tensor | None = None
    k_weight: Tensor | None = None
    eps: float | None = None


def rope(
    qkv: Sequence[Tensor],
    positions: Tensor,
    rotation: Rotation,
    caches: Sequence[Tensor],
    slots: Tensor,
    cache_scales: Sequence[Tensor] = (),
) -> Call:
    """Rotate q and k [tokens, heads, width] in place, and write k and v to their slots."""
    (q, k, v), (k_cache, v_cache), (cos_sin, interleaved, q_weight, k_weight, eps) = qkv, caches, rotation
    (tokens, heads, head_dim), (pages, page_size, kv_heads, _) = q.shape, k_cache.shape
    options = given(dtype=q.dtype, table_dtype=cos_sin.dtype, cache=True, interleaved=interleaved)
    options |= given(norm=q_weight is not None, cache_dtype=k_cache.dtype != q.dtype and k_cache.dtype)
    dims = {"tokens": tokens, "heads": heads, "kv_heads": kv_heads, "head_dim": head_dim}
    dims |= {
        "rotary_dim": cos_sin.shape[1],
        "table_rows": len(cos_sin),
        "pages": pages,
        "page_size": page_size,
    }
    tensors = {"q": q, "k": k, "v": v, "cos_sin": cos_sin, "positions": positions, "slots": slots}
    tensors |= given(k_cache=k_cache, v_cache=v_cache, q_weight=q_weight, k_weight=k_weight, eps=eps)
    return Call(
        "rope", options, dims, tensors | dict(zip(("k_scale", "v_scale"), cache_scales, strict=False))
    )


def attention(
    q: Tensor,
    caches: Sequence[Tensor],
    page_table: Tensor,
    lengths: Tensor,
    scale: float,
    *,
    window: int = 0,
    sinks: Tensor | None = None,
    soft_cap: float | None = None,
    cache_scales: Sequence[Tensor] = (),
    out: Tensor | None = None,
    starts: Tensor | None = None,
) -> Call:
    """Attend from q [tokens, heads, width] to a paged cache.

    Each sequence has one new token, unless `starts` says where those of each begin.
    """
    k_cache, v_cache = caches
    (tokens, heads, head_dim), (pages, page_size, kv_heads, _) = q.shape, k_cache.shape
    options = given(dtype=q.dtype, cache_dtype=k_cache.dtype != q.dtype and k_cache.dtype, head_dim=head_dim)
    options |= given(sinks=sinks is not None, capped=soft_cap is not None)
    dims = {"batch": tokens} if starts is None else {"tokens": tokens, "batch": len(starts) - 1}
    dims |= {"heads": heads, "kv_heads": kv_heads, "context": page_table.shape[1] * page_size}
    dims |= {"page_size": page_size, "pages": pages, "window": window}
    tensors = {"q": q, "k_cache": k_cache, "v_cache": v_cache, "page_table": page_table, "lengths": lengths}
    tensors |= given(out=out, scale=float(scale), sinks=sinks, soft_cap=soft_cap, q_starts=starts)
    tensors |= dict(zip(("k_scale", "v_scale"), cache_scales, strict=False))
    return Call("paged_attention" if starts is None else "paged_prefill", options, dims, tensors)


def experts(
    x: Tensor,
    gate_up: Tensor | QuantizedWeight,
    down: Tensor | QuantizedWeight,
    top_k: int,
    options: dict[str, Any],
    dims: dict[str, int] | None = None,
    **arguments: Any,
) -> Call:
    """The experts of rows `x`. The options, dims and arguments add `moe`'s routing and activation."""
    formats, weights = expert_weights(gate_up, down)
    count, rows, _ = weights["gate_up"].shape
    inner = rows // (1 if options.get("function") == "relu2" else 2)
    sizes = {"tokens": len(x), "hidden": x.shape[1], "inner": inner, "experts": count, "top_k": top_k}
    return Call(
        "moe",
        given(dtype=x.dtype, **options, **formats),
        sizes | (dims or {}),
        given(x=x, **weights, **{"routed_scale": 1.0} | arguments),
    )
