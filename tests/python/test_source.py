"""CUDA source as its authors write it: system headers, templates, __constant__ arrays, and every type."""

import json
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import tunebook

STANDIN = Path(os.environ.get("TUNEBOOK_STANDIN", "/nonexistent"))
ROCM = Path(os.environ.get("ROCM_PATH", Path(__file__).parents[2] / "build-rocm"))

SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace mine {
__constant__ float steps[4];
__constant__ int signs[2] = {1, -1};

static_assert(std::numeric_limits<std::int16_t>::lowest() == -32768);
static_assert(std::numeric_limits<float>::infinity() > 1e38F);
static_assert(std::is_same_v<std::decay_t<const int&>, int>);
static_assert(std::is_same<std::make_unsigned_t<int>, uint32_t>::value);

template <class T, int Block, std::enable_if_t<!std::is_integral_v<T>, bool> = true>
__global__ void __launch_bounds__(Block) scale(const T* __restrict__ x, T* y, std::int64_t n) {
  const int64_t i = std::int64_t{blockIdx.x} * Block + threadIdx.x;
  if (i >= n) return;
  const float rounded = __half2float(__float2half(__bfloat162float(__float2bfloat16(4.1F))));
  const float coarse = float(__nv_fp8_e4m3(rounded));
  const float value = std::max(float(x[i]), 0.0F) * steps[i % 4] * signs[i % 2] + ROOT(coarse);
  y[i] = T(value);
}
}  // namespace mine
"""


def define(folder, root="std::sqrt"):
    (folder / "scale.cu").write_text(SOURCE.replace("ROOT", root))
    tensor = {"type": "dtype", "shape": ["n"]}
    variant = {
        "source": "scale.cu",
        "params": {"BLOCK": [64]},
        "constants": {"mine::steps": "steps"},
        "args": ["x", "y", "n"],
        "launch": [{"kernel": "mine::scale<DTYPE, BLOCK * 2>", "grid": ["ceil_div(n, 128)"], "block": [128]}],
    }
    definition = {
        "name": "scale",
        "dims": ["n"],
        "options": {"dtype": {"values": ["f32", "f16", "bf16"]}},
        "args": [
            {"name": "x", "use": "in", **tensor},
            {"name": "steps", "type": "f32", "shape": [4], "use": "in"},
            {"name": "y", "use": "out", **tensor},
        ],
        "reference": "truth.py:scale",
        "variants": {"plain": variant},
    }
    (folder / "truth.py").write_text(
        "import numpy as np\n"
        "def scale(x, steps, n):\n"
        "    return np.maximum(x, 0) * np.resize(steps * [1, -1, 1, -1], n) + 2\n"
    )
    (folder / "scale.json").write_text(json.dumps(definition))
    return folder / "scale.json"


def run(*words, **variables):
    command = [sys.executable, "-c", "from tunebook._tuning import main; main()", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, check=False)


def test_templates_headers_and_constants_run(tmp_path, device):
    db = tmp_path / "app.db"
    tunebook.tune(define(tmp_path), [{"n": 300, "dtype": "bf16"}], db=db, device=device, quiet=True)
    scale = tunebook.Book(db).op("scale", dtype="bf16")
    x = torch.tensor([1, 2, -3, 4, 5], dtype=torch.bfloat16, device=device)
    assert scale(x, torch.tensor([1.0, 2, 3, 4], device=device)).tolist() == [3, -2, 2, -14, 7]
    assert scale(x, torch.ones(4, device=device)).tolist() == [3, 0, 2, -2, 7]


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_they_compile_with_each_vendors_compiler(tmp_path, target):
    words = ["compile", "--arch", target, "--op", define(tmp_path), "--db", tmp_path / "app.db"]
    done = run(*words, "n=300", "dtype=f16", ROCM_PATH=str(ROCM))
    if "cannot compile for" in done.stderr and not os.environ.get("TUNEBOOK_REQUIRE_COMPILERS"):
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
    code = (tmp_path / "app.db").read_bytes()
    assert b"_ZN4mine5scaleI6__halfLi128E" in code
    assert b"_ZN4mine5stepsE" in code


@pytest.mark.skipif(not STANDIN.exists(), reason="TUNEBOOK_STANDIN does not name the HIP stand-in")
def test_they_pass_their_check_on_the_emulated_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(STANDIN))
    definition, shapes = define(tmp_path, root="__builtin_sqrtf"), [{"n": 300, "dtype": "f32"}]
    (winner,) = tunebook.tune(definition, shapes, db=tmp_path / "app.db", device="hip", quiet=True)
    assert winner["params"] == {"BLOCK": 64}


def test_a_tensor_that_is_larger_than_its_constant_array_is_refused(tmp_path):
    with pytest.raises(tunebook.Error, match="has 8 bytes, and its tensor has 12"):
        tunebook.tune_kernel(
            "__constant__ float c[2]; __global__ void copy(float* y) { y[0] = c[0]; }",
            {"y": np.zeros(1, "f4")},
            constants={"c": np.ones(3, "f4")},
            grid=1,
            block=1,
            out="y",
            quiet=True,
        )


# The values are right, and the wrong ones differ from them in a way that a narrower or a signed type hides.
VALUES = {
    "u8": (np.uint8, [127, 255], [128, 0]),
    "u32": (np.uint32, [2**31, 2**32 - 1], [2**31, 2**32 - 2]),
    "u64": (np.uint64, [2**63, 2**64 - 1], [2**63, 2**64 - 2]),
    "bool": (np.bool_, [True, False], [True, True]),
    "f64": (np.float64, [1e-100, 1 + 2**-30], [1e-100, 1]),
    "e5m2": (ml_dtypes.float8_e5m2, [57344, -0.75], [57344, -4096]),
}


def test_unsigned_wide_and_boolean_types_are_passed_and_checked(tmp_path):
    (tmp_path / "copy.cu").write_text(
        '#include "tunebook/arguments.h"\n'
        'extern "C" __global__ void copy(TB_PARAMETERS(copy)) {\n'
        + "".join(f"  y_{name}[threadIdx.x] = x_{name}[threadIdx.x];\n" for name in VALUES)
        + "  *sum = flag ? wide + real : narrow;\n}"
    )
    args = [
        {"name": f"x_{each}", "type": each, "shape": [2], "use": "in", "fill": f"{each}.npy"}
        for each in VALUES
    ]
    args += [{"name": f"y_{each}", "type": each, "shape": [2], "use": "out"} for each in VALUES]
    args += [{"name": "sum", "type": "f64", "shape": [1], "use": "out"}]
    scalars = {"flag": "bool", "wide": "u64", "real": "f64", "narrow": "u32"}
    args += [{"name": name, "type": kind, "default": 1} for name, kind in scalars.items()]
    plain = {"source": "copy.cu", "launch": [{"kernel": "copy", "grid": [1], "block": [2]}]}
    definition = {
        "name": "copy",
        "dims": [],
        "args": args,
        "reference": "truth.py:truth",
        "variants": {"plain": plain},
    }
    (tmp_path / "copy.json").write_text(json.dumps(definition))
    inputs = [np.array(right, dtype) for dtype, right, _ in VALUES.values()]
    for name, array in zip(VALUES, inputs, strict=True):
        np.save(tmp_path / f"{name}.npy", array)

    def tune(wrong=None):
        outputs = [
            f"np.array({each[2 if name == wrong else 1]}, '{'f4' if name == 'e5m2' else each[0].__name__}')"
            for name, each in VALUES.items()
        ]
        (tmp_path / "truth.py").write_text(f"import numpy as np\ndef truth(): return {', '.join(outputs)}, 2")
        tunebook.tune(tmp_path / "copy.json", [{}], db=tmp_path / f"{wrong}.db", device="cpu", quiet=True)

    tune()
    copy = tunebook.Book(tmp_path / "None.db").op("copy")
    *outputs, total = copy(*inputs, wide=2**63, real=-(2.0**62) + 1024)
    assert [(each.dtype, each.tolist()) for each in outputs] == [
        (each.dtype, each.tolist()) for each in inputs
    ]
    assert total == 2**62 + 1024
    assert copy(*inputs, flag=False, narrow=2**32 - 1)[-1] == 2**32 - 1
    with pytest.raises(tunebook.ArgumentError, match="does not fit in u32"):
        copy(*inputs, narrow=-1)
    for name in VALUES:
        with pytest.raises(tunebook.Error, match=rf"y_{name}\[1\] is .* \(1 wrong in all\)"):
            tune(wrong=name)
