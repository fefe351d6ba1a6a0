"""`tunebook.accelerate`. Nothing is timed against Transformers on a CPU, so our kernels are forced."""

import copy
import json
import os
import subprocess
import sys

import pytest
import torch
import transformers

import tunebook
from tunebook import _linear, engines

SIZES = {
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "vocab_size": 256,
    "head_dim": 64,
}
SIZES |= {
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "bos_token_id": 1,
    "eos_token_id": None,
    "pad_token_id": 0,
}
MOE = {"mlp_only_layers": [0], "moe_intermediate_size": 128, "num_experts": 4, "num_experts_per_tok": 4}
PROMPTS = torch.tensor([[0, 0, 5, 6, 7, 8], [9, 10, 11, 12, 13, 14]])
TEXT = "The capital of France is Paris, and the capital of Italy is"


@pytest.fixture(autouse=True)
def keep_the_database(monkeypatch):
    monkeypatch.setattr(_linear, "serving", _linear.serving)


def tune(config, folder):
    config.save_pretrained(folder)
    tunebook.tune(
        None,
        folder,
        db=folder / "app.db",
        engine="transformers",
        device="cpu",
        evals=1,
        quiet=True,
        tokens=[2],
    )
    return folder / "app.db"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.Qwen3MoeConfig(**SIZES, **MOE, initializer_range=0.1, dtype="bfloat16")
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    return model, tune(config, tmp_path_factory.mktemp("small"))


def accelerated(model, database):
    tunebook.use(database, only_if_faster=False)
    model = copy.deepcopy(model)
    return model, tunebook.accelerate(model)


def error(found, exact):
    return (found.float() - exact).norm() / exact.norm()


def assert_generates_as_well(ours, model, prompts=PROMPTS, **settings):
    """Each step's logits are as close to float32 as the model's own."""
    mask = (prompts > 0).long()
    result = ours.generate(
        prompts,
        attention_mask=mask,
        max_new_tokens=4,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
        **settings,
    )
    mask = torch.nn.functional.pad(mask, (0, 3), value=1)
    inputs = {
        "input_ids": result.sequences[:, :-1],
        "attention_mask": mask,
        "position_ids": (mask.cumsum(1) - 1).clamp(min=0),
    }
    with torch.no_grad():
        own, exact = (each(**inputs).logits[:, -4:] for each in (model, copy.deepcopy(model).float()))
    assert error(torch.stack(result.logits, 1), exact) < 1.25 * error(own, exact)


@pytest.fixture
def launched(monkeypatch):
    """The operators that ran. The log also has those that were only planned."""
    names, launch = set(), engines.Call._launch

    def noting(call, mode):
        result = launch(call, mode)
        names.update([] if result is None else [call.op])
        return result

    monkeypatch.setattr(engines.Call, "_launch", noting)
    return names


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_every_layer_is_taken_and_generates(small, launched, cache):
    ours, summary = accelerated(*small)
    assert summary.left == {}
    assert {kind: len(names) for kind, names in summary.taken.items()} == {
        "linear": 12,
        "activation": 1,
        "norm": 9,
        "decode attention": 2,
        "experts": 1,
    }
    assert_generates_as_well(ours, small[0], cache_implementation=cache)
    assert launched == {"gemm", "rmsnorm", "paged_attention", "moe"}


def test_a_compiled_step_is_one_graph(small, launched):
    ours, _ = accelerated(*small)
    ours.forward = torch.compile(ours.forward, fullgraph=True, dynamic=False, backend="aot_eager")
    assert_generates_as_well(ours, small[0], cache_implementation="static")
    assert launched == {"gemm", "paged_attention", "moe"}


def test_continuous_batching(small, launched):
    ours, _ = accelerated(*small)
    prompts = [[5, 6, 7, 8], [9, 10, 11, 12, 13, 14], [3]]
    results = ours.generate_batch(
        prompts,
        transformers.GenerationConfig(max_new_tokens=4, do_sample=False, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(num_blocks=16, block_size=4, max_batch_tokens=8),
        progress_bar=False,
    )
    exact = copy.deepcopy(small[0]).float()
    assert len(results) == 3
    for result in results.values():
        logits = exact(torch.tensor([result.prompt_ids + result.generated_tokens[:-1]])).logits[0, -4:]
        assert (logits.max(-1).values - logits[range(4), result.generated_tokens]).max() < 0.05
    assert "paged_attention" in launched


def test_parameters_and_training_are_as_before(small):
    ours, _ = accelerated(*small)
    model = copy.deepcopy(small[0])
    torch.testing.assert_close(ours.state_dict(), model.state_dict(), rtol=0, atol=0)
    for each in (ours, model):
        each(PROMPTS[1:], labels=PROMPTS[1:]).loss.backward()
    torch.testing.assert_close(*([each.grad for each in side.parameters()] for side in (ours, model)))


def test_a_subclass_of_parameter_is_taken_and_a_clamp_is_not_lost(small):
    class Marked(torch.nn.Parameter):
        pass

    class Clamped(type(small[0].model.layers[0].mlp)):
        def forward(self, x):
            return self.down_proj(self.act_fn(self.gate_proj(x).clamp(max=7)) * self.up_proj(x))

    model = copy.deepcopy(small[0])
    model.lm_head.weight = Marked(model.lm_head.weight.data)
    model.model.layers[0].mlp.__class__ = Clamped
    _, summary = accelerated(model, small[1])
    assert "lm_head" in summary.taken["linear"]
    assert "activation" not in summary.taken


def test_without_a_baseline_layers_are_left_with_the_reason(small):
    tunebook.use(small[1])
    summary = tunebook.accelerate(copy.deepcopy(small[0]))
    assert summary.taken == {}
    assert "never timed against the engine" in str(summary)
    # The projections that were tuned only as one product have that product's reason.
    assert set(summary.left["linear"].values()) == {"never timed against the engine; that needs a GPU"}


def test_a_recording_lists_what_the_config_does(small, tmp_path):
    small[0].save_pretrained(tmp_path / "model")
    program = (
        "import torch, transformers, tunebook\n"
        "model = transformers.AutoModelForCausalLM.from_pretrained('model')\n"
        "tunebook.accelerate(model)\n"
        "model.generate(torch.tensor([[5], [6]]), max_new_tokens=2)"
    )
    subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | {"TUNEBOOK_RECORD": "."}, check=True
    )
    (record,) = tmp_path.glob("*.json")
    assert {each["op"] for each in json.loads(record.read_text())} == {
        "gemm",
        "rmsnorm",
        "paged_attention",
        "moe",
    }

    def shapes(source, name, **flags):
        winners = tunebook.tune(None, source, db=tmp_path / name, device="cpu", evals=1, quiet=True, **flags)
        return sorted(json.dumps(each["shape"]) for each in winners)

    assert shapes(record, "recorded.db") == shapes(
        tmp_path / "model", "listed.db", engine="transformers", tokens=[2]
    )


@pytest.mark.parametrize(
    ("name", "projections"), [("openai-community/gpt2", 49), ("HuggingFaceTB/SmolLM2-135M-Instruct", 211)]
)
def test_real_weights(name, projections, tmp_path, launched):
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    except OSError as failure:
        pytest.skip(f"the hub cannot be reached: {failure}")
    ours, summary = accelerated(model, tune(model.config, tmp_path))
    assert len(summary.taken["linear"]) == projections
    assert_generates_as_well(
        ours, model, transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    )
    assert {"gemm", "paged_attention"} <= launched
