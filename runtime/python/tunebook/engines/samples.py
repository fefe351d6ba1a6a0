"""Random tensors for a tuned shape, from which an engine's peers make their pairs."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from tunebook.engines import _layers
from tunebook.engines._race import Pair

_Shape = Mapping[str, Any]

EPS = 1e-5
TYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f32": torch.float32,
    "e4m3fn": torch.float8_e4m3fn,
    "e4m3fnuz": torch.float8_e4m3fnuz,
    "i4": torch.uint8,
}


def device() -> torch.device:
    return (
        torch.device("cuda", torch.cuda.current_device())
        if torch.cuda.is_available()
        else torch.device("cpu")
    )


def fill(tensor: Tensor, is_scale: bool = False) -> Tensor:
    """Zeros would draw less power, and so run faster, than real data."""
    if is_scale:
        return tensor.fill_(0.01 if tensor.is_floating_point() else 120)
    if not tensor.is_floating_point():
        tensor.view(-1).view(torch.uint8).random_()
        return tensor
    if tensor.element_size() > 1:
        return tensor.uniform_(-1, 1)
    return tensor.copy_(torch.empty_like(tensor, dtype=torch.bfloat16).uniform_(-1, 1))


def random(*sizes: int, dtype: torch.dtype) -> Tensor:
    return fill(torch.empty(sizes, dtype=dtype, device=device()))


_weight = functools.lru_cache(maxsize=8)(random)


def projection(shape: _Shape) -> tuple[Tensor, _layers.Projection]:
    """Give the 16-bit input and the layer of a gemm."""
    m, n, k, dtype = shape["m"], shape["n"], shape["k"], TYPES[shape["out_dtype"]]
    weight = _weight(n, k // (2 if shape["b_dtype"] == "i4" else 1), dtype=TYPES[shape["b_dtype"]])
    groups = (k // (shape["group_size"] or k), n)
    sizes = {"tensor": (1,), "token_channel": (n,), "block": (-(-n // 128), -(-k // 128)), "group": groups}
    kind = shape["scale"]
    scales = (
        None
        if kind == "none"
        else random(*sizes[kind], dtype=dtype if kind == "group" else torch.float32).abs()
    )
    return random(m, k, dtype=dtype), _layers.Projection(
        weight,
        random(n, dtype=dtype) if shape["bias"] else None,
        scales,
        weight.new_zeros(groups, dtype=torch.int8) if shape["zero_points"] else None,
        scales if kind == "tensor" else None,
    )


def norm(shape: _Shape, theirs: Callable[..., object]) -> Pair:
    """`theirs` takes x, the weight and perhaps the residual."""
    x, residual = (random(shape["tokens"], shape["width"], dtype=TYPES[shape["dtype"]]) for _ in range(2))
    return Pair(
        lambda x, weight, residual=None: _layers.norm(x, weight, EPS, residual).run_anyway(),
        theirs,
        [x, x[0].clone(), *([residual] if shape["residual"] else [])],
    )


def longest(shape: _Shape) -> int:
    """The most tokens that a sequence has while decode attention is tuned, in whole pages."""
    size = shape["page_size"]
    owned = max(-(-1024 // size), shape["pages"] // shape["batch"])
    return int(min(shape["context"], owned * size) if shape["pages"] else shape["context"])


def decode_lengths(shape: _Shape) -> list[Tensor]:
    """Give a long batch, and in a table wider than its cache a ragged and a short one too, as tuning does."""
    most, batch = longest(shape), shape["batch"]
    batches = [torch.linspace(most // 2, most, batch)]
    if most < shape["context"]:
        draws = (torch.arange(batch) + 0.5) / batch
        batches = [most * (1 - draws / 4), 1 + most * draws**2, most // 8 * (1 - draws / 4)]
    return [lengths.int().to(device()) for lengths in batches]


_Paged = tuple[Tensor, Tensor, Tensor, list[Tensor], dict[str, Any]]


def _paged(shape: _Shape, tokens: int, most: int, batches: list[Tensor], **more: Any) -> _Paged:
    batch, page_size, dtype = len(batches[0]), shape["page_size"], TYPES[shape["dtype"]]
    owned = -(-most // page_size)
    q = random(tokens, shape["heads"], shape["head_dim"], dtype=dtype)
    cache = random(batch * owned, page_size, shape["kv_heads"], 2 * shape["head_dim"], dtype=dtype)
    table = torch.zeros(batch, max(shape["context"] // page_size, owned), dtype=torch.int32, device=q.device)
    table[:, :owned] = torch.randperm(batch * owned, device=q.device).view(batch, owned)
    sinks = random(shape["heads"], dtype=dtype) if shape["sinks"] else None
    keywords = {"window": shape["window"], "sinks": sinks, "soft_cap": 30.0 if shape["capped"] else None}
    return q, cache, table, batches, keywords | more


def decode(shape: _Shape) -> _Paged:
    """Give q, a cache of keys beside values, its table, batches of lengths, and `attention`'s keywords."""
    return _paged(shape, shape["batch"], longest(shape), decode_lengths(shape))


def prefill(shape: _Shape) -> _Paged:
    """Give the same for a prompt's chunk beside a decode for each 128 tokens, after long and short pasts."""
    tokens, decodes = shape["tokens"], min(shape["tokens"] // 128, shape["batch"] - 1)
    starts = torch.tensor([*range(decodes + 1), tokens], dtype=torch.int32, device=device())
    batches = [starts.diff() + past for past in (2048, 128)]
    return _paged(shape, tokens, tokens + 2048, batches, starts=starts)
