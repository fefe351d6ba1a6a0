"""What the plug-ins stand on: baselines, the mode between tuned counts, capacities and recordings."""

import importlib
import json
import os
import subprocess
import sys
import types

import huggingface_hub
import pytest
import torch

import tunebook
import tunebook.vllm
from tunebook import _tuning

CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "vocab_size": 64,
}
CONFIG |= {"num_attention_heads": 1, "dtype": "bfloat16"}
SPEEDS = {2: 1.5, 8: 1.5, 32: 0.5}


def run(*words, status=0):
    done = subprocess.run([_tuning._PROGRAM, *words], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    """A model's database, in which the engine's kernels are the faster at 32 tokens."""
    folder = tmp_path_factory.mktemp("raced")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    winners = tunebook.tune(
        None,
        folder,
        db=folder / "app.db",
        engine="vllm",
        tokens=list(SPEEDS),
        device="cpu",
        evals=1,
        quiet=True,
    )
    speeds = [each | {"speed": SPEEDS[next(iter(each["shape"].values()))]} for each in winners]
    (folder / "speeds.json").write_text(json.dumps(speeds))
    run("baseline", folder / "app.db", folder / "speeds.json", "--engine", "vllm 0")
    run("pack", folder / "app.db", "-o", folder / "packed.db")
    return folder


def test_the_calls_are_those_of_the_plug_in(raced):
    rows = json.loads(run("shapes", raced, "--for", "vllm"))
    counts = {row["m"] for row in rows if row["name"] == "vllm/qkv"}
    assert counts >= {1, 2, 4, *range(8, 256, 8), *range(256, 513, 16), 16384}
    assert {row["op"] for row in rows} == {"gemm", "rope", "paged_attention", "paged_prefill", "rmsnorm"}
    assert {row["activation"] for row in rows if row["name"] == "vllm/gate_up"} == {"gated_silu"}
    assert "vllm or transformers" in run("shapes", raced, "--for", "sglang", status=2)


@pytest.mark.parametrize("file", ["app.db", "packed.db"])
def test_only_counts_between_two_wins_run(raced, file):
    book = tunebook.Book(raced / file)

    def counts(mode):
        norm = book.op("rmsnorm", only_if_faster=mode)
        return [tokens for tokens in range(1, 40) if norm.plan("cpu", tokens=tokens, width=64)]

    assert counts("between") == list(range(2, 9))
    assert counts(True) == []  # which asks about the vendor's library, as ever
    plan = book.op("rmsnorm").plan("cpu", tokens=2, width=64)
    assert plan.engine_us == pytest.approx(1.5 * plan.us)
    assert book.op("rmsnorm", only_if_faster="between").plan("cpu", tokens=4, width=72) is None


def test_a_speed_for_no_winner_is_refused(raced, tmp_path):
    (tmp_path / "speeds.json").write_text('[{"op": "gemm", "shape": {}, "device": "x", "speed": 2}]')
    assert "no winner" in run(
        "baseline", raced / "app.db", tmp_path / "speeds.json", "--engine", "x", status=2
    )


def test_capacities_do_not_make_a_shape(raced):
    attend = tunebook.Book(raced / "app.db").op("paged_attention", head_dim=64)
    sizes = {"batch": 2, "heads": 1, "kv_heads": 1}
    assert attend.plan("cpu", **sizes, context=131072, pages=9999).match == "exact"
    assert attend.plan("cpu", **sizes, context=2048, window=5).match != "exact"


def test_decode_is_tuned_in_a_wide_table_for_vllm_alone(raced):
    def tables(engine):
        rows = json.loads(run("shapes", raced, "--for", engine, "--tokens", "2,512"))
        return [(row["context"], row.get("pages", 0)) for row in rows if row["op"] == "paged_attention"]

    assert tables("vllm") == [(16384, 2 * 2048 // 16), (16384, 512 * 1024 // 16)]
    assert tables("transformers") == [(2048, 0)] * 2


@pytest.mark.parametrize("size", [128, 528])
def test_attention_is_tuned_for_the_servers_block_size(raced, tmp_path, size):
    flags = {"engine": "vllm", "block_size": size, "tokens": [32], "device": "cpu", "evals": 1, "quiet": True}
    for op, counts in (("paged_attention", {"batch": 32}), ("paged_prefill", {"tokens": 32, "batch": 1})):
        tunebook.tune(op, raced, db=tmp_path / "app.db", **flags)
        attend = tunebook.Book(tmp_path / "app.db").op(op, head_dim=64)
        sizes = counts | {"heads": 1, "kv_heads": 1, "context": 10 * size, "pages": 77}
        assert attend.plan("cpu", **sizes, page_size=size).match == "exact"
        assert attend.plan("cpu", **sizes, page_size=16).match != "exact"


def test_a_block_size_that_cannot_apply_is_named(raced):
    assert "needs --for vllm" in run("shapes", raced, "--block-size", "32", status=2)
    assert "1 or more" in run("shapes", raced, "--for", "vllm", "--block-size", "0", status=2)
    assert "changes nothing here" in run("shapes", raced / "app.db", "--for", "vllm", "--block-size", "32")


def test_a_database_from_another_device_is_named_as_the_reason(raced):
    program = (
        "import torch, tunebook.engines\n"
        "x = torch.ones(2, 64).bfloat16()\n"
        "tunebook.engines.norm(x, x[0], 1e-5, None).take_anyway()"
    )
    variables = {"TUNEBOOK_DB": raced / "app.db", "TUNEBOOK_CPU_THREADS": str(os.cpu_count() + 1)}
    done = subprocess.run([sys.executable, "-c", program], env=os.environ | variables, capture_output=True)
    assert b"Left: the database was tuned on another device" in done.stderr


@pytest.mark.parametrize(("pages", "longest"), [(0, [4096]), (4 * 128, [2048, 1569, 256])])
def test_an_engine_is_timed_on_the_kinds_of_batch_that_tuning_uses(pages, longest):
    samples = importlib.import_module("tunebook.engines.samples")
    shape = {"batch": 4, "heads": 1, "kv_heads": 1, "head_dim": 8, "dtype": "bf16", "context": 4096}
    shape |= {"page_size": 16, "pages": pages, "window": 0, "sinks": False, "capped": False}
    _, cache, table, batches, _ = samples.decode(shape)
    assert [int(lengths.max()) for lengths in batches] == pytest.approx(longest, rel=0.04)
    assert table.shape == (4, 4096 // 16)
    assert sorted(table[:, : longest[0] // 16].flatten().tolist()) == list(range(len(cache)))


def test_a_recording_says_how_calls_matched_and_only_new_shapes_are_tuned(raced, tmp_path):
    program = (
        "import sys, torch, tunebook\n"
        "norm = tunebook.Book(sys.argv[1]).op('rmsnorm', only_if_faster='between')\n"
        "for x in (torch.ones(tokens, 64).bfloat16() for tokens in (2, 5, 32, 50)):\n"
        "    norm(x=x, weight=x[0], eps=1e-5)"
    )
    subprocess.run(
        [sys.executable, "-c", program, raced / "app.db"],
        env=os.environ | {"TUNEBOOK_RECORD": tmp_path},
        check=True,
    )
    (record,) = tmp_path.iterdir()
    found = {each["tokens"]: (each["match"], "declined" in each) for each in json.loads(record.read_text())}
    assert found == {
        2: ("exact", False),
        5: ("between", False),
        32: ("exact", True),
        50: ("near_shape", True),
    }

    (tmp_path / "app.db").write_bytes((raced / "app.db").read_bytes())
    said = run("--shapes", record, "--db", tmp_path / "app.db", "--device", "cpu", "--evals", "1")
    assert "2 of the 4 recorded shapes are new" in said
    winners = [
        each for each in json.loads(run("show", "--json", tmp_path / "app.db")) if each["op"] == "rmsnorm"
    ]
    names = {each["shape"]["tokens"]: each["name"] for each in winners if not each["shape"]["residual"]}
    assert sorted(names) == [2, 5, 8, 32, 50]
    assert names[2] == "vllm/norm"


def test_the_report_opens_with_the_model(raced, tmp_path):
    run("report", raced / "app.db", "-o", tmp_path / "report.html")
    first = (tmp_path / "report.html").read_text().split("<h2>")[1]
    assert first.startswith("A decode step under vllm")
    assert [row.split("</b>")[0][-6:-1] for row in first.split("<tr>")[2:]] == ["1.500", "1.500", "1.000"]


def test_decode_with_sinks_and_a_cap_gives_its_log_sum_exp(tmp_path):
    shape = {
        "batch": 1,
        "heads": 2,
        "kv_heads": 1,
        "context": 16,
        "head_dim": 24,
        "sinks": True,
        "capped": True,
        "lse": True,
    }
    tunebook.tune("paged_attention", shape, db=tmp_path / "app.db", device="cpu", evals=1, quiet=True)
    q, k, v, sinks = (
        torch.randn(each).bfloat16() for each in [(1, 2, 24), (1, 16, 1, 24), (1, 16, 1, 24), 2]
    )
    index = torch.zeros(1, 1, dtype=torch.int32)
    out, lse = tunebook.Book(tmp_path / "app.db").paged_attention(
        q, k, v, index, index[0] + 16, scale=1, sinks=sinks, soft_cap=3, return_lse=True
    )
    scores = torch.cat((3 * torch.tanh(q[0].float() @ k[0, :, 0].float().T / 3), sinks.float()[:, None]), 1)
    torch.testing.assert_close(lse[:, 0], scores.logsumexp(1))
    torch.testing.assert_close(out[0], (scores.softmax(1)[:, :16] @ v[0, :, 0].float()).bfloat16())


def test_rope_normalizes_the_views_of_a_fused_qkv_and_writes_an_fp8_cache(tmp_path):
    shape = {
        "tokens": 2,
        "heads": 1,
        "kv_heads": 1,
        "head_dim": 8,
        "cache": True,
        "norm": True,
        "cache_dtype": "e4m3fn",
    }
    tunebook.tune("rope", shape, db=tmp_path / "app.db", device="cpu", evals=1, quiet=True)
    qkv, cache = torch.full((2, 3, 8), 4.0).bfloat16(), torch.zeros(1, 2, 1, 16).to(torch.float8_e4m3fn)
    (q, k, v), (k_cache, v_cache), weight = qkv.split(1, 1), cache.chunk(2, -1), torch.ones(8).bfloat16()
    quarter_turn, places = torch.tensor([[0.0] * 4 + [1.0] * 4]), torch.tensor([1, -1])
    scales = {"k_scale": torch.tensor([0.5]), "v_scale": torch.tensor([4.0])}
    tunebook.Book(tmp_path / "app.db").rope(
        q,
        k,
        quarter_turn,
        v=v,
        k_cache=k_cache,
        v_cache=v_cache,
        slots=places,
        q_weight=weight,
        k_weight=3 * weight,
        positions=0 * places,
        **scales,
    )
    assert q[1, 0].tolist() == [-1] * 4 + [1] * 4
    assert cache.float()[0, :, 0].tolist() == [[0] * 16, [-6] * 4 + [6] * 4 + [1] * 8]


def test_given_ids_go_through_the_map_to_gpt_osss_experts(tmp_path):
    from transformers.models.gpt_oss import modeling_gpt_oss as gpt_oss

    shape = {
        "tokens": 3,
        "hidden": 32,
        "inner": 32,
        "experts": 2,
        "all_experts": 4,
        "top_k": 2,
        "routing": "given",
    }
    shape |= {"mapped": True, "biases": True, "function": "clamped_swiglu"}
    tunebook.tune("moe", shape, db=tmp_path / "app.db", device="cpu", evals=1, quiet=True)
    layer = gpt_oss.GptOssExperts(
        gpt_oss.GptOssConfig(hidden_size=32, intermediate_size=32, num_local_experts=4)
    )
    for parameter in layer.requires_grad_(False).parameters():
        parameter.copy_(torch.randn_like(parameter).bfloat16())
    x, ids, weights = torch.randn(3, 32).bfloat16(), torch.tensor([[2, 3], [0, 2], [3, 1]]), torch.rand(3, 2)
    rows = [*range(0, 64, 2), *range(1, 64, 2)]  # its gate and up columns alternate
    tensors = (
        layer.gate_up_proj.mT[:, rows],
        layer.down_proj.mT,
        layer.gate_up_proj_bias[:, rows],
        layer.down_proj_bias,
    )
    gate_up, down, *biases = (each[2:].bfloat16().contiguous() for each in tensors)
    found = tunebook.Book(tmp_path / "app.db").moe(
        x,
        (ids.int(), weights),
        gate_up,
        down,
        2,
        function="clamped_swiglu",
        biases=biases,
        expert_map=torch.tensor([-1, -1, 0, 1]).int(),
    )
    expected = layer(x.float(), ids, weights * (ids >= 2))
    assert (found - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize(
    ("database", "version", "warning"),
    [("", "0.26.0", ""), ("app.db", "0.25.1", "and this is 0.25.1"), ("app.db", "0.26.0", "stands aside")],
)
def test_a_server_starts_whatever_the_plug_in_meets(monkeypatch, caplog, database, version, warning):
    """This vLLM has a version, and none of the modules that the plug-in needs."""
    monkeypatch.setitem(sys.modules, "vllm", types.SimpleNamespace(__version__=version))
    monkeypatch.setenv("TUNEBOOK_DB", database)
    tunebook.vllm.register()
    assert warning in caplog.text
    assert len(caplog.records) == bool(warning)


def test_a_model_is_read_from_the_hub(tmp_path):
    try:
        huggingface_hub.hf_hub_download("openai-community/gpt2", "config.json")
    except OSError as failure:
        pytest.skip(f"the hub cannot be reached: {failure}")
    command = [sys.executable, "-c", "from tunebook._tuning import main; main()"]
    command += ["shapes", "openai-community/gpt2", "--for", "transformers", "--tokens", "1"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    assert {(2304, 768), (3072, 768)} <= {(row.get("n"), row.get("k")) for row in json.loads(done.stdout)}
