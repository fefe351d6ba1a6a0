"""vLLM's own kernels beside ours, for `tune --for vllm`.

A peer is a real layer with random weights, so it runs the kernel that vLLM chooses on this machine.
"""

import contextlib
import functools
import importlib
import json
import tempfile
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from vllm import _custom_ops as ops
from vllm import distributed
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers import fused_moe
from vllm.model_executor.layers.linear import ReplicatedLinear
from vllm.model_executor.layers.quantization import get_quantization_config
from vllm.platforms import current_platform
from vllm.v1.worker.workspace import init_workspace_manager

from tunebook import engines
from tunebook.engines import Pair, samples
from tunebook.vllm import _experts, _linear

_Shape = Mapping[str, Any]
_config = VllmConfig()


class _Model(types.SimpleNamespace):
    """The config of a model that asks for nothing special."""

    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)


@contextlib.contextmanager
def peers() -> Iterator[Mapping[str, Callable[[_Shape], Pair | None]]]:
    device = samples.device()
    with tempfile.TemporaryDirectory() as folder, set_current_vllm_config(_config):
        distributed.init_distributed_environment(1, 0, f"file://{folder}/group", 0, "gloo")
        distributed.initialize_model_parallel(1, 1)
        init_workspace_manager(device)
        with set_forward_context(None, _config):
            yield {
                "gemm": _gemm,
                "rmsnorm": _norm,
                "rope": _rope,
                "paged_attention": _attention,
                "paged_prefill": _attention,
                "moe": _moe,
            }


def _quantization(stored: str, shape: _Shape) -> tuple[tuple[str, Any], ...]:
    """The settings of a checkpoint with such weights."""
    if stored == "i4":
        grouped = {"bits": 4, "group_size": shape["group_size"] or -1, "desc_act": False}
        kind = (
            {"quant_method": "awq", "zero_point": True}
            if shape["zero_points"]
            else {"quant_method": "gptq", "sym": True, "modules_in_block_to_quantize": ("peer",)}
        )
        return tuple((grouped | kind).items())
    if stored.startswith("e4m3"):
        scheme = "static" if shape["scale"] == "tensor" and "m" in shape else "dynamic"
        blocks = (128, 128) if shape["scale"] == "block" else None
        return ("quant_method", "fp8"), ("activation_scheme", scheme), ("weight_block_size", blocks)
    return (("quant_method", "gpt_oss_mxfp4"),) if stored == "mxfp4" else ()


def _layer(
    make: Callable[..., nn.Module], dtype: torch.dtype, quantization: tuple[tuple[str, Any], ...]
) -> Any:
    settings = json.loads(json.dumps(dict(quantization)))  # vLLM compares with lists, as in a config
    config = get_quantization_config(settings["quant_method"]).from_config(settings) if settings else None
    _config.model_config = _Model(dtype=dtype, is_moe=True, quantization=settings.get("quant_method"))
    _config.compilation_config.static_forward_context.clear()
    default = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with samples.device():
            layer = make(params_dtype=dtype, quant_config=config, prefix="model.layers.0.peer")
    finally:
        torch.set_default_dtype(default)
    if settings and max(layer.parameters(), key=Tensor.numel).dtype == dtype:
        raise RuntimeError(f"vLLM does not quantize a layer for {settings}")
    for name, parameter in layer.named_parameters():
        samples.fill(parameter.data, is_scale="scale" in name)
    return layer


def _with_weights(layer: nn.Module, function: Callable[..., object], inputs: int) -> Callable[..., object]:
    """Make a layer's weights further arguments, so that timing rotates them past the cache."""

    def call(*arguments: Tensor) -> object:
        for parameter, copy in zip(_weights(layer), arguments[inputs:], strict=False):
            parameter.data = copy
        return function(*arguments[:inputs])

    return call


def _weights(layer: nn.Module) -> list[Tensor]:
    return [each for each in layer.parameters() if each.dim() > 1]


@functools.lru_cache(maxsize=8)
def _linears(
    n: int, k: int, bias: bool, dtype: torch.dtype, quantization: tuple[tuple[str, Any], ...]
) -> Any:
    layer = _layer(functools.partial(ReplicatedLinear, k, n, bias, disable_tp=True), dtype, quantization)
    layer.quant_method.process_weights_after_loading(layer)
    _linear.use_kernels(getattr(layer.quant_method, "fp8_linear", None))
    return layer


def _gemm(shape: _Shape) -> Pair | None:
    if shape["activation"] not in ("none", "gated_silu") or shape["a_dtype"] in ("i8", "f32"):
        return None
    x, projection = samples.projection(shape)
    layer = _linears(shape["n"], shape["k"], shape["bias"], x.dtype, _quantization(shape["b_dtype"], shape))
    finish = _linear.gate if shape["activation"] == "gated_silu" else lambda y: y
    theirs = _with_weights(layer, lambda x: finish(layer(x)[0]), 1)
    return Pair(
        lambda x, weight, *_: engines.project(
            projection._replace(weight=weight).calls(x, shape["activation"], shape["constant_b"]), anyway=True
        ),
        lambda x, _, *weights: theirs(x, *weights),
        [x, projection.weight, *(each.data for each in _weights(layer))],
    )


def _norm(shape: _Shape) -> Pair | None:
    if shape["out_dtype"] != shape["dtype"]:  # it runs wherever its linear layer is ours
        return None

    def theirs(x: Tensor, weight: Tensor, residual: Tensor | None = None) -> None:
        if residual is None:
            ops.rms_norm(torch.empty_like(x), x, weight, samples.EPS)
        else:
            ops.fused_add_rms_norm(x, residual, weight, samples.EPS)

    return samples.norm(shape, theirs)


def _rope(shape: _Shape) -> Pair | None:
    if not shape["cache"] or shape["cache_dtype"] != shape["dtype"]:
        return None
    tokens, heads, kv_heads, width = (shape[name] for name in ("tokens", "heads", "kv_heads", "head_dim"))
    dtype, page_size = samples.TYPES[shape["dtype"]], shape["page_size"]
    table = samples.random(
        shape["table_rows"], shape["rotary_dim"] or width, dtype=samples.TYPES[shape["table_dtype"]]
    )
    gain = samples.random(width, dtype=dtype)
    rotation = engines.Rotation(
        table, shape["interleaved"], *((gain, gain, samples.EPS) if shape["norm"] else ())
    )
    slots = torch.arange(tokens, device=table.device)
    positions, one = slots % len(table), torch.ones(1, device=table.device)

    def split(qkv: Tensor) -> Any:
        return qkv.split([heads, kv_heads, kv_heads], 1)

    def theirs(qkv: Tensor, cache: Tensor) -> None:
        q, k, v = split(qkv)
        if shape["norm"]:
            ops.fused_qk_norm_rope(
                qkv.flatten(1),
                heads,
                kv_heads,
                kv_heads,
                width,
                samples.EPS,
                gain,
                gain,
                table,
                not shape["interleaved"],
                positions,
            )
        else:
            ops.rotary_embedding(positions, q, k, width, table, not shape["interleaved"])
        ops.reshape_and_cache_flash(k, v, *cache.chunk(2, -1), slots, "auto", one, one)

    return Pair(
        lambda qkv, cache: engines.rope(
            split(qkv), positions, rotation, cache.chunk(2, -1), slots
        ).run_anyway(),
        theirs,
        [
            samples.random(tokens, heads + 2 * kv_heads, width, dtype=dtype),
            samples.random(-(-tokens // page_size), page_size, kv_heads, 2 * width, dtype=dtype),
        ],
    )


def _attention(shape: _Shape) -> Pair | None:
    """FlashAttention, as vLLM runs it: decode in a graph, and prefill outside one."""
    if (
        not current_platform.is_cuda()
        or shape.get("query_tokens", 1) > 1
        or shape["cache_dtype"] != shape["dtype"]
    ):
        return None
    flash = importlib.import_module("vllm.v1.attention.backends.fa_utils")
    is_prefill, version = "tokens" in shape, flash.get_flash_attn_version()
    q, cache, table, batches, extras = samples.prefill(shape) if is_prefill else samples.decode(shape)
    starts = extras.get("starts", torch.arange(len(q) + 1, dtype=torch.int32, device=q.device))
    window = (shape["window"] - 1, 0) if shape["window"] else (-1, -1)
    in_graph = version == 3 and not is_prefill
    common = {
        "max_seqlen_q": int(starts.diff().max()),
        "max_seqlen_k": int(batches[0].max()) if is_prefill else table.shape[1] * shape["page_size"],
        "cu_seqlens_q": starts,
        "causal": True,
        "num_splits": _config.attention_config.flash_attn_max_num_splits_for_cuda_graph if in_graph else 0,
    }

    def schedule(lengths: Tensor) -> Any:
        if version != 3:
            return None
        sizes = {
            "num_heads_q": shape["heads"],
            "num_heads_kv": shape["kv_heads"],
            "headdim": shape["head_dim"],
        }
        return flash.get_scheduler_metadata(
            len(lengths),
            cache_seqlens=lengths,
            qkv_dtype=q.dtype,
            page_size=shape["page_size"],
            window_size=window,
            **sizes,
            **common,
        )

    return Pair(
        lambda q, cache, lengths, _: engines.attention(
            q, cache.chunk(2, -1), table, lengths, 0.1, **extras
        ).run_anyway(),
        lambda q, cache, lengths, scheduled: flash.flash_attn_varlen_func(
            q,
            *cache.chunk(2, -1),
            seqused_k=lengths,
            block_table=table,
            softmax_scale=0.1,
            window_size=list(window),
            softcap=extras["soft_cap"] or 0.0,
            s_aux=extras["sinks"],
            scheduler_metadata=scheduled,
            fa_version=version,
            **common,
        ),
        [q, cache],
        batches=[(lengths, schedule(lengths)) for lengths in batches],
    )


@functools.lru_cache(maxsize=1)
def _mixtures(*settings: tuple[str, Any]) -> tuple[_experts.Experts, Any]:
    shape = dict(settings)
    function = next(theirs for theirs, ours in _experts.FUNCTIONS.items() if ours == shape["function"])
    routing: dict[str, Any] = {"renormalize": shape["renormalize"]}
    if shape["routing"] == "sigmoid":
        routing |= {
            "use_grouped_topk": True,
            "num_expert_group": shape["groups"],
            "topk_group": shape["top_groups"],
        }
        routing |= {
            "scoring_func": "sigmoid",
            "e_score_correction_bias": torch.zeros(shape["experts"], device=samples.device()),
        }
    elif shape["routing"] == "given":
        routing["scoring_func"] = "sigmoid"  # a router that is none of ours
    make = functools.partial(
        getattr(fused_moe, "FusedMoEFactory", None) or fused_moe.FusedMoE,
        *(shape[name] for name in ("experts", "top_k", "hidden", "inner")),
        activation=function,
        has_bias=shape["biases"],
        apply_router_weight_on_input=shape["weights_on_input"],
        **routing,
    )
    ours, theirs = (
        _layer(make, samples.TYPES[shape["dtype"]], _quantization(shape["w_dtype"], shape)) for _ in range(2)
    )
    theirs.routed_experts.quant_method.process_weights_after_loading(theirs.routed_experts)
    experts = _experts.Experts(ours)
    experts.repack()
    return experts, theirs


def _moe(shape: _Shape) -> Pair | None:
    if shape["shared_experts"] or shape["mapped"]:
        return None
    ours, theirs = _mixtures(*((name, value) for name, value in shape.items() if name != "tokens"))
    x = samples.random(
        shape["tokens"], theirs.routed_experts.hidden_size, dtype=samples.TYPES[shape["dtype"]]
    )
    # Each call has other experts, as each layer has other weights.
    dtype = samples.TYPES[shape["logits_dtype"]]
    draws = [samples.random(len(x), shape["experts"], dtype=dtype) for _ in range(8)]
    return Pair(
        lambda x: [ours.forward(x, logits) for logits in draws],
        lambda x: [theirs._forward_impl(x, logits, None) for logits in draws],
        [x],
        rotates=False,
    )
