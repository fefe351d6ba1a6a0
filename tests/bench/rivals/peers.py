"""The fastest kernels in use, from vLLM 0.26 and FlashInfer 0.6.

A peer takes a case's tensors, and does what an engine would do beforehand: planning, repacking and compiling.
It gives the function to time, which takes the same tensors. One that has weights in a layout of its own gives
those too, and gets them after the others.
"""

import importlib

import torch

LATENT = 512


def vllm(module):
    return importlib.import_module(f"vllm.{module}")


def starts_of(counts):
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int()


def scratch():
    return torch.zeros(1 << 28, dtype=torch.uint8)


# ---- Attention


def packed_fa3(starts):
    def peer(*_):
        longest = int(starts.diff().max())
        lengths = {
            "cu_seqlens_q": starts,
            "cu_seqlens_k": starts,
            "max_seqlen_q": longest,
            "max_seqlen_k": longest,
        }
        attend = vllm("vllm_flash_attn").flash_attn_varlen_func
        return lambda q, k, v: attend(q, k, v, causal=True, num_splits=1, fa_version=3, **lengths)

    return peer


def scheduled_fa3(batch, q, k, v):
    """The keywords of a call over a paged cache. A batch of decodes is split as in vLLM's graphs."""
    most_new = int(batch.new.max())
    common = {
        "cu_seqlens_q": starts_of(batch.new),
        "max_seqlen_q": most_new,
        "max_seqlen_k": batch.context if most_new == 1 else int(batch.lengths.max()),
        "num_splits": 32 if most_new == 1 else 0,
        "causal": True,
    }
    schedule = vllm("vllm_flash_attn").get_scheduler_metadata(
        batch_size=len(batch.new),
        num_heads_q=q.shape[1],
        num_heads_kv=k.shape[2],
        headdim=k.shape[3],
        headdim_v=v.shape[3],
        cache_seqlens=batch.lengths,
        qkv_dtype=q.dtype,
        page_size=batch.page_size,
        **common,
    )
    return common | {"seqused_k": batch.lengths, "block_table": batch.table, "scheduler_metadata": schedule}


def paged_fa3(batch):
    def peer(*qkv):
        keywords, attend = scheduled_fa3(batch, *qkv), vllm("vllm_flash_attn").flash_attn_varlen_func
        return lambda q, k, v: attend(q, k, v, fa_version=3, **keywords)

    return peer


def listed_pages(batch):
    """FlashInfer lists only the pages in use."""
    return starts_of(batch.used.sum(1)), batch.table[batch.used]


def paged_flashinfer(batch):
    def peer(q, k, _):
        decode = importlib.import_module("flashinfer").BatchDecodeWithPagedKVCacheWrapper(
            scratch(), "NHD", use_tensor_cores=True, backend="fa2"
        )
        in_last_page = (batch.lengths - 1) % batch.page_size + 1
        sizes = q.shape[1], k.shape[2], q.shape[2], batch.page_size
        decode.plan(*listed_pages(batch), in_last_page, *sizes, q_data_type=q.dtype, kv_data_type=k.dtype)
        return lambda q, *caches: decode.run(q, caches)

    return peer


def paged_xqa(batch):
    def peer(q, *_):
        attend = importlib.import_module("flashinfer.decode").xqa_batch_decode_with_kv_cache
        rest, scale = (scratch(), batch.table, batch.lengths, batch.context), q.shape[2] ** -0.5
        return lambda q, *caches: attend(q, caches, *rest, bmm1_scale=scale)

    return peer


def latent_flashmla(batch, scale):
    def peer(*_):
        vllm("_flashmla_C")
        library = vllm("third_party.flashmla.flash_mla_interface")
        rest = batch.table, batch.lengths, LATENT, library.get_mla_metadata()[0]
        return lambda q, cache: library.flash_mla_with_kvcache(
            q[:, None], cache[:, :, None], *rest, softmax_scale=scale, causal=True
        )[0][:, 0]

    return peer


def latent_fa3(batch, scale):
    def parts(q, cache):
        return q[..., LATENT:], cache[:, :, None, LATENT:], cache[:, :, None, :LATENT]

    def peer(*tensors):
        keywords = scheduled_fa3(batch, *parts(*tensors)) | {"softmax_scale": scale, "fa_version": 3}
        attend = vllm("vllm_flash_attn").flash_attn_varlen_func
        return lambda q, cache: attend(*parts(q, cache), q_v=q[..., :LATENT], **keywords)

    return peer


def latent_flashinfer(batch, scale):
    def peer(q, _):
        decode = importlib.import_module("flashinfer.mla").BatchMLAPagedAttentionWrapper(
            scratch(), backend="fa3"
        )
        sizes = q.shape[1], LATENT, q.shape[2] - LATENT, batch.page_size
        decode.plan(
            starts_of(batch.new), *listed_pages(batch), batch.lengths, *sizes, False, scale, q.dtype, q.dtype
        )
        return lambda q, cache: decode.run(*q.tensor_split([LATENT], -1), *cache.tensor_split([LATENT], -1))

    return peer


def backward_cudnn(d_o, q, k, v):
    def by_head(*tensors):
        return [each.transpose(0, 1)[None] for each in tensors]

    aten = torch.ops.aten
    saved = aten._scaled_dot_product_cudnn_attention(*by_head(q, k, v), None, True, 0.0, True)
    rest = *saved[:2], *saved[6:8], None, *saved[2:6], 0.0, True
    gradients = aten._scaled_dot_product_cudnn_attention_backward
    return lambda *tensors: gradients(*by_head(*tensors), *rest)[0][0].transpose(0, 1)


# ---- Products


def scaled_pytorch(scale):
    return lambda *_: lambda a, b: torch._scaled_mm(a, b.T, scale, scale, out_dtype=torch.bfloat16)


def blocks_cutlass(a_scale, b_scale):
    def peer(*_):
        scales, multiply = (a_scale.T.contiguous().T, b_scale.T), vllm("_custom_ops").cutlass_scaled_mm
        return lambda a, b: multiply(a, b.T, *scales, torch.bfloat16)

    return peer


def blocks_deepgemm(a_scale, b_scale):
    def peer(a, b):
        library = vllm("third_party.deep_gemm")
        library.set_pdl(True)
        aligned, out = (
            library.get_mn_major_tma_aligned_tensor(a_scale),
            torch.empty(len(a), len(b)).bfloat16(),
        )

        def multiply(a, b):
            library.fp8_gemm_nt((a, aligned), (b, b_scale), out, disable_ue8m0_cast=True)
            return out

        return multiply

    return peer


def int4_marlin(qweight):
    def peer(x, _, scales):
        utilities = vllm("model_executor.layers.quantization.utils.marlin_utils")
        k, n, unused = x.shape[1], scales.shape[1], torch.empty(0, dtype=torch.int32)
        weight = vllm("_custom_ops").gptq_marlin_repack(qweight, unused, k, n, 4)
        rest = *[unused] * 3, utilities.marlin_make_workspace_new(x.device), gptq_type(), n, k, True
        return (
            lambda x, _values, _scales, *own: utilities.apply_gptq_marlin_linear(x, *own, *rest),
            weight,
            utilities.marlin_permute_scales(scales, k, n, k // len(scales)),
        )

    return peer


def int4_machete(qweight):
    def peer(x, _, scales):
        ops, group_size = vllm("_custom_ops"), x.shape[1] // len(scales)
        by_column = qweight.T.contiguous().T
        weight = ops.machete_prepack_B(
            by_column, a_type=x.dtype, b_type=gptq_type(), group_scales_type=x.dtype
        )
        return lambda x, _, scales, own: ops.machete_mm(
            a=x, b_q=own, b_type=gptq_type(), b_group_scales=scales, b_group_size=group_size
        ), weight

    return peer


def gptq_type():
    return vllm("scalar_type").scalar_types.uint4b8


def experts_vllm(top_k, scales, choices):
    """It reads tuned configs from $VLLM_TUNED_CONFIG_FOLDER, and warns where it has none."""

    def peer(*_):
        folder = "model_executor.layers.fused_moe"
        run, route = (
            vllm(f"{folder}.fused_moe").fused_experts,
            vllm(f"{folder}.router.fused_topk_router").fused_topk,
        )
        blocks = scales and vllm(f"{folder}.config").fp8_w8a8_moe_quant_config(
            *scales, block_shape=[128, 128]
        )

        def layer(x, logits, gate_up, down):
            weights, ids = choices[::-1] if choices else route(x, logits, top_k, True)[:2]
            return run(x, gate_up, down, weights, ids, quant_config=blocks)

        return layer

    return peer
