"""serving_bench.py DB: paged prefill, odd head sizes and quantized products, each against its nearest peer.

Fill DB with `tune --shapes FILE`, where FILE is what --shapes prints. Both sides are replayed from graphs,
interleaved, with tunebook.compare. Cases that DB lacks are skipped.
"""

import argparse
import itertools
import json

HEADS = {"heads": 32, "kv_heads": 8}
EXPERTS = {"hidden": 2048, "inner": 768, "experts": 128, "top_k": 8}
CONTEXT, PAGE, WIDTHS, TOKENS, N, K = 10240, 16, [72, 80, 96], [16, 4096], 4096, 14336
SHAPES = [
    {"op": "paged_prefill", "tokens": 2048, "batch": 1, "context": CONTEXT, **HEADS},
    {"op": "paged_prefill", "tokens": 1087, "batch": 64, "context": CONTEXT, "pages": 4096, **HEADS},
    {"op": "attention", "tokens": 2048, "head_dim": 128, "packed": True, **HEADS},
    {"op": "attention", "tokens": 4096, "head_dim": WIDTHS, **HEADS},
    {
        "op": "moe",
        "tokens": TOKENS,
        "w_dtype": "fp8",
        "scale": "block",
        "a_dtype": ["fp8", "bf16"],
        **EXPERTS,
    },
    {"op": "gemm", "m": 16, "n": N, "k": K, "b_dtype": "mxfp4"},
    {"op": "gemm", "m": 16, "n": N, "k": K, "b_dtype": "fp8", "scale": "channel"},
]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("database", nargs="?")
parser.add_argument("--shapes", action="store_true", help="only print the shapes")
flags = parser.parse_args()
if flags.shapes:
    print(json.dumps(SHAPES))
    raise SystemExit

import torch  # noqa: E402
import torch.nn.functional as F  # noqa: E402
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402

import tunebook  # noqa: E402
from tunebook import checkpoints  # noqa: E402

torch.set_default_device("cuda")
torch.manual_seed(0)
book, fp8 = tunebook.Book(flags.database), checkpoints.native_fp8(torch.device("cuda"))


def normal(*shape):
    return torch.randn(shape, dtype=torch.bfloat16)


def race(label, ours, theirs, *inputs):
    try:
        found, wanted = ours(*inputs).float(), theirs(*inputs).float()
    except tunebook.NotFoundError:
        return print(f"{label}: not tuned", flush=True)
    result = tunebook.compare(ours, theirs, *inputs, rounds=5, calls=4)
    return print(
        f"{label}: {result}; they differ by {(found - wanted).norm() / wanted.norm():.1e}", flush=True
    )


def prefill(label, new, cached):
    """The peer is our own `attention`, on the same keys laid end to end."""
    lengths = [sum(each) for each in zip(new, cached, strict=True)]
    q_starts, k_starts = (torch.tensor([0, *itertools.accumulate(each)]).int() for each in (new, lengths))
    pages = sum(-(-length // PAGE) for length in lengths)
    used = torch.arange(0, CONTEXT, PAGE) < k_starts.diff()[:, None]
    table = torch.zeros_like(used, dtype=torch.int32).masked_scatter(used, torch.randperm(pages).int())
    caches, counts = normal(2, pages, PAGE, 8, 128).unbind(), k_starts.diff()
    sequences, keys = (torch.arange(CONTEXT) < counts[:, None]).nonzero().T
    race(
        f"paged prefill, {label}, against attention",
        lambda q, k, v, *_: book.paged_prefill(q, k, v, table, counts, q_starts),
        lambda q, _k, _v, k, v: book.attention(q, k, v, q_starts=q_starts, k_starts=k_starts),
        normal(sum(new), 32, 128),
        *caches,
        *(cache[table[sequences, keys // PAGE], keys % PAGE] for cache in caches),
    )


def cudnn(*qkv):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION if torch.version.hip else SDPBackend.CUDNN_ATTENTION):
        by_head = (each.transpose(0, 1)[None] for each in qkv)
        return F.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True)[0].transpose(0, 1)


def experts(tokens):
    hidden, inner, count, top_k = EXPERTS.values()
    sizes = (2 * inner, hidden), (hidden, inner)
    scales = [torch.full([count, n // 128, k // 128], k**-0.5) for n, k in sizes]

    def call(narrow):
        return lambda *inputs: book.moe(*inputs, top_k, scale="block", scales=scales, fp8_activations=narrow)

    inputs = normal(tokens, hidden), normal(tokens, count), *(normal(count, *each).to(fp8) for each in sizes)
    race(f"experts in fp8, {tokens} tokens, against 16-bit activations", call(True), call(False), *inputs)


def product(label, weight, dense):
    race(
        f"gemm with {label} weights, against F.linear in bf16",
        lambda x, values, scales, _: book.gemm(x, weight._replace(values=values, scales=scales)),
        lambda x, _values, _scales, dense: F.linear(x, dense),
        *(normal(16, K), weight.values, weight.scales, dense.bfloat16()),
    )


prefill("2048 after 0", [2048], [0])
prefill("2048 after 8192", [2048], [8192])
prefill("8 of 256 after 2048", [256] * 8, [2048] * 8)
ragged = (30 + 8162 * torch.rand(63) ** 3).int().tolist()
prefill(f"1024 after 1024 beside 63 decodes of {sum(ragged)} keys", [1] * 63 + [1024], [*ragged, 1024])
for tokens in TOKENS:
    experts(tokens)
stored, scales = normal(N, K).to(fp8), torch.rand(N, 1)
product("fp8", checkpoints.from_fp8(stored, scales), stored.float() * scales)
codes, e2m1 = torch.randint(16, (N, K)), torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
blocks, exponents = (codes[:, ::2] + 16 * codes[:, 1::2]).byte(), torch.full([N, K // 32], 127).byte()
product("mxfp4", checkpoints.from_mxfp4(blocks, exponents), torch.cat([e2m1, -e2m1])[codes])
for width in WIDTHS:
    race(
        f"heads of {width}, against cuDNN",
        book.attention,
        cudnn,
        *(normal(4096, n, width) for n in (32, 8, 8)),
    )
