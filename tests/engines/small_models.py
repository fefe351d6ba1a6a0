"""Small checkpoints in every format, each with a float32 model of the weights that it stands for."""

import json
import re

import torch
import transformers
from safetensors.torch import save_file

SIZES = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 500}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "max_position_embeddings": 256}
SIZES |= {"tie_word_embeddings": False, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
FAMILIES = {
    "llama": {},
    "qwen2": {},  # whose qkv has a bias
    "qwen3_moe": {
        "mlp_only_layers": [0],
        "moe_intermediate_size": 256,
        "num_experts": 4,
        "num_experts_per_tok": 4,
    },
    "gpt_oss": {
        "num_local_experts": 4,
        "num_experts_per_tok": 4,
        "sliding_window": 16,
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 2.0,
            "original_max_position_embeddings": 128,
            "beta_fast": 32.0,
            "beta_slow": 1.0,
            "rope_theta": 1e4,
        },
    },
}  # every token takes every expert, so that rounding cannot change the choice
GROUP = 128
FORMATS = {
    "gptq": {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": True, "desc_act": False},
    "awq": {"quant_method": "awq", "bits": 4, "group_size": GROUP, "zero_point": True, "version": "gemm"},
    "fp8": {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [GROUP, GROUP],
        "modules_to_not_convert": ["model.layers.1.mlp.gate"],
    },
    "mxfp4": {
        "quant_method": "mxfp4",
        "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"],
    },
}


def build(family, **settings):
    """Gives a model whose blocks weigh as much as its embedding, so that a fault in any of them shows."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES.get(family, {}) | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for name, parameter in model.requires_grad_(False).named_parameters():
        deviation = (
            1 if "embed" in name or "sinks" in name else 0.2 if "norm" in name or "bias" in name else 1 / 16
        )
        parameter.copy_((torch.randn_like(parameter) * deviation + ("norm" in name)).bfloat16())
    return model


def words(nibbles, order=range(8)):
    shifted = nibbles.int().unflatten(-1, (-1, 8))[..., list(order)] << torch.arange(0, 32, 4)
    return shifted.sum(-1).to(torch.int32).contiguous()


def int4(weight, is_awq):
    n, k = weight.shape
    scales = ((1 + torch.rand(n, k // GROUP, 1)) / 64).bfloat16()
    zeros = torch.randint(6, 10, scales.shape) if is_awq else torch.full(scales.shape, 8)
    groups = weight.view(n, -1, GROUP)
    values = (groups / scales + zeros).round().clamp(0, 15)
    groups.copy_((values - zeros) * scales)
    values, zeros, stored = values.view(n, k), zeros[..., 0].T, {"scales": scales[..., 0].T}
    if is_awq:
        order = (0, 2, 4, 6, 1, 3, 5, 7)
        return stored | {"qweight": words(values.T, order), "qzeros": words(zeros, order)}
    return stored | {
        "qweight": words(values).T,
        "qzeros": words(zeros - 1),
        "g_idx": torch.arange(k).int() // GROUP,
    }


def fp8(weight):
    scales = (1 + torch.rand(len(weight) // GROUP, weight.shape[1] // GROUP)) / 1024
    spread = torch.kron(scales, torch.ones(GROUP, GROUP))
    values = (weight / spread).to(torch.float8_e4m3fn)
    weight.copy_(values.float() * spread)
    return {"weight": values, "weight_scale_inv": scales}


def mxfp4(weight):
    """Of gpt-oss's experts, [experts, k, n]."""
    experts, k, n = weight.shape
    codes, exponents = (
        torch.randint(16, (experts, n, k // 32, 32)),
        torch.randint(120, 123, (experts, n, k // 32)),
    )
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    weight.copy_((torch.cat((sizes, -sizes))[codes] * 2.0 ** (exponents[..., None] - 127)).flatten(-2).mT)
    return {"blocks": (codes[..., 0::2] | codes[..., 1::2] << 4).byte(), "scales": exponents.byte()}


def write(folder, family, storage):
    """`storage` is bf16, f16 or one of FORMATS."""
    model, dtype = build(family), torch.float16 if storage == "f16" else torch.bfloat16
    tensors = {}
    for name, weight in model.state_dict().items():
        if family == "qwen3_moe" and ".experts." in name:
            stem, kind = name.rsplit(".", 1)
            for index, expert in enumerate(weight):
                parts = ["down_proj"] if kind == "down_proj" else ["gate_proj", "up_proj"]
                tensors |= {
                    f"{stem}.{index}.{part}.weight": rows
                    for part, rows in zip(parts, expert.chunk(len(parts)), strict=True)
                }
        else:
            tensors[name] = weight
    stored = {}
    for name, weight in tensors.items():
        if storage == "mxfp4" and re.search(r"experts.*_proj$", name):
            stored |= {f"{name}_{part}": each for part, each in mxfp4(weight).items()}
        elif storage in ("gptq", "awq", "fp8") and name.endswith("_proj.weight"):
            parts = fp8(weight) if storage == "fp8" else int4(weight, storage == "awq")
            stored |= {name.removesuffix("weight") + part: each for part, each in parts.items()}
        else:
            stored[name] = weight.to(dtype)
    folder.mkdir()
    save_file({name: each.contiguous() for name, each in stored.items()}, folder / "model.safetensors")
    config = model.config.to_dict() | {
        "architectures": [type(model).__name__],
        "dtype": str(dtype).removeprefix("torch."),
    }
    config |= {"quantization_config": FORMATS[storage]} if storage in FORMATS else {}
    (folder / "config.json").write_text(json.dumps(config))
    return model
