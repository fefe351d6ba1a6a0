"""serving_bench.py DB: odd head sizes and quantized products, each against its nearest peer.

Fill DB with `tune --shapes FILE`, where FILE is what --shapes prints. Both sides are replayed from graphs,
interleaved, with tunebook.compare. Cases that DB lacks are skipped.
"""

import argparse
import json

HEADS = {"heads": 32, "kv_heads": 8}
WIDTHS, N, K = [72, 80, 96], 4096, 14336
SHAPES = [
    {"op": "attention", "tokens": 4096, "head_dim": WIDTHS, **HEADS},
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


def cudnn(*qkv):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION if torch.version.hip else SDPBackend.CUDNN_ATTENTION):
        by_head = (each.transpose(0, 1)[None] for each in qkv)
        return F.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True)[0].transpose(0, 1)


def product(label, weight, dense):
    race(
        f"gemm with {label} weights, against F.linear in bf16",
        lambda x, values, scales, _: book.gemm(x, weight._replace(values=values, scales=scales)),
        lambda x, _values, _scales, dense: F.linear(x, dense),
        *(normal(16, K), weight.values, weight.scales, dense.bfloat16()),
    )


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
