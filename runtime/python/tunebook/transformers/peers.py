"""What a Transformers model runs without us, for `tune --for transformers`."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.integrations.moe import grouped_mm_experts_forward

from tunebook import engines
from tunebook.engines import Pair, samples
from tunebook.transformers._linear import ACTIVATIONS

_Shape = Mapping[str, Any]


@contextlib.contextmanager
def peers() -> Iterator[Mapping[str, Callable[[_Shape], Pair | None]]]:
    yield {"gemm": _gemm, "rmsnorm": _norm, "paged_attention": _decode, "moe": _moe}


def _gemm(shape: _Shape) -> Pair | None:
    if shape["scale"] != "none":
        return None
    (x, projection), activation = samples.projection(shape), shape["activation"]
    return Pair(
        lambda x, weight: engines.project(
            projection._replace(weight=weight).calls(x, activation), anyway=True
        ),
        lambda x, weight: ACTIVATIONS[activation](F.linear(x, weight, projection.bias)),
        [x, projection.weight],
    )


def _norm(shape: _Shape) -> Pair | None:
    def theirs(x: Tensor, weight: Tensor) -> Tensor:  # step by step, as the models write it
        wide = x.float()
        return weight * (wide * (wide.square().mean(-1, keepdim=True) + samples.EPS).rsqrt()).to(x.dtype)

    return None if shape["residual"] else samples.norm(shape, theirs)


def _decode(shape: _Shape) -> Pair | None:
    """With a mask, as for a static cache or padding, Transformers repeats each key head for its group."""
    if shape["page_size"] > 1 or shape["query_tokens"] > 1:
        return None
    q, cache, table, batches, _ = samples.decode(shape)
    table = table[:, : samples.longest(shape)]  # on both sides: its tables are never wider than its cache
    table, group = table.flatten().sort().values.view(table.shape), shape["heads"] // shape["kv_heads"]
    keys = torch.arange(table.shape[1], device=q.device)

    def theirs(q: Tensor, cache: Tensor, _: Tensor, mask: Tensor) -> Tensor:
        k, v = cache.view(2, len(q), shape["kv_heads"], 1, -1, shape["head_dim"]).expand(
            -1, -1, -1, group, -1, -1
        )
        return F.scaled_dot_product_attention(q[:, :, None], k.flatten(1, 2), v.flatten(1, 2), mask)

    return Pair(
        lambda q, cache, lengths, _: engines.attention(
            q, cache.chunk(2, -1), table, lengths, 0.1
        ).run_anyway(),
        theirs,
        [q, cache],
        batches=[(lengths, (keys < lengths[:, None])[:, None, None]) for lengths in batches],
    )


@functools.lru_cache(maxsize=1)
def _layer(experts: int, hidden: int, inner: int, dtype: torch.dtype, function: str) -> Any:
    return types.SimpleNamespace(
        gate_up_proj=samples.random(experts, 2 * inner, hidden, dtype=dtype),
        down_proj=samples.random(experts, hidden, inner, dtype=dtype),
        _apply_gate=lambda x: ACTIVATIONS[function](x[..., :inner]) * x[..., inner:],
        num_experts=experts,
        has_gate=True,
        has_bias=False,
        is_transposed=False,
    )


def _moe(shape: _Shape) -> Pair | None:
    if shape["routing"] != "given" or shape["scale"] != "none" or shape["function"] not in ACTIVATIONS:
        return None
    dtype, top_k = samples.TYPES[shape["dtype"]], shape["top_k"]
    layer = _layer(shape["experts"], shape["hidden"], shape["inner"], dtype, shape["function"])
    x = samples.random(shape["tokens"], shape["hidden"], dtype=dtype)
    draws = [samples.random(len(x), shape["experts"], dtype=torch.float32).topk(top_k) for _ in range(8)]
    options = {"routing": "given", "function": shape["function"]}

    def ours(x: Tensor, weights: Tensor, ids: Tensor) -> Any:
        choices = {"ids": ids.int(), "routing_weights": weights}
        return engines.experts(
            x, layer.gate_up_proj, layer.down_proj, top_k, options, None, **choices
        ).run_anyway()

    return Pair(
        lambda x: [ours(x, *draw) for draw in draws],
        lambda x: [grouped_mm_experts_forward(layer, x, ids, weights) for weights, ids in draws],
        [x],
        rotates=False,
    )
