"""tunebook.tune, the command, recording, compare and the example."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import OPERATORS, K, N, whole

import tunebook
from tunebook import _compare

TUNE = Path(sys.executable).with_name("tune")


def test_tune_gives_the_winners_and_takes_paths_as_they_are(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shapes = [{"rows": range(2, 4), "columns": np.int64(5)}]
    winners = tunebook.tune(OPERATORS / "sums.json", shapes, db="--my $HOME;.db", device="cpu")
    assert sorted(winner["shape"]["rows"] for winner in winners) == [2, 3]
    assert os.listdir() == ["--my $HOME;.db"]
    assert "new trials" in capsys.readouterr().err


def test_tune_raises_the_commands_message(tmp_path):
    with pytest.raises(tunebook.ArgumentError, match=r"\bk\b"):
        tunebook.tune("gemm", [{"m": 1, "n": 2}], db=tmp_path / "app.db", device="cpu", quiet=True)


def test_tune_takes_files_beside_objects_and_can_require_every_shape(tmp_path):
    (tmp_path / "wide.csv").write_text("m,n,k,dtype\n1,2,3,float64")
    shapes = [tmp_path / "wide.csv", {"m": 1, "n": 2, "k": 3, "unsupported": "by hand"}]
    with pytest.raises(tunebook.Error, match="2 of the 2 rows"):
        tunebook.tune("gemm", shapes, db=tmp_path / "app.db", device="cpu", require_complete=True, quiet=True)


def test_the_command_keeps_its_output_and_exit_status():
    assert subprocess.check_output([TUNE, "--version"], text=True) == f"tune {tunebook.__version__}\n"
    assert subprocess.run([TUNE, "show", "missing.db"], capture_output=True).returncode == 2


@pytest.mark.parametrize("has_database", [False, True])
def test_a_models_shapes_are_counted_once_and_tune_reads_them(databases, tmp_path, monkeypatch, has_database):
    monkeypatch.setenv("TUNEBOOK_RECORD", str(tmp_path))
    book = tunebook.use(databases("cpu") if has_database else None)
    for _ in range(3):
        tunebook.linear(whole(2, 5, K), whole(N, K), whole(N))
    book.gemm(whole(K, 4).half(), whole(N, K).half(), trans_a=True, only_if_faster=True)
    tunebook.use(None)
    [record] = tmp_path.iterdir()
    shapes = json.loads(subprocess.check_output([TUNE, "shapes", record]))
    found = {
        (each["m"], each["n"], each["k"], each["dtype"], bool(each.get("bias")), each.get("calls", 1))
        for each in shapes
    }
    assert found == {(10, N, K, "bf16", True, 3), (4, N, K, "f16", False, 1)}


def test_compare_interleaves_and_does_not_call_noise_a_win(monkeypatch):
    clock, order = [0.0], []
    monkeypatch.setattr(_compare.time, "perf_counter", lambda: clock[0])

    def takes(name, microseconds):
        times = iter(microseconds)

        def call(argument):
            order.append(name + argument)
            clock[0] += next(times) * 1e-6

        return call

    result = tunebook.compare(takes("a", [99, 2, 2, 2]), takes("b", [99, 3, 3, 3]), "!", rounds=3, calls=1)
    assert "".join(order) == "a!b!a!b!b!a!a!b!"
    assert (result.ours_us, result.speedup, result.verdict) == (
        pytest.approx(2),
        pytest.approx(1.5),
        "faster",
    )
    noisy = tunebook.compare(takes("a", [9, 8, 10, 13]), takes("b", [11] * 4), "", rounds=3, calls=1)
    assert noisy.verdict == "too close to call"


def test_the_llama_example_runs_our_kernels_and_agrees_with_float32(databases, monkeypatch, capsys):
    example = Path(__file__).parents[2] / "runtime/examples/llama_layer.py"
    monkeypatch.setattr(
        sys, "argv", ["", str(databases("cpu")), "--shrink=32", "--tokens", "1", "5", "--always"]
    )
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    runpy.run_path(str(example), run_name="__main__")
    tunebook.use(None)
    assert "5 tokens: 7 of 7 linears are ours" in capsys.readouterr().out


def test_one_command_tunes_all_that_a_llama_shard_needs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    example = runpy.run_path(str(Path(__file__).parents[2] / "runtime/examples/llama_shard.py"))
    config, database = tmp_path / "config.json", tmp_path / "llama.db"
    config.write_text(json.dumps(example["model_config"](32)))
    tunebook.tune(None, config, db=database, device="cpu", tp=8, tokens=[1], evals=1, quiet=True)
    monkeypatch.setattr(sys, "argv", ["", str(database), "--shrink=32", "--tokens", "1", "5"])
    example["main"]()
    assert "5 tokens: error against float32" in capsys.readouterr().out
