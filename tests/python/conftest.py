"""Databases that the package tunes once for each device. PyTorch calls both vendors' GPUs "cuda"."""

import shutil
import sqlite3
import struct
from pathlib import Path

import pytest
import torch
import xxhash

import tunebook

OPERATORS = Path(__file__).parents[1] / "runtime" / "operators"
M, N, K = 6, 64, 128


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        gpu = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))
        only_gpu = metafunc.definition.name.startswith("test_gpu")
        metafunc.parametrize("device", [gpu] if only_gpu else ["cpu", gpu], scope="session")


@pytest.fixture(scope="session")
def databases(tmp_path_factory):
    made = {}

    def database_for(device):
        place = "cpu" if device == "cpu" else "hip:0" if torch.version.hip else "cuda:0"
        if place not in made:
            path = tmp_path_factory.mktemp("tuned") / "app.db"
            options = [{}, {"bias": True}, {"b_dtype": "i4"}]
            if device == "cpu":
                fused = {"activation": "gated_silu", "residual": True, "trans_b": True}
                options += [
                    {"dtype": "f32"},
                    {"dtype": "f32", **fused},
                    {"dtype": "fp8", "scale": "token_channel"},
                ]
            shapes = [{"m": M, "n": N, "k": K, **each} for each in options]
            tunebook.tune("gemm", shapes, db=path, device=place, evals=1, quiet=True)
            tunebook.tune(
                OPERATORS / "sums.json", OPERATORS / "shapes.json", db=path, device=place, evals=1, quiet=True
            )
            made[place] = path
        return made[place]

    return database_for


@pytest.fixture
def book(databases, device):
    return tunebook.Book(databases(device))


@pytest.fixture
def cpu_book(databases):
    return tunebook.Book(databases("cpu"))


@pytest.fixture
def launches(monkeypatch, tmp_path):
    """Gives the choices that books opened afterwards have made and not declined."""
    log = tmp_path / "choices.log"
    log.touch()
    monkeypatch.setenv("TUNEBOOK_LOG", str(log))
    return lambda: [line for line in log.read_text().splitlines() if "declined" not in line]


@pytest.fixture
def winning(databases, device, tmp_path):
    """A database that says that every winner took half the vendor's time."""
    path = shutil.copy(databases(device), tmp_path / "winning.db")
    connection = sqlite3.connect(path)
    with connection:
        connection.execute("UPDATE winners SET vendor_us = 2 * us, spread = 0.01")
        for columns in connection.execute("SELECT * FROM winners").fetchall():
            row, added = columns[:12], columns[13:]
            checksum = 0  # as db/checksum.hpp describes it
            for value in (*row, *(value for value in added if value is not None)):
                packed = (
                    struct.pack("<q" if isinstance(value, int) else "<d", value)
                    if isinstance(value, int | float)
                    else (value or "").encode()
                )
                checksum = xxhash.xxh3_64_intdigest(packed, checksum)
            signed = checksum - (checksum >> 63 << 64)
            connection.execute(
                "UPDATE winners SET checksum = ? WHERE op = ? AND shape = ?", (signed, *row[1:3])
            )
    connection.close()
    return path


def whole(*shape, dtype=torch.bfloat16, device="cpu"):
    """Random values from -1 to 1, whose sums are exact in every type."""
    return torch.randint(-1, 2, shape).to(device=device, dtype=dtype)


def spread(tensor):
    """A copy whose last row starts past element 2^31. The pages between the rows are never touched."""
    stride = (2**31 // (len(tensor) - 1) // 64 + 1) * 64
    storage = tensor.new_empty(stride * (len(tensor) - 1) + tensor[0].numel())
    return storage.as_strided(tensor.shape, (stride, *tensor.contiguous().stride()[1:])).copy_(tensor)
