"""The projections that `tune shapes` derives from a config are the modules that Transformers builds."""

import json
import re
import subprocess
from collections import Counter

import pytest
import torch

from tunebook._tuning import _PROGRAM

transformers = pytest.importorskip("transformers")
FAMILIES = transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

# Transformers cannot build these from their defaults.
SETTINGS = {
    "dbrx": {"attn_config": {"rope_theta": 1e4, "kv_n_heads": 4}, "ffn_config": {"hidden_size": 2048}},
    "deepseek_v2": {"num_experts_per_tok": 6, "first_k_dense_replace": 1},
    "dots1": {"n_routed_experts": 16, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 4},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 3, "num_hidden_layers": 6},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
}
FLAGS = (
    "attention_bias",
    "attention_out_bias",
    "mlp_bias",
    "qkv_bias",
    "use_qkv_bias",
    "lm_head_bias",
    "attention_k_eq_v",
)

# These have a note that says what was assumed, and may differ.
UNKNOWN = """
axk2 bert-generation big_bird bigbird_pegasus blt cohere2_moe cohere_compass_text cpmant ctrl doge
electra gemma3n gemma3n_text gemma4_assistant gemma4_unified_assistant git gpt_neox_japanese hrm_text
hy_v4 inkling_text jetmoe longcat_flash modernbert-decoder moshi nanochat prophetnet qwen4_exp
qwen4_exp_text recurrent_gemma reformer rembert roc_bert roformer rwkv whisper xlm xlnet xlstm xmod zamba
zamba2 zaya
""".split()  # noqa: SIM905

# A module that is not listed must be in a part of the model that a note names.
NAMED = {
    r"mamba|mixer": "Mamba",
    r"linear_attn|self_attn": "linear_attention",
    r"\.conv\.": '"conv"',
    r"self_attn|attn_hc|ffn_hc|hc_head": "compressed attention",
    r"indexer": "indexer",
    r"vision|image_embed|multi_?modal": "vision tower",
    r"audio": "audio tower",
    r"cross_attn|encoder_attn": "cross-attention",
    r"per_layer": "per-layer embeddings",
    r"transform\.dense|lm_head\.dense": "dense layer before its head",
}

QKV = {"q_proj", "k_proj", "v_proj", "query", "key", "value"}
GATE_UP = {"gate_proj", "up_proj", "w1", "w3"}


def config_of(family):
    """Six layers hold a whole period of most patterns. Biases and key heads move off their defaults."""
    settings = dict(SETTINGS.get(family, {}))
    usual = transformers.AutoConfig.for_model(family, **settings).to_dict()
    if usual.get("num_hidden_layers", 0) > 6 and family not in UNKNOWN:
        settings["num_hidden_layers"] = 6
    settings |= {flag: not usual[flag] for flag in FLAGS if flag in usual}
    heads = usual.get("num_attention_heads")
    if heads and heads % 4 == 0 and usual.get("num_key_value_heads") == heads and "kv_lora_rank" not in usual:
        settings["num_key_value_heads"] = heads // 2
    return transformers.AutoConfig.for_model(family, **settings)


def modules_of(model):
    """Give n, k, the bias and the experts of each matrix, with q, k and v as one, and gate and up."""
    found = {}
    for path, module in model.named_modules():
        own = dict(module.named_parameters(recurse=False))
        for key, weight in own.items():
            if weight.dim() < 2 or "bias" in key or isinstance(module, torch.nn.Embedding | torch.nn.Conv1d):
                continue
            if "Norm" in type(module).__name__:
                continue
            name, (*count, n, k) = path, weight.shape
            if type(module).__name__ == "Conv1D":
                n, k = k, n
            if type(module).__name__ == "DbrxExpertGLU":  # its experts lie end to end
                count, n = [module.moe_num_experts], n // module.moe_num_experts
                name += "." + key.replace("v1", "w3")
            parent, _, leaf = name.rpartition(".")
            is_gate = leaf in GATE_UP and not parent.endswith("attn")
            name_fused = (
                f"{parent}.qkv" if leaf in QKV else f"{parent}.gate_up" if is_gate else f"{name}.{key}"
            )
            entry = found.setdefault(name_fused, [0, k, "bias" in own, count[0] if count else 0])
            entry[0] += n
    return found


def signature(n, k, bias, experts):
    """Families store their experts' matrices in either order."""
    return (*sorted((n, k)), False, experts) if experts else (n, k, bias, 0)


def listed(rows):
    found = Counter()
    for row in rows:
        if row.get("op") == "gemm" and "batch" not in row:
            found[row["n"], row["k"], bool(row.get("bias")), 0] += row["calls"]
        if row.get("op") == "moe":
            inner, hidden, shared = row["inner"], row["hidden"], row.get("shared_experts", 0)
            parts = 1 if row.get("function") == "relu2" else 2  # the one without a gate
            found[signature(parts * inner, hidden, False, row["experts"])] += row["calls"]
            found[signature(hidden, inner, False, row["experts"])] += row["calls"]
            if shared:
                found[2 * inner * shared, hidden, False, 0] += row["calls"]
                found[hidden, inner * shared, False, 0] += row["calls"]
    return found


def shapes_of(config, folder):
    (folder / "config.json").write_text(config)
    run = subprocess.run(
        [_PROGRAM, "shapes", folder, "--tokens", "1"], capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout), run.stderr


@pytest.mark.parametrize(
    "family", sorted(FAMILIES.keys() - {"musicgen", "musicgen_melody"})
)  # these have no default
def test_projections_are_the_modules_or_the_difference_is_named(family, tmp_path):
    config = config_of(family)
    rows, notes = shapes_of(config.to_json_string(), tmp_path)
    assert ("unknown family" in notes) == (family in UNKNOWN), notes
    if family in UNKNOWN:
        assert "TUNEBOOK_RECORD" in notes
        return
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    ours, unnamed = listed(rows), []
    may_lack = re.compile("|".join(["$^", *(part for part, words in NAMED.items() if words in notes)]))
    for name, sizes in sorted(modules_of(model).items(), key=lambda item: bool(may_lack.search(item[0]))):
        if ours[signature(*sizes)] > 0:
            ours[signature(*sizes)] -= 1
        elif not may_lack.search(name):
            unnamed.append((name, sizes))
    assert (unnamed, +ours) == ([], Counter()), notes


@pytest.mark.parametrize("family", ["llama", "mistral", "gemma3_text"])
def test_a_nested_config_may_leave_out_its_familys_defaults(family, tmp_path):
    whole, _ = shapes_of(transformers.AutoConfig.for_model(family).to_json_string(), tmp_path)
    nested, notes = shapes_of(json.dumps({"text_config": {"model_type": family}}), tmp_path)
    assert listed(nested) == listed(whole)
    assert "defaults are used" in notes
