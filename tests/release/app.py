"""Every typed Python call of the release, on the values that app.cpp uses, printed as it prints them."""

import math
from concurrent.futures import ThreadPoolExecutor

import torch

import tunebook


def tensor(*shape, seed=0):
    index = torch.arange(math.prod(shape))
    return (((index * (2 * seed + 5) + seed) % 17 - 8) / 8).bfloat16().view(shape)


def on_rows(book):
    x, other, weight, bias = tensor(2, 8), tensor(2, 8, seed=1), tensor(8, seed=2), tensor(8, seed=3)
    a, b, residual = tensor(2, 16), tensor(8, 16, seed=1), tensor(2, 8, seed=3)
    yield "gemm", book.gemm(a, b, bias=weight, activation="relu", residual=residual)
    yield "gemm", torch.ops.tunebook.gemm(a, b, weight, residual, activation="relu")
    y = torch.empty_like(x)
    tunebook.custom_op(book.op("gemm", bias=True, activation="relu", residual=True))(
        a, b, y, weight, residual, 2
    )
    yield "gemm", y
    yield "rmsnorm", book.rmsnorm(x, weight, residual=other)[0]
    yield "rmsnorm", tunebook.functional.rms_norm(x, weight, residual=other)[0]
    yield "layernorm", book.layernorm(x, weight, bias, 0.25)
    yield "layernorm", tunebook.functional.layer_norm(x, weight, bias, 0.25)
    rstd, mean = torch.tensor([1.5, 2]), torch.tensor([0.25, -0.5])
    yield "rmsnorm_backward", book.norm_backward(other, x, weight, rstd)[0]
    yield "layernorm_backward", book.norm_backward(other, x, weight, rstd, mean, bias=True)[0]
    yield "activation", book.activation(a, "gelu", gated=True)
    yield "activation", tunebook.functional.activation(a, "gelu", gated=True)
    yield "activation_backward", book.activation_backward(other, x)
    yield "quantize and dequantize", book.dequantize(*book.quantize(x, "i8"), torch.bfloat16)
    yield "elementwise", book.elementwise("multiply", x, weight)
    yield "elementwise", tunebook.functional.elementwise("multiply", x, weight)
    yield "moe", book.moe(x, tensor(2, 3, seed=1), tensor(3, 16, 8, seed=2), tensor(3, 8, 8, seed=3), 2)


def on_heads(book):
    q, k, v = tensor(3, 2, 4), tensor(3, 1, 4, seed=1), tensor(3, 1, 4, seed=2)
    o, lse = book.attention(q, k, v, lse=True)
    yield "attention", o
    yield "attention", tunebook.functional.attention(q, k, v, lse=True)[0]
    yield "attention_backward", book.attention_backward(tensor(3, 2, 4, seed=3), q, k, v, o, lse)[0]
    cache = {"k_cache": tensor(2, 2, 1, 4), "v_cache": tensor(2, 2, 1, 4), "slots": torch.tensor([1, 3, 0])}
    book.rope(q, k, tensor(4, 4, seed=3).float(), torch.tensor([3, 0, 2]), v=v, **cache)
    yield "rope", q
    yield "rope's cache", cache["k_cache"]
    pages = torch.tensor([[1, 0]], dtype=torch.int32), torch.tensor([3], dtype=torch.int32)
    caches = tensor(2, 2, 1, 64, seed=1), tensor(2, 2, 1, 64, seed=2)
    yield "paged_attention", book.paged_attention(tensor(1, 2, 64), *caches, *pages)
    yield "mla_decode", book.mla_decode(tensor(1, 2, 576), tensor(2, 2, 576, seed=1), *pages, 0.03125)


def collectives(book):
    ranks = [tunebook.Communicator(book, "cpu", rank, 2) for rank in range(2)]

    def run(rank):
        own, x = ranks[rank], tensor(16, seed=rank)
        own.connect(each.ticket for each in ranks)
        return torch.cat([own.all_reduce(x[:8]), own.all_gather(x[:8]).flatten(), own.reduce_scatter(x)])

    with ThreadPoolExecutor(2) as threads:
        return next(threads.map(run, range(2)))


def lines(path):
    book = tunebook.use(path)
    outputs = [(name, output.flatten()[:16]) for name, output in (*on_rows(book), *on_heads(book))]
    return [
        f"{name}: " + " ".join(f"{bits & 0xFFFF:04x}" for bits in output.view(torch.int16).tolist())
        for name, output in (*outputs, ("collectives", collectives(book)))
    ]
