"""peers_bench.py DB WINNERS {vllm,aiter}: a database's winners against that library's kernels.

WINNERS is what `tune show DB --json` prints. A speed is the peer's time over ours. vLLM's kernels are those
that `tune --for vllm` times. AITER's get weights and caches in its own layouts, made beforehand, and must
give our results. Their calls follow AITER's sources at e4048607, and have not run on a GPU.
"""

import argparse
import functools
import importlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tunebook import Book, _engines, _linear, engines
from tunebook.engines import Pair, samples

Shape = Mapping[str, Any]


def aiter(module: str = "") -> Any:
    return importlib.import_module(f"aiter.{module}" if module else "aiter")


def random(*sizes: int, dtype: str = "bf16") -> Tensor:
    return samples.random(*sizes, dtype=samples.TYPES[dtype])


def block_scales(*sizes: int) -> Tensor:
    return (random(*sizes, dtype="f32") + 2) / 64


def numbers(count: int, step: int = 1) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=samples.device()) * step


def full_pages(shape: Shape) -> tuple[Tensor, Tensor]:
    """Give a shuffled page table, and lengths that fill it."""
    batch, context = shape["batch"], shape["context"]
    table = torch.randperm(batch * context // shape["page_size"], device=samples.device()).int()
    return table.view(batch, -1), numbers(batch, 0) + context


def gemm(book: Book, shape: Shape) -> Pair | None:
    m, n, k = shape["m"], shape["n"], shape["k"]
    if shape["b_dtype"] == "bf16":
        return Pair(book.gemm, aiter("tuned_gemm").tgemm.mm, [random(m, k), random(n, k)])
    if shape["scale"] != "block":
        return None
    a_scale, b_scale = block_scales(m, k // 128), block_scales(n // 128, k // 128)
    return Pair(
        lambda a, b: book.gemm(a, b, a_scale=a_scale, b_scale=b_scale, scale="block"),
        lambda a, b: aiter().gemm_a8w8_blockscale(a, b, a_scale, b_scale),
        [random(rows, k, dtype=shape["b_dtype"]) for rows in (m, n)],
    )


def attention(book: Book, shape: Shape) -> Pair:
    return Pair(
        book.attention,
        lambda q, k, v: aiter().flash_attn_func(q[None], k[None], v[None], causal=True)[0],
        [
            random(shape["tokens"], shape[heads], shape["head_dim"])
            for heads in ("heads", "kv_heads", "kv_heads")
        ],
    )


def paged_attention(book: Book, shape: Shape) -> Pair | None:
    if shape["cache_dtype"] != "bf16":
        return None
    table, lengths = full_pages(shape)
    k, v = (random(table.numel(), shape["page_size"], shape["kv_heads"], shape["head_dim"]) for _ in "kv")
    their_k = k.unflatten(3, (-1, 8)).permute(0, 2, 3, 1, 4).contiguous()
    their_v = v.unflatten(1, (-1, 8)).permute(0, 3, 1, 4, 2).contiguous()
    return Pair(
        lambda q, k, v, *_: book.paged_attention(q, k, v, table, lengths),
        lambda q, _k, _v, k, v: aiter().pa_fwd_asm(q, k, v, table, lengths, table.stride(0)),
        [random(shape["batch"], shape["heads"], shape["head_dim"]), k, v, their_k, their_v],
    )


def mla_decode(book: Book, shape: Shape) -> Pair:
    batch, page_size, scale = shape["batch"], shape["page_size"], 576**-0.5
    table, lengths = full_pages(shape)
    slots = (table[..., None] * page_size + numbers(page_size)).flatten()
    places = numbers(batch + 1), numbers(batch + 1, shape["context"]), slots, numbers(batch, 0) + 1

    def theirs(q: Tensor, cache: Tensor) -> Tensor:
        out = q.new_empty(batch, shape["heads"], 512)
        aiter("mla").mla_decode_fwd(q, cache.view(-1, 1, 1, 576), out, *places, 1, sm_scale=scale)
        return out

    return Pair(
        lambda q, cache: book.mla_decode(q, cache, table, lengths, scale),
        theirs,
        [random(batch, shape["heads"], 576), random(table.numel(), page_size, 576)],
    )


def moe(book: Book, shape: Shape) -> Pair | None:
    hidden, inner, experts, top_k = (shape[name] for name in ("hidden", "inner", "experts", "top_k"))
    is_fp8 = shape["scale"] == "block"
    if shape["w_dtype"] != shape["a_dtype"] or shape["scale"] not in ("none", "block"):
        return None
    sizes = (2 * inner, hidden), (hidden, inner)
    weights = [random(experts, *each, dtype=shape["w_dtype"]) for each in sizes]
    scales = [block_scales(experts, n // 128, k // 128) if is_fp8 else None for n, k in sizes]
    # A token's logits differ from each other, as ties are broken in no set way.
    logits = (random(shape["tokens"], experts, dtype="f32").argsort(-1) / 4).bfloat16()
    quantized = {"scale": "block", "scales": scales, "fp8_activations": True} if is_fp8 else {}

    def theirs(x: Tensor, _gate_up: Tensor, _down: Tensor, gate_up: Tensor, down: Tensor) -> Any:
        fused, kinds = aiter("fused_moe"), aiter().QuantType
        chosen, kind = fused.fused_topk(x, logits, top_k, True), kinds.per_1x128 if is_fp8 else kinds.No
        return fused.fused_moe(
            x, gate_up, down, *chosen, quant_type=kind, w1_scale=scales[0], w2_scale=scales[1]
        )

    return Pair(
        lambda x, gate_up, down, *_: book.moe(x, logits, gate_up, down, top_k, **quantized),
        theirs,
        [random(shape["tokens"], hidden), *weights, *map(aiter("ops.shuffle").shuffle_weight, weights)],
    )


def checked(peer: Callable[[Book, Shape], Pair | None], shape: Shape) -> Pair | None:
    if pair := peer(_linear.serving.book, shape):
        ours, theirs = (side(*pair.arguments).float() for side in (pair.ours, pair.theirs))
        if not (difference := float((ours - theirs).norm() / ours.norm())) < 0.1:
            raise ValueError(f"the results differ by {difference:.0%}")
    return pair


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database")
    parser.add_argument("winners", type=Path)
    parser.add_argument("library", choices=("vllm", "aiter"))
    flags = parser.parse_args()
    winners = json.loads(flags.winners.read_text())
    print(flags.library, getattr(importlib.import_module(flags.library), "__version__", ""), flush=True)
    if flags.library == "vllm":
        rows = _engines.time_peers(flags.database, "vllm", winners)
    else:
        _linear.use(flags.database, only_if_faster=False)
        peers = gemm, attention, paged_attention, mla_decode, moe
        rows = engines.race(winners, {peer.__name__: functools.partial(checked, peer) for peer in peers})
    for row in rows:
        print(
            f"{row['speed']:5.2f}x", row["op"], *(f"{name}={value}" for name, value in row["shape"].items())
        )
    if not rows:
        raise SystemExit(f"none of the kernels of {flags.library} could be timed")


if __name__ == "__main__":
    main()
