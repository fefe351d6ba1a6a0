"""The short way in, for CUDA source. tests/engines/test_triton.py has it for Triton."""

import contextlib
import os
import runpy
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import torch

import tunebook

EXAMPLES = Path(__file__).parents[2] / "runtime/examples"
STANDIN = Path(os.environ.get("TUNEBOOK_STANDIN", "/nonexistent"))
SAXPY = """
__global__ void __launch_bounds__(BLOCK) saxpy(const float* x, float* y, float a, int n) {
  const int i = blockIdx.x * BLOCK + threadIdx.x;
  if (i < n - (BLOCK == 32)) y[i] += a * x[i];
}
"""


def tune_saxpy(**changes):
    x = np.linspace(-1, 1, 100, dtype="f4")
    given = {
        "kernel": SAXPY,
        "args": {"x": x, "y": x * 3, "a": 2.0, "n": 100},
        "params": {"BLOCK": np.array([64, 32])},
        "shapes": {"x": "n", "y": "n"},
        "grid": "ceil_div(n, BLOCK)",
        "block": "BLOCK",
        "inout": "y",
        "reference": lambda x, y, a: y + a * x,
    }
    return tunebook.tune_kernel(**given | changes)


def test_the_operator_serves_other_sizes_and_scalars_and_a_wrong_config_loses(tmp_path, capsys):
    saxpy = tune_saxpy(db=tmp_path / "app.db")
    assert "BLOCK=32: wrong_result: y[99] is 3, and the reference gives 5" in capsys.readouterr().err
    assert saxpy.plan("cpu", n=100).params == {"BLOCK": 64}
    assert saxpy(np.ones(3, "f4"), np.ones(3, "f4")).tolist() == [3, 3, 3]
    assert tunebook.Book(tmp_path / "app.db").op("saxpy")(torch.ones(1), torch.ones(1), a=5).tolist() == [6]


def test_the_references_own_exception_is_the_cause():
    with pytest.raises(tunebook.Error, match="the reference raises ZeroDivisionError") as caught:
        tune_saxpy(reference=lambda first, second, third: third / 0, quiet=True)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inout": ()}, "name the tensors that the kernel writes"),
        ({"inout": "z"}, "z is none of the tensors, which are x, y"),
        ({"shapes": {"x": "n, 2"}}, r"x has the shape \[100\], which is not"),
        ({"shapes": {"x": "2 * half"}}, "no tensor's extent is half"),
        ({"args": {"x": np.ones(4)[::2], "y": np.ones(2)}}, "x is not contiguous"),
        ({"args": {"x": np.ones(2), "y": np.ones(2), "a": [1]}}, "a is a list"),
        ({"kernel": SAXPY + SAXPY.replace("saxpy", "other")}, r"\['saxpy', 'other'\]; choose one"),
        ({"kernel": "missing.cu"}, "neither a file nor source"),
        ({"block": None}, "give block="),
        ({"grid": "n /"}, "is no expression"),
        ({"grid": "n // BLOK"}, 'the nearest known is "BLOCK"'),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(tunebook.ArgumentError, match=message):
        tune_saxpy(**changes, quiet=True)


def test_the_stencil_example(monkeypatch):
    whole = tunebook.tune_kernel
    monkeypatch.setattr(tunebook, "tune_kernel", lambda *args, **keys: whole(*args, **keys, evals=1))
    monkeypatch.chdir(EXAMPLES)
    example = runpy.run_path("stencil.py")
    before = torch.tensor([[0.0, 1, 0], [2, 3, 4], [0, 5, 0]], device=example["before"].device)
    assert example["stencil"](torch.zeros_like(before), before).tolist() == [[0, 0, 0], [0, 3, 0], [0, 0, 0]]


@pytest.mark.skipif(not STANDIN.exists(), reason="TUNEBOOK_STANDIN does not name the HIP stand-in")
def test_the_convolution_example_on_the_emulated_gpu(monkeypatch, tmp_path):
    """It needs shared memory. The image is smaller, and on the host, where the last line cannot run."""
    whole, text = tunebook.tune_kernel, (EXAMPLES / "convolution.py").read_text()
    flags = {"evals": 2, "device": "hip", "db": tmp_path / "app.db"}
    monkeypatch.setattr(tunebook, "tune_kernel", lambda *args, **keys: whole(*args, **keys, **flags))
    monkeypatch.setenv("ROCM_PATH", str(STANDIN))
    monkeypatch.chdir(EXAMPLES)
    with contextlib.suppress(tunebook.NotFoundError):
        exec(text.replace("4096", "40").replace('"cuda"', '"cpu"'), {})
    with contextlib.closing(sqlite3.connect(flags["db"])) as database:
        assert database.execute("SELECT status FROM trials").fetchall() == [("ok",), ("ok",)]
