"""decode_bench.py DB [--tune]: attention over shuffled pages against cuDNN on a contiguous cache.

Both sides are replayed from graphs, interleaved, on inputs that rotate past the cache. Every sequence is
full, and bytes count the cache alone. The peer of an fp8 cache has a bf16 one; that of mla_decode is two
batched products and a softmax. With several new tokens the peer has no mask, and the last is compared.
"""

import argparse

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import tunebook

HEADS = {"op": "paged_attention", "heads": 64, "kv_heads": 8}
SHAPES = [
    {**HEADS, "batch": 1, "context": 8192},
    {**HEADS, "batch": 32, "context": 4096},
    {"op": "mla_decode", "heads": 16, "batch": 64, "context": 4096},
    {**HEADS, "batch": 32, "context": 4096, "cache_dtype": "fp8"},
    {**HEADS, "batch": 32, "context": 4096, "query_tokens": 4},
    {**HEADS, "batch": 32, "context": 4096, "page_size": 1},
    {"op": "mla_decode", "heads": 16, "batch": 64, "context": 4096, "cache_dtype": "fp8"},
    {"op": "mla_decode", "heads": 128, "batch": 64, "context": 4096},
]
FP8 = torch.float8_e4m3fnuz if torch.version.hip else torch.float8_e4m3fn
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("database")
parser.add_argument("--tune", action="store_true", help="only fill the database")
parser.add_argument("--first", type=int, help="only this many of the shapes")
flags = parser.parse_args()


def normal(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def cache_of(shape, *extents):
    return normal(*extents).to(FP8 if "cache_dtype" in shape else torch.bfloat16)


def pages_of(shape, page_size):
    batch, context = shape["batch"], shape["context"]
    table = torch.randperm(batch * context // page_size, device="cuda", dtype=torch.int32).view(batch, -1)
    return table, torch.full([batch], context, device="cuda", dtype=torch.int32)


def paged(book, shape):
    page_size, new = shape.get("page_size", 16), shape.get("query_tokens", 1)
    table, lengths = pages_of(shape, page_size)
    caches = [cache_of(shape, table.numel(), page_size, 8, 128) for _ in "kv"]
    whole = [cache.bfloat16()[table].flatten(1, 2).transpose(1, 2).contiguous() for cache in caches]
    one = torch.ones(1, device="cuda") if "cache_dtype" in shape else None

    def ours(q, k, v, *_):
        return book.paged_attention(q, k, v, table, lengths, k_scale=one, v_scale=one)[new - 1 :: new]

    def theirs(q, _k, _v, k, v):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION if torch.version.hip else SDPBackend.CUDNN_ATTENTION):
            by_head = q.unflatten(0, (-1, new)).transpose(1, 2)
            return F.scaled_dot_product_attention(by_head, k, v, enable_gqa=True)[:, :, -1]

    return ours, theirs, [normal(shape["batch"] * new, 64, 128), *caches, *whole], 2 * caches[0].nbytes


def latent(book, shape):
    table, lengths = pages_of(shape, 64)
    cache = cache_of(shape, table.numel(), 64, 576)
    one = torch.ones(1, device="cuda") if "cache_dtype" in shape else None

    def ours(q, cache, _):
        return book.mla_decode(q, cache, table, lengths, 576**-0.5, kv_scale=one)

    def theirs(q, _, whole):
        return (q @ whole.mT * 576**-0.5).softmax(-1) @ whole[..., :512]

    return (
        ours,
        theirs,
        [normal(shape["batch"], shape["heads"], 576), cache, cache.bfloat16()[table].flatten(1, 2)],
        cache.nbytes,
    )


def measure(book, shape):
    ours, theirs, inputs, size = (latent if shape["op"] == "mla_decode" else paged)(book, shape)
    torch.testing.assert_close(ours(*inputs), theirs(*inputs), atol=5e-3, rtol=0.02)
    result = tunebook.compare(ours, theirs, *inputs, rounds=7)
    print(*shape.values(), f"{size / result.ours_us / 1e6:.2f} TB/s,", result, flush=True)


if flags.tune:
    tunebook.tune(None, SHAPES[: flags.first], db=flags.database)
else:
    for each in SHAPES[: flags.first]:
        measure(tunebook.Book(flags.database), each)
