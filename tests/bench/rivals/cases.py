"""The table's rows and their cases. A case is made only when it runs, since some take gigabytes."""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import peers
import torch

from tunebook import NotFoundError, checkpoints


@dataclasses.dataclass
class Case:
    ours: Callable  # takes a Book, and then the tensors
    tensors: tuple  # they rotate past the cache
    peers: dict[str, Callable]
    tolerance: float = 0.02  # of the difference between the two results, over their norm
    other_call: Callable | None = None  # the peer is this call of our own
    bytes: int = 0  # with no peer, the figure is the rate at which these are read
    is_lone: bool = False  # a small PyTorch kernel follows each call, and its time is taken off
    files: tuple[str, str] = ("rivals", "rivals")  # that serve `ours` and `other_call`


def normal(*shape, over=1.0):
    return torch.empty(shape, dtype=torch.bfloat16).normal_(0, 1 / over)


def fp8(*shape):
    return normal(*shape).to(torch.float8_e4m3fn)


def scales(*shape, over=1.0):
    return (torch.rand(shape) + 0.5) / over


def ragged(count, context):
    return (30 + (context - 30) * torch.rand(count) ** 3).int()


class Batch:
    """Sequences on shuffled pages. A length counts the `new` tokens too."""

    def __init__(self, lengths, context, page_size, new=None):
        self.lengths, self.context, self.page_size = torch.as_tensor(lengths).int(), context, page_size
        self.new = torch.ones_like(self.lengths) if new is None else torch.tensor(new).int()
        self.used = torch.arange(0, context, page_size) < self.lengths[:, None]
        self.pages = int(self.used.sum())
        self.table = (
            torch.zeros_like(self.used).int().masked_scatter(self.used, torch.randperm(self.pages).int())
        )

    def tensors(self, heads, kv_heads):
        caches = normal(2, self.pages, self.page_size, kv_heads, 128)
        return normal(int(self.new.sum()), heads, 128), *caches


def decodes(count, context, is_ragged, page_size):
    return Batch(ragged(count, context) if is_ragged else [context] * count, context, page_size)


def prefill(lengths, heads, kv_heads, width):
    starts = peers.starts_of(torch.tensor(lengths))
    return Case(
        lambda book, *qkv: book.attention(*qkv, q_starts=starts),
        tuple(normal(sum(lengths), each, width) for each in (heads, kv_heads, kv_heads)),
        {"FlashAttention-3": peers.packed_fa3(starts)},
    )


def backward(tokens, heads, kv_heads):
    d_o, *qkv = (normal(tokens, each, 128) for each in (heads, heads, kv_heads, kv_heads))

    @functools.cache
    def saved(book):
        try:
            return book.attention(*qkv, lse=True)
        except NotFoundError:  # while the calls are recorded, the backward one must follow all the same
            return d_o, torch.zeros(heads, tokens)

    return Case(
        lambda book, *tensors: book.attention_backward(*tensors, *saved(book))[0],
        (d_o, *qkv),
        {"cuDNN": peers.backward_cudnn},
    )


def paged_decode(count, context, heads, kv_heads, is_ragged=False):
    batch = decodes(count, context, is_ragged, 16)
    makers = {
        "FlashAttention-3": peers.paged_fa3,
        "FlashInfer": peers.paged_flashinfer,
        "XQA": peers.paged_xqa,
    }
    return Case(
        lambda book, *qkv, **more: book.paged_attention(*qkv, batch.table, batch.lengths, **more),
        batch.tensors(heads, kv_heads),
        {name: make(batch) for name, make in makers.items()},
    )


def with_sinks(*sizes):
    """These sinks take no share of the softmax, so that the results agree. They cost what any others do."""
    plain = paged_decode(*sizes)
    sinks = torch.full_like(plain.tensors[0][0, :, 0], -100)
    return Case(functools.partial(plain.ours, sinks=sinks), plain.tensors, {}, other_call=plain.ours)


def paged_prefill(new, cached, beside=0):
    lengths = [*ragged(beside, 8192).tolist(), *(each + cached for each in new)]
    batch = Batch(lengths, 10240, 16, [1] * beside + new)
    starts = peers.starts_of(batch.new)
    return Case(
        lambda book, *qkv: book.paged_prefill(*qkv, batch.table, batch.lengths, starts),
        batch.tensors(32, 8),
        {"FlashAttention-3": peers.paged_fa3(batch)},
    )


def latent_decode(count, context, heads, is_ragged=False):
    batch, scale = decodes(count, context, is_ragged, 64), 192**-0.5
    makers = {
        "FlashMLA": peers.latent_flashmla,
        "FlashAttention-3": peers.latent_fa3,
        "FlashInfer": peers.latent_flashinfer,
    }
    return Case(
        lambda book, *tensors: book.mla_decode(*tensors, batch.table, batch.lengths, scale),
        (normal(count, heads, 576), normal(batch.pages, 64, 576)),
        {name: make(batch, scale) for name, make in makers.items()},
    )


def lone_bf16(m, n, k):
    return Case(
        lambda book, a, b: book.gemm(a, b, lone=True),
        (normal(m, k), normal(n, k)),
        {"PyTorch": lambda *_: torch.nn.functional.linear},
        is_lone=True,
    )


def lone_fp8(m, n, k):
    scale = scales(1, 1)
    return Case(
        lambda book, a, b: book.gemm(a, b, a_scale=scale, b_scale=scale, lone=True),
        (fp8(m, k), fp8(n, k)),
        {"PyTorch": peers.scaled_pytorch(scale)},
        is_lone=True,
    )


def between_files(m, n, k, *files):
    def multiply(book, a, b):
        return book.gemm(a, b)

    return Case(multiply, (normal(m, k), normal(n, k)), {}, other_call=multiply, files=files)


def fp8_blocks(m, n, k):
    both = scales(m, k // 128), scales(n // 128, k // 128)
    return Case(
        lambda book, a, b: book.gemm(a, b, a_scale=both[0], b_scale=both[1], scale="block"),
        (fp8(m, k), fp8(n, k)),
        {"DeepGEMM": peers.blocks_deepgemm(*both), "CUTLASS": peers.blocks_cutlass(*both)},
    )


def int4(m, n, k):
    qweight = torch.randint(256, (k // 8, 4 * n), dtype=torch.uint8).view(torch.int32)
    weight = checkpoints.from_gptq(qweight, scales(k // 128, n, over=128).bfloat16())
    return Case(
        lambda book, x, values, scales: book.gemm(x, weight._replace(values=values, scales=scales)),
        (normal(m, k), weight.values, weight.scales),
        {"Marlin": peers.int4_marlin(qweight), "Machete": peers.int4_machete(qweight)},
    )


def experts(tokens, hidden, inner, count, top_k, in_fp8, given=False):
    sizes, logits = ((2 * inner, hidden), (hidden, inner)), normal(tokens, count)
    weights = [fp8(count, n, k) if in_fp8 else normal(count, n, k, over=k**0.5) for n, k in sizes]
    blocks = [scales(count, n // 128, k // 128, over=k**0.5) for n, k in sizes] if in_fp8 else None
    options = {"scale": "block", "scales": blocks, "fp8_activations": True} if in_fp8 else {}
    logits = logits.float()  # in bf16 there would be ties, which two routers may break differently
    best = logits.topk(top_k)
    choices = (best.indices.int(), best.values.softmax(-1)) if given else None
    return Case(
        lambda book, x, logits, *weights: book.moe(x, choices or logits, *weights, top_k, **options),
        (normal(tokens, hidden), logits, *weights),
        {"vLLM": peers.experts_vllm(top_k, blocks, choices)},
        tolerance=0.07 if in_fp8 else 0.02,  # each side rounds the activations to fp8 twice
    )


def mxfp4_experts(tokens, width, count, top_k):
    weights = [
        checkpoints.from_mxfp4(
            torch.randint(256, (count, n, width // 2), dtype=torch.uint8),
            torch.full((count, n, width // 32), 120, dtype=torch.uint8),
        )
        for n in (2 * width, width)
    ]
    logits, biases = normal(tokens, count).float(), (normal(count, 2 * width), normal(count, width))

    def ours(book, x, *stored):
        rotated = [each._replace(values=stored[i], scales=stored[2 + i]) for i, each in enumerate(weights)]
        return book.moe(x, logits, *rotated, top_k, function="clamped_swiglu", biases=biases)

    chosen = len(logits.topk(top_k).indices.unique())
    stored = [each.values for each in weights] + [each.scales for each in weights]
    as_in_a_checkpoint = 3 * width * (width // 2 + width // 32)
    return Case(ours, (normal(tokens, width), *stored), {}, bytes=chosen * as_in_a_checkpoint)


def each_of(make, *cases):
    return [functools.partial(make, *each) for each in cases]


def grid(make, tokens, *sizes):
    return each_of(make, *((count, *each) for each, count in itertools.product(sizes, tokens)))


def from_files(ours, other, tokens, weights):
    return grid(between_files, tokens, *((*each, ours, other) for each in weights))


DECODES = [
    (1, 8192, 64, 8),
    (32, 4096, 64, 8),
    (8, 2048, 32, 4),
    (1, 512, 32, 8),
    (256, 512, 32, 8),
    (64, 8192, 32, 8, True),
    (16, 32768, 8, 1, True),
]
TOKENS = [1, 16, 128, 1024, 8192]
MIXTRAL, QWEN, DEEPSEEK = (4096, 1792, 8, 2), (2048, 768, 128, 8), (7168, 256, 256, 8)
LLAMA_TOKENS = [1, *(2**power for power in range(3, 14))]
LLAMA = [(10240, 8192), (8192, 8192), (57344, 8192), (8192, 28672)]
LLAMA += [(1280, 8192), (8192, 1024), (7168, 8192), (8192, 3584)]
UNTUNED_TOKENS = [3, 49, 87, 355, 1221, 2072, 3166]
QWEN_72B = [(2560, 8192), (8192, 2048), (14784, 8192), (8192, 7392)]
ROWS = {
    "prefill": each_of(
        prefill,
        ([8192], 64, 8, 128),
        ([512], 32, 8, 128),
        ([3000, 17, 900, 64, 2200, 411, 1600], 32, 8, 128),
        ([4096], 64, 8, 64),
        ([4096], 16, 8, 256),
    ),
    "backward": each_of(backward, (8192, 64, 8)),
    "paged_prefill": each_of(
        paged_prefill, ([2048], 0), ([2048], 8192), ([256] * 8, 2048), ([1024], 1024, 63)
    ),
    "paged_decode": each_of(paged_decode, *DECODES),
    "sinks": each_of(with_sinks, *DECODES),
    "latent_decode": each_of(
        latent_decode, (1, 8192, 16), (64, 4096, 16), (32, 16384, 64, True), (8, 2048, 128), (64, 4096, 128)
    ),
    "fp8_blocks": grid(fp8_blocks, [4, 64, 256, 4096], (4096, 14336), (7168, 2048), (24576, 1536)),
    "int4": grid(int4, [1, 16, 64, 256, 4096], (6144, 4096), (4096, 14336)),
    "llama70b": grid(lone_bf16, LLAMA_TOKENS, *LLAMA),
    "llama70b_fp8": grid(lone_fp8, LLAMA_TOKENS, *LLAMA),
    "untuned_tokens": from_files("minute", "rivals", UNTUNED_TOKENS, LLAMA),
    "untuned_weights": from_files("minute", "rivals", [1, 32, 512, 4096], QWEN_72B),
    "night": from_files("night", "minute", LLAMA_TOKENS, LLAMA),
    "night_untuned": from_files("night", "rivals", UNTUNED_TOKENS, LLAMA),
    "experts": grid(experts, TOKENS, (*MIXTRAL, False), (*QWEN, False)),
    "fp8_experts": grid(experts, TOKENS, (*DEEPSEEK, True), (*QWEN, True)),
    "given_experts": grid(experts, TOKENS, (*MIXTRAL, False, True), (*QWEN, False, True)),
    "given_fp8_experts": grid(experts, TOKENS, (*DEEPSEEK, True, True), (*QWEN, True, True)),
    "mxfp4_experts": grid(mxfp4_experts, [1, 4, 16], (2880, 32, 4), (2880, 128, 4)),
}
