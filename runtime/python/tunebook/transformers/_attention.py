"""Attention, through Transformers' interface. Decode is ours; prefill stays on PyTorch's kernels.

Every cache is read in place as pages of one slot. The page table lists the keys that a query may see, so
padding, windows and any other mask need nothing more.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from tunebook import engines
from tunebook.transformers._common import is_inference, review

NAME = "tunebook_sdpa"


def _run(q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, scale: float) -> Tensor:
    """From q [batch, heads, width] to caches [sequences, kv_heads, slots, width]."""
    sequences, kv_heads, slots, width = k.shape
    pages = (sequences - 1) * kv_heads * slots + slots
    k, v = (each.contiguous() if sequences > 1 or each.stride(3) != 1 else each for each in (k, v))
    caches = [
        each.as_strided((pages, 1, kv_heads, width), (each.stride(2), width, each.stride(1), 1))
        for each in (k, v)
    ]
    result: Tensor | None = engines.attention(q.contiguous(), caches, table, lengths, scale).run()
    if result is not None:
        return result
    seen = torch.arange(table.shape[1], device=q.device) < lengths[:, None]
    keys, values = (each[table * seen, 0].transpose(1, 2) for each in caches)
    grouped = q.unflatten(1, (kv_heads, -1))
    attention = nn.functional.scaled_dot_product_attention(
        grouped, keys, values, seen[:, None, None], scale=scale
    )
    return attention.flatten(1, 2).contiguous()


_decode = engines.register_op(
    "listed_attention(Tensor q, Tensor k, Tensor v, Tensor table, Tensor lengths, float scale) -> Tensor",
    _run,
    lambda q, *_: q.new_empty(q.shape),
)


def _sample(q: Tensor, kv_heads: int) -> engines.Call:
    cache, table = q.new_empty(1, 1, kv_heads, q.shape[2]), q.new_empty(1, 1, dtype=torch.int32)
    return engines.attention(q, (cache, cache), table, table[0], 1.0)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _would_run(
    device: torch.device, dtype: torch.dtype, batch: int, heads: int, kv_heads: int, width: int
) -> bool:
    q = torch.empty(batch, heads, width, dtype=dtype, device=device)
    return engines.is_recording() or _sample(q, kv_heads).would_run()


def _is_ours(q: Tensor, k: Tensor, v: Tensor, dropout: float) -> bool:
    """Of q [batch, heads, width]. A compiled graph is made for one batch size."""
    if dropout or k.shape != v.shape or k.dtype != q.dtype or not is_inference(q, (k, v)):
        return False
    return bool(_would_run(q.device, q.dtype, int(q.shape[0]), q.shape[1], k.shape[1], q.shape[2]))


def _list_keys(mask: Tensor | None, k: Tensor) -> tuple[Tensor, Tensor]:
    batch, kv_heads, slots, _ = k.shape
    own = torch.arange(slots, dtype=torch.int32, device=k.device)
    pages = own + torch.arange(batch, dtype=torch.int32, device=k.device)[:, None] * (kv_heads * slots)
    if mask is None:
        return pages, pages.new_full((batch,), slots)
    seen = mask[:, 0, 0].expand(batch, slots)
    places = seen.cumsum(1)
    table = pages.new_zeros(batch, slots + 1).scatter_(1, places * seen, pages)  # the unseen land in column 0
    return table[:, 1:].contiguous(), places[:, -1].int()


def _listed(mask: Any, k: Tensor, layer: int) -> tuple[Tensor, Tensor]:
    """A step's layers share their mask, which keeps their table. A later step may refill the mask."""
    if mask is None:
        return _list_keys(mask, k)
    last, shape, listed = getattr(mask, "tunebook_keys", (layer, None, None))
    if listed is None or layer <= last or shape != k.shape:
        listed = _list_keys(mask, k)
    mask.tunebook_keys = (layer, k.shape, listed)
    return listed


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None,
    dropout: float = 0.0, scaling: float | None = None, **more: Any,
) -> Any:  # fmt: skip
    mask = attention_mask
    is_plain = more.get("position_bias") is None and (
        mask is None or (mask.dtype == torch.bool and mask.shape[1] == 1)
    )
    if query.shape[2] == 1 and is_plain and _is_ours(query[:, :, 0], key, value, dropout):
        table, lengths = _listed(mask, key, getattr(module, "layer_idx", None) or 0)
        decode = _decode if torch.compiler.is_compiling() else _run
        return decode(query[:, :, 0], key, value, table, lengths, scaling or query.shape[3] ** -0.5)[
            :, None
        ], None
    return sdpa_attention_forward(module, query, key, value, mask, dropout, scaling, **more)


def _attend_packed(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: None, dropout: float = 0.0,
    scaling: float | None = None, *, cache: Any, cu_seq_lens_q: Tensor, cu_seq_lens_k: Any, max_seqlen_k: Any,
    read_index: list[Tensor], write_index: list[Tensor], **_: Any,
) -> Any:  # fmt: skip
    """Continuous batching: the tokens of all sequences are one row, and the keys that they see another."""
    window = cache.sliding_windows[module.layer_idx]  # 1 stands for none
    if isinstance(cu_seq_lens_k, dict):
        kind = "full_attention" if window == 1 else "sliding_attention"
        cu_seq_lens_k, max_seqlen_k = cu_seq_lens_k[kind], max_seqlen_k[kind]
    tokens = torch.arange(query.shape[2], dtype=torch.int32, device=query.device)
    sequence = torch.searchsorted(cu_seq_lens_q[1:-1].contiguous(), tokens, right=True)
    first, last = cu_seq_lens_k[sequence], cu_seq_lens_k[sequence + 1]
    end = torch.minimum(last - cu_seq_lens_q[sequence + 1] + tokens + 1, last)
    first = first if window == 1 else torch.maximum(first, end - window)

    q, (group, place) = query[0].transpose(0, 1), cache.layer_index_to_group_indices[module.layer_idx]
    is_decode = len(tokens) < len(cu_seq_lens_q) and _is_ours(q, key, value, dropout)
    in_place = is_decode and window == 1 and read_index[group].numel() > 0
    gathered = [each[:0] for each in read_index] if in_place else read_index
    k, v = cache.update(key, value, module.layer_idx, read_index=gathered, write_index=write_index)
    if in_place:
        k, v = cache.key_cache[place], cache.value_cache[place]
    k, v = k.transpose(0, 1)[None], v.transpose(0, 1)[None]
    if not is_decode:
        keys = torch.arange(k.shape[2], device=q.device)
        mask = (keys >= torch.minimum(first, end - 1)[:, None]) & (keys < end.clamp(min=1)[:, None])
        return sdpa_attention_forward(module, query, k, v, mask[None, None], dropout, scaling)
    table = first[:, None] + torch.arange(max_seqlen_k, dtype=torch.int32, device=q.device)
    if in_place:
        table = read_index[group][table.clamp(max=len(read_index[group]) - 1)].int()
    return _decode(q, k, v, table, end - first, scaling or q.shape[2] ** -0.5)[None], None


AttentionInterface.register(NAME, _attend)
AttentionInterface.register(f"paged|{NAME}", _attend_packed)
AttentionMaskInterface.register(NAME, sdpa_mask)


def take_attention(model: Any, summary: engines.Summary) -> None:
    """One setting serves all of a model's layers."""
    for name, layer in model.named_modules():
        if not hasattr(layer, "is_causal") or not hasattr(layer, "head_dim"):
            continue
        with summary.taking("decode attention", name):
            config, weight = layer.config, next(layer.parameters())
            if config._attn_implementation not in ("sdpa", NAME) or not layer.is_causal:
                raise engines.Left(f"it is not causal, or runs {config._attn_implementation} and not sdpa")
            heads = config.num_attention_heads
            q = weight.data.new_empty(1, heads, layer.head_dim)
            review(_sample(q, heads // getattr(layer, "num_key_value_groups", 1)))
            model.set_attn_implementation(NAME)
            if config._attn_implementation != NAME:
                raise engines.Left("the model does not use Transformers' interface for attention")
