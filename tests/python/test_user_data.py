"""A reference in Python, and test data from files and functions."""

import json

import numpy as np
import pytest
from test_source import run

import tunebook

TRUTH = """
import numpy as np

def order(rows, shape):
    return np.random.permutation(rows).reshape(shape)

def gather(x, order, y, factor):
    return y + factor * x[order]
"""


@pytest.fixture
def definition(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "op").mkdir()
    (tmp_path / "op/truth.py").write_text(TRUTH)
    (tmp_path / "op/gather.cu").write_text("""
        #include "tunebook/arguments.h"
        extern "C" __global__ void gather(TB_PARAMETERS(gather)) {
          for (int column = 0; column < columns; ++column)
            y[blockIdx.x * y_row + column] += factor * tb::to_float(x[order[blockIdx.x] * x_row + column]);
        }""")
    matrix = {"shape": ["rows", "columns"]}
    return {
        "name": "gather",
        "dims": ["rows", "columns"],
        "args": [
            {"name": "x", "type": "bf16", "use": "in", "strides": ["x_row"], **matrix},
            {"name": "order", "type": "i32", "use": "in", "shape": ["rows"], "fill": "truth.py:order"},
            {"name": "y", "type": "f32", "use": "inout", "strides": ["y_row"], **matrix},
            {"name": "factor", "type": "f32", "value": 0.5},
            {"name": "columns", "type": "i32"},
            {"name": "...strides", "type": "i64"},
        ],
        "reference": "truth.py:gather",
        "variants": {
            "plain": {"source": "gather.cu", "launch": [{"kernel": "gather", "grid": ["rows"], "block": [1]}]}
        },
    }


def tune(definition, *words, **variables):
    with open("op/gather.json", "w") as file:
        json.dump(definition, file)
    return run(*words, "--op", "op/gather.json", "--device", "cpu", "rows=5", "columns=3", **variables)


def verdict(*words, database="tunebook.db"):
    (winner,) = json.loads(run("verify", database, "--json", *words).stdout)
    return winner["status"], winner["message"]


def test_a_python_reference_decides_and_a_change_to_it_is_noticed(definition, tmp_path):
    done = tune(definition)
    assert (done.returncode, "only" in done.stderr) == (0, False), done.stderr
    assert tunebook.Book("tunebook.db").op("gather").plan("cpu", rows=9, columns=70).match == "near_shape"
    assert "It passes the check" in tune(definition, "run", "--config", "plain").stdout
    status, message = verdict()
    assert status == "skipped"
    assert "--data" in message
    assert "truth.py" in message
    assert verdict("--data", "op") == ("ok", "")

    (tmp_path / "op/truth.py").write_text(TRUTH.replace("y + factor", "y - factor"))
    assert verdict("--data", "op")[0] == "wrong_result"
    done = tune(definition)
    assert done.returncode == 1
    assert "wrong_result: y[0, 0] is" in done.stderr


def test_files_give_each_shape_its_inputs_without_python(definition):
    del definition["reference"]
    definition["args"][1]["fill"] = "order_{rows}.npy"
    assert "op/order_{rows}.npy: there is no such file" in tune(definition).stderr
    np.save("op/order_5.npy", np.arange(4))
    assert "order_5.npy: has the shape [4], and order has [5]" in tune(definition).stderr
    np.save("op/order_5.npy", np.arange(5)[::-1])
    assert tune(definition, TUNEBOOK_PYTHON="/nonexistent").returncode == 0
    assert "order_5.npy" in verdict()[1]
    assert run("pack", "tunebook.db", "-o", "op/app.db").returncode == 0
    assert verdict(database="op/app.db") == ("ok", "")
    assert "is not a folder" in run("verify", "tunebook.db", "--data", "nowhere").stderr


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("def gather(x): return 1 / 0", "truth.py:9: error: ZeroDivisionError"),
        ("def gather(z): return z", "takes z, which is none of rows, columns, factor, x, order, y"),
        ("def gather(x): return x.T", "gives the shape [3, 5] for y, which has [5, 3]"),
        ("def gather(x): pass", "gives NoneType for y"),
        ("del gather", "has no function gather"),
        ("import os; os.abort()", "Python ended with signal 6"),
    ],
)
def test_a_faulty_reference_is_named(definition, tmp_path, function, message):
    (tmp_path / "op/truth.py").write_text(TRUTH + function)
    done = tune(definition)
    assert done.returncode != 0
    assert message in done.stderr
