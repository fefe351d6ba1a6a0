"""Triton's kernels as variants. With no GPU, their code and its launch are held to Triton's own launcher."""

import functools
import importlib
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

import tunebook

ROOT = Path(__file__).parents[2]
STANDIN = Path(os.environ.get("TUNEBOOK_STANDIN", "/nonexistent"))
# Triton needs no ROCm. The stand-in is the quickest to compile the checking kernels with.
ROCM = {"ROCM_PATH": str(STANDIN)} if STANDIN.exists() else {}

SCALE = """
import triton
import triton.language as tl
from helpers import times

@triton.jit
def scale(x, y, n, stride, factor, BLOCK: tl.constexpr, KIND: tl.constexpr = "plain"):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.static_assert(KIND == "plain")
    tl.store(y + at, times(tl.load(x + at * stride, at < n), factor), at < n)
"""


def tune(*words, status=0, **variables):
    command = [sys.executable, "-c", "from tunebook._tuning import main; main()", *map(str, words)]
    variables = os.environ | ROCM | variables
    done = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def define(source=SCALE, **changes):
    Path("scale.py").write_text(source)
    Path("helpers.py").write_text("import triton\n@triton.jit\ndef times(a, b):\n    return a * b\n")
    Path("truth.py").write_text("def scale(x, factor): return x * factor")
    variant = {
        "source": "scale.py",
        "params": {"num_warps": [2]},
        "derived": {"BLOCK": "num_warps * wave_size"},
        "args": ["x", "y", {"name": "n", "type": "i32"}, {"type": "i32", "value": 1}, "factor"],
        "launch": [{"kernel": "scale", "grid": ["ceil_div(n, BLOCK)"]}],
    }
    definition = {
        "name": "scale",
        "dims": ["n"],
        "args": [
            {"name": "x", "type": "f32", "shape": ["n"], "use": "in"},
            {"name": "y", "type": "f32", "shape": ["n"], "use": "out"},
            {"name": "factor", "type": "f32", "value": 3},
        ],
        "reference": "truth.py:scale",
        "variants": {"plain": variant, "fast": variant | changes},
    }
    Path("scale.json").write_text(json.dumps(definition))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")


@pytest.fixture
def compile_for(monkeypatch):
    """Has tune_kernel compile for a target, where it would tune."""

    def only_compile(target, definition, shapes, db, device):
        Path("shapes.json").write_text(json.dumps(shapes))
        tune("compile", "--arch", target, "--op", definition, "--shapes", "shapes.json", "--db", db)

    return lambda target: monkeypatch.setattr(
        "tunebook._kernels.tune", functools.partial(only_compile, target)
    )


def code_of(variant, db="tunebook.db"):
    """Gives its first code object, and what the manifest says of its first kernel."""
    tune("show", db, "--dump-code", "code")
    (code,) = (file.read_bytes() for file in Path("code").glob(f"*-{variant}-*"))
    manifest = json.loads(code[code.rindex(b'{"constants"') : code.rindex(b"}") + 1])
    return code[: manifest["objects"][0]], manifest["kernels"][0]


def as_triton_would(kernel, target, *arguments, **options):
    """The steps of JITFunction.run, but for asking the driver for a device."""
    backend = make_backend(target)
    bound, facts, rest = create_function_from_signature(kernel.signature, kernel.params, backend)(
        *arguments, **options
    )
    options, signature, constants, hints = kernel._pack_args(backend, options, bound, facts, rest)
    return triton.compile(
        ASTSource(kernel, signature, constants, hints), target=target, options=vars(options)
    )


@pytest.mark.parametrize(
    ("name", "target"), [("sm_90a", GPUTarget("cuda", 90, 32)), ("gfx942", GPUTarget("hip", "gfx942", 64))]
)
def test_the_matmul_example_gets_the_code_and_the_launch_that_triton_gives_it(compile_for, name, target):
    matmul = runpy.run_path(ROOT / "runtime/examples/triton_matmul.py")["matmul"]
    a, b, c = (torch.zeros(shape, dtype=torch.half) for shape in ((1, 256), (256, 72), (1, 72)))
    config = {"TILE_M": 64, "TILE_N": 32, "TILE_K": 32, "num_warps": 4, "num_stages": 2}
    compile_for(name)
    shapes = {"a": "M, K", "b": "K, N", "c": "M, N"}
    tunebook.tune_kernel(
        matmul,
        {"a": a, "b": b, "c": c},
        config,
        shapes=shapes,
        grid=3,
        out="c",
        db="tunebook.db",
        device="cuda",
    )

    code, ours = code_of("triton")
    theirs = as_triton_would(matmul, target, a, b, c, 1, 72, 256, **config)
    assert code == theirs.kernel
    driver = importlib.import_module(f"triton.backends.{'nvidia' if name == 'sm_90a' else 'amd'}.driver")
    launcher = driver.make_launcher(
        {}, dict(enumerate(theirs.src.signature.values())), *[64] * (name == "gfx942"), None
    )
    passed = re.search(r"void \*params\[\] = \{ (.*) \}", launcher)[1].split(", ")
    assert passed == [*(f"&arg{index}" for index in ours["arguments"]), "&global_scratch", "&profile_scratch"]
    assert (ours["arguments"], ours["hidden_pointers"]) == ([0, 1, 2, 4, 5], 2)
    launch = f"grid 3x1x1, block {4 * target.warp_size}x1x1, {theirs.metadata.shared} bytes of dynamic shared"
    assert launch in tune("query", "tunebook.db", "M=1", "N=72", "K=256")


HALF = tl.constexpr(0.5)


@triton.jit
def halve(x):
    return x * HALF


@triton.autotune([triton.Config({"ROWS": 16}, num_ctas=2)], key=[])
@triton.jit(do_not_specialize=["height"])
def by_descriptor(x, y, unused, height, width: tl.constexpr, ROWS: tl.constexpr):
    tl.static_assert(unused is None and width == 64)
    source = tl.make_tensor_descriptor(x, [height, width], [width, 1], [ROWS, width])
    places = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * width + tl.arange(0, width)
    tl.store(y + places, halve(source.load([tl.program_id(0) * ROWS, 0])))


def test_clusters_widen_the_grid_and_each_block_gets_its_scratch(compile_for):
    compile_for("sm_90a")
    args = {"x": torch.zeros(48, 64), "y": torch.zeros(48, 64), "unused": None}
    shapes = dict.fromkeys("xy", "height, width")
    tunebook.tune_kernel(
        by_descriptor, args, shapes=shapes, grid="height // ROWS", out="y", db="tunebook.db", device="cuda"
    )
    _, kernel = code_of("triton")
    assert (kernel["cluster"], kernel["scratch_bytes"]) == (2, 128)
    answer = tune("query", "tunebook.db", "height=81", "width=64")
    assert " triton " in answer
    assert "grid 10x1x1" in answer
    assert "workspace: 1280 bytes" in answer


@pytest.mark.skipif(not STANDIN.exists(), reason="TUNEBOOK_STANDIN does not name the HIP stand-in")
def test_it_is_tuned_and_shipped_and_runs_without_python():
    """The stand-in cannot run Triton's code, so that is swapped for a kernel with the same parameters."""
    Path("twin.hip").write_text("""
        extern "C" __global__ void scale(const float* x, float* y, int n, float factor, void* a, void* b) {
          const int at = blockIdx.x * blockDim.x + threadIdx.x;
          if (at < n && !a && !b) y[at] = x[at] * factor;
        }""")
    define()
    twin = json.loads(Path("scale.json").read_text())
    step = {"kernel": "scale", "grid": [1], "block": [1], "args": ["x", "y", "factor", "factor", 0, 0]}
    twin["variants"] = {"plain": {"source": "twin.hip", "launch": [step]}}
    Path("twin.json").write_text(json.dumps(twin))
    tune("compile", "--arch", "gfx942", "--op", "twin.json", "n=1", "--db", "twin.db")
    tune("show", "twin.db", "--dump-code", "twin")
    swap = f"""
def swapped(*arguments, real=triton.compile, **options):
    compiled = real(*arguments, **options)
    compiled.kernel = open("{next(Path("twin").absolute().iterdir())}", "rb").read()
    return compiled
triton.compile = swapped
"""
    define(SCALE + swap, params={"num_warps": [1, 4]})
    assert "2 new trials (0 failed)" in tune("--op", "scale.json", "--device", "hip", "n=320")
    tune("pack", "tunebook.db", "-o", "app.db")
    assert "1 passed" in tune("verify", "app.db", TUNEBOOK_PYTHON="/nonexistent")
    assert " fast " in tune("query", "app.db", "n=4096")
    assert " plain " in tune("query", "app.db", "n=4097")  # the winner takes n for a multiple of 16


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SCALE.replace("at * stride", "at * strid"), "scale.py:10: error: NameError('strid is not defined')"),
        ("import absent" + SCALE, "tune: scale.py: cannot be imported by"),
        (SCALE.replace(' = "plain"', ""), "has the constexpr KIND, which is no parameter"),
        (SCALE.replace("stride, factor", "factor"), "has 4 parameters, and the definition passes 5"),
    ],
    ids=["undefined", "import", "constexpr", "arguments"],
)
def test_a_mistake_in_the_source_is_named(source, message):
    define(source)
    assert message in tune("compile", "--arch", "gfx942", "--op", "scale.json", "n=1", status=1)


def test_a_block_and_a_missing_triton_are_named():
    words = ("compile", "--arch", "sm_90a", "--op", "scale.json", "n=1")
    define(launch=[{"kernel": "scale", "grid": [1], "block": [64]}])
    assert "block: comes from Triton's compiler" in tune(*words, status=2)
    define()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    assert "Triton is not installed for bare/bin/python" in tune(
        *words, status=2, TUNEBOOK_PYTHON="bare/bin/python"
    )
    assert "there is no /nonexistent" in tune(*words, status=2, TUNEBOOK_PYTHON="/nonexistent")
