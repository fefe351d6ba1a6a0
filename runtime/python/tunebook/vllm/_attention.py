"""Attention: the heads' norms, rope and the cache write in one kernel, and then decode or prefill on ours.

A batch with many decodes beside its prefills stays on the engine's kernel, which shares the cache. The CPU's
backend keeps its cache in a layout of its own, so there we take all of attention or none.
"""

import inspect
import sys
import types
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from vllm.config import CUDAGraphMode
from vllm.model_executor.layers.attention import attention as vllm_attention
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding
from vllm.platforms import current_platform

from tunebook import engines
from tunebook.engines import Left
from tunebook.vllm._norm import is_plain_norm

_BACKENDS = ("FLASH_ATTN", "TRITON_ATTN", "CPU_ATTN")  # a row of their cache is a key and then its value
_MASKS = ("mm_prefix_range_tensor", "mm_prefix_query_range_tensor", "rswa_prefix_lens")
_USUAL_BLOCK_SIZE = 16
_LEAST_MEAN_PREFILL = 64  # new tokens a sequence; FlashAttention is better at many decodes

_blocks: dict[str, Any] = {}  # the module around each attention layer whose rope we took, by the layer's name


def _cache_type(layer: Any) -> Any:
    if layer.kv_cache_dtype in ("fp8", "fp8_e4m3"):
        return current_platform.fp8_dtype()
    if layer.kv_cache_torch_dtype != layer.dtype:
        raise Left(f"no operator for a cache of {layer.kv_cache_dtype}")
    return layer.dtype


def _caches(layer: Any, cache: Tensor) -> Sequence[Tensor]:
    return cache.view(layer.tunebook_cache_type).transpose(1, 2).chunk(2, -1)


def _cache_scales(layer: Any) -> Sequence[Tensor]:
    return (
        () if layer.tunebook_cache_type == layer.dtype else (layer._k_scale.view(1), layer._v_scale.view(1))
    )


def _attention(
    layer: Any, q: Tensor, cache: Tensor, table: Tensor, lengths: Tensor, out: Tensor, starts: Tensor | None
) -> engines.Call:
    return engines.attention(
        q,
        _caches(layer, cache),
        table,
        lengths,
        layer.impl.scale,
        window=layer.sliding_window or 0,
        sinks=getattr(layer.impl, "sinks", None),
        soft_cap=layer.impl.logits_soft_cap or None,
        cache_scales=_cache_scales(layer),
        out=out,
        starts=starts,
    )


def _attention_of(layer: Any, q: Tensor, cache: Tensor, metadata: Any, output: Tensor) -> engines.Call:
    tokens, lengths = metadata.num_actual_tokens, metadata.seq_lens
    is_decode = metadata.max_query_len == 1 and tokens == len(lengths)
    starts = None if is_decode else metadata.query_start_loc
    return _attention(layer, q[:tokens], cache, metadata.block_table, lengths, output[:tokens], starts)


def _split(layer: Any, qkv: Tensor) -> Sequence[Tensor]:
    heads = qkv.unflatten(1, (-1, layer.head_size))
    parts: Sequence[Tensor] = heads.split([layer.num_heads, layer.num_kv_heads, layer.num_kv_heads], 1)
    return parts


def _rope(block: Any, qkv: Tensor, positions: Tensor, cache: Tensor, slots: Tensor) -> engines.Call:
    layer, table, norms = block.attn, block.rotary_emb, _norms(block)
    weights = (norms[0].weight.data, norms[1].weight.data, norms[0].variance_epsilon) if norms else ()
    rotation = engines.Rotation(table.cos_sin_cache, not table.is_neox_style, *weights)
    return engines.rope(
        _split(layer, qkv), positions, rotation, _caches(layer, cache), slots, _cache_scales(layer)
    )


def _run(qkv: Tensor, positions: Tensor, out: Tensor, name: str) -> None:
    metadata, layer, cache, slots = vllm_attention.get_attention_context(name)
    slots = getattr(metadata, "slot_mapping", None) if slots is None else slots
    if slots is not None and cache.numel() > 0:  # not while vLLM measures its memory
        tokens = min(len(slots), len(qkv))  # the rest pads a graph
        _rope(_blocks[name], qkv[:tokens], positions[:tokens], cache, slots[:tokens]).run_anyway()
    q, k, v = _split(layer, qkv)
    vllm_attention.unified_attention_with_output(q, k, v, out.view(q.shape), name)


_attend = engines.register_op(
    "vllm_attention(Tensor(a!) qkv, Tensor positions, Tensor(b!) out, str name) -> ()", _run, lambda *_: None
)


def _forward(block: Any, positions: Tensor, hidden_states: Tensor) -> Any:
    qkv, layer = block.qkv_proj(hidden_states)[0], block.attn
    out = qkv.new_empty(qkv.shape[0], layer.num_heads * layer.head_size)
    _attend(qkv, positions, out, layer.layer_name)
    return block.o_proj(out)[0]


def _forward_positions_last(block: Any, hidden_states: Tensor, positions: Tensor) -> Any:
    return _forward(block, positions, hidden_states)


_FORWARDS: dict[tuple[str, ...], Any] = {
    ("positions", "hidden_states"): _forward,
    ("hidden_states", "positions"): _forward_positions_last,
}


def _norms(block: Any) -> tuple[Any, ...]:
    return (block.q_norm, block.k_norm) if getattr(block, "q_norm", None) is not None else ()


def _is_plain_block(block: Any) -> bool:
    layer, norms = block.attn, _norms(block)
    positions = torch.tensor([0, 77, 1 << 20], device="cpu")

    def plain(x: Tensor) -> Any:
        q, k, v = _split(layer, block.qkv_proj(x)[0])
        q, k = (norms[0](q), norms[1](k)) if norms else (q, k)
        return block.o_proj(layer(*block.rotary_emb(positions, q, k), v))[0]

    def like(random: Any, x: Tensor) -> Any:
        return random(x.numel() // len(positions)).view(x.shape)

    children: dict[nn.Module, Any] = {
        block.qkv_proj: lambda random, x: (
            random((layer.num_heads + 2 * layer.num_kv_heads) * layer.head_size),
            None,
        ),
        block.rotary_emb: lambda random, positions, q, k: (like(random, q), like(random, k)),
        layer: lambda random, q, k, v: like(random, q),
        block.o_proj: lambda random, x: (random(8), None),
    }
    return engines.computes_the_same(
        lambda x: block.forward(positions=positions, hidden_states=x),
        plain,
        8,
        children | dict.fromkeys(norms, like),
    )


def _samples(layer: Any, config: Any) -> tuple[Tensor, Tensor]:
    """One token's qkv, and a cache of one page."""
    if type(layer) is not vllm_attention.Attention or layer.attn_type != "decoder":
        raise Left(f"no operator for {type(layer).__name__}")
    if (backend := layer.attn_backend.get_name()) not in _BACKENDS:
        raise Left(f"{backend} keeps the cache in a layout of its own")
    if layer.head_size_v != layer.head_size or layer.kv_sharing_target_layer_name is not None:
        raise Left("no operator for a shared cache, or for values unlike the keys")
    if config.parallel_config.decode_context_parallel_size > 1 or getattr(
        layer, "calculate_kv_scales", False
    ):
        raise Left("no operator for a cache that is split over ranks, or that finds its own scales")
    layer.tunebook_cache_type = _cache_type(layer)
    page = (1, layer.num_kv_heads, config.cache_config.block_size, 2 * layer.head_size)
    qkv = layer._k_scale.new_empty(
        1, (layer.num_heads + 2 * layer.num_kv_heads) * layer.head_size, dtype=layer.dtype
    )
    return qkv, qkv.new_empty(page, dtype=layer.tunebook_cache_type)


def _take_rope(block: Any, config: Any) -> None:
    layer = block.attn
    qkv, cache = _samples(layer, config)
    table, norms = getattr(block, "rotary_emb", None), _norms(block)
    forward = _FORWARDS.get(tuple(inspect.signature(block.forward).parameters))
    if (
        not isinstance(table, RotaryEmbedding)
        or type(table).forward_native is not RotaryEmbedding.forward_native
    ):
        raise Left(f"no operator for {type(table).__name__}")
    if norms and not all(
        is_plain_norm(each)
        and each.weight.shape == (layer.head_size,)
        and each.variance_epsilon == norms[0].variance_epsilon
        for each in norms
    ):
        raise Left("no operator for the norms of its queries and keys")
    if forward is None or not _is_plain_block(block):
        raise Left(f"{type(block).__name__} does more than rotate and attend")
    if layer.query_quant is not None:
        raise Left("vLLM quantizes the queries")
    if current_platform.is_cpu() and "forward" not in vars(layer.impl):
        raise Left("CPU_ATTN keeps the cache in a layout of its own")
    table.cos_sin_cache = table.cos_sin_cache.to(qkv.dtype)  # as vLLM does at its first call
    index = qkv.new_zeros(1, dtype=torch.int64)
    _rope(block, qkv, index, cache, index).take_whole()
    _blocks[layer.layer_name] = block
    block.forward = types.MethodType(forward, block)
    splitting = config.compilation_config.splitting_ops or []
    if "vllm::unified_attention_with_output" in splitting and "tunebook::vllm_attention" not in splitting:
        splitting.append("tunebook::vllm_attention")


def _take_attention(layer: Any, config: Any, is_prefill: bool) -> bool:
    """Give whether it is ours at every count."""
    qkv, cache = _samples(layer, config)
    if layer.impl.alibi_slopes is not None or layer.query_quant is not None:
        raise Left("no operator for ALiBi or quantized queries")
    if layer.attn_backend.get_name() != "FLASH_ATTN" and not engines.is_forced():
        raise Left("only FLASH_ATTN was timed")
    q, table = _split(layer, qkv)[0], qkv.new_zeros(1, 1, dtype=torch.int32)
    sample = _attention(layer, q, cache, table, table[0], q, table.new_zeros(2) if is_prefill else None)
    if (block_size := config.cache_config.block_size) != _USUAL_BLOCK_SIZE and not sample.is_tuned():
        raise Left(f"not tuned with --block-size {block_size}")
    sample.take_where_faster()
    theirs, suits = layer.impl.forward, _is_prefill if is_prefill else _is_decode

    def forward(
        layer: Any, q: Tensor, k: Tensor, v: Tensor, cache: Tensor, metadata: Any, output: Tensor, **more: Any
    ) -> Any:
        if (
            metadata is not None
            and suits(metadata)
            and all(each is None for each in more.values())
            and _is_plain(metadata, config)
            and _attention_of(layer, q, cache, metadata, output).run() is not None
        ):
            return output
        return theirs(layer, q, k, v, cache, metadata, output=output, **more)

    if not current_platform.is_cpu():
        layer.impl.forward = forward
    elif is_prefill:
        if not _attention(layer, q, cache, table, table[0], q, None).is_tuned():
            raise Left("not tuned for decode")
        layer.impl.forward, layer.impl.do_kv_cache_update = _attend_on_cpu, _write_on_cpu
    return sample.always_runs()


def _drop_decode_schedule(config: Any) -> None:
    """Before each step the host schedules FlashAttention, which can do without that if it ever runs."""
    backend: Any = sys.modules.get("vllm.v1.attention.backends.flash_attn")
    if schedule := getattr(backend, "get_scheduler_metadata", None):
        backend.get_scheduler_metadata = lambda *sizes, **named: (
            None if named.get("max_seqlen_q") == 1 and _decodes_apart(config) else schedule(*sizes, **named)
        )


def _decodes_apart(config: Any) -> bool:
    """Whether no graph is replayed both on decodes and on prefills."""
    return bool(config.compilation_config.cudagraph_mode.mixed_mode() != CUDAGraphMode.FULL)


def _is_decode(metadata: Any) -> bool:
    return bool(metadata.max_query_len == 1 and len(metadata.seq_lens) == metadata.num_actual_tokens)


def _is_prefill(metadata: Any) -> bool:
    return bool(metadata.num_actual_tokens >= _LEAST_MEAN_PREFILL * len(metadata.seq_lens))


def _is_plain(metadata: Any, config: Any) -> bool:
    return bool(
        len(metadata.seq_lens) == len(metadata.block_table) == len(metadata.query_start_loc) - 1
        and getattr(metadata, "causal", True) is True
        and not getattr(metadata, "use_cascade", False)
        and all(getattr(metadata, mask, None) is None for mask in _MASKS)
        and _decodes_apart(config)
    )


def _attend_on_cpu(
    layer: Any, q: Tensor, k: Tensor, v: Tensor, cache: Tensor, metadata: Any, output: Tensor, **_: Any
) -> Tensor:
    if metadata is not None:
        _attention_of(layer, q, cache, metadata, output).run_anyway()
    return output


def _write_on_cpu(layer: Any, k: Tensor, v: Tensor, cache: Tensor, slots: Tensor) -> None:
    for half, rows in zip(_caches(layer, cache), (k, v), strict=True):
        half[slots // half.shape[1], slots % half.shape[1]] = rows[: len(slots)]


def take_attention(model: nn.Module, config: Any, summary: engines.Summary) -> set[nn.Module]:
    """Give the norms that rope took along."""
    fused: set[nn.Module] = set()
    always_ours: list[bool] = []
    for name, block in model.named_modules():
        for attribute, layer in block.named_children():
            if not isinstance(layer, vllm_attention.AttentionLayerBase):
                continue
            always_ours.append(False)
            with summary.taking("decode attention", f"{name}.{attribute}"):
                always_ours[-1] = _take_attention(layer, config, is_prefill=False)
            with summary.taking("prefill attention", f"{name}.{attribute}"):
                _take_attention(layer, config, is_prefill=True)
            if attribute == "attn":
                with summary.taking("rope", name):
                    _take_rope(block, config)
                    fused.update(_norms(block))
    if always_ours and all(always_ours):
        _drop_decode_schedule(config)
    return fused
