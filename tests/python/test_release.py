"""A program of the release, on its file and on one of today; see tests/release/README.md."""

import runpy
from pathlib import Path

import pytest
import torch

import tunebook

RELEASE = Path(__file__).parents[1] / "release"
app, check = (runpy.run_path(str(RELEASE / name)) for name in ("app.py", "check.py"))
pytestmark = pytest.mark.skipif(not check["can_run_fixture"](), reason="the release's file is for x86-64-v3")


@pytest.fixture(autouse=True)
def no_book_afterwards():
    yield
    tunebook.use(None)


def test_the_releases_file_gives_the_releases_bits():
    check["compare"](app["lines"](check["RELEASE_DB"]), exactly=True)


def test_a_new_file_gives_the_same_results(tmp_path):
    tune = Path(tunebook.__file__).parent / "bin" / "tune"
    check["compare"](app["lines"](check["make_file"](tune, tmp_path / "new.db")), exactly=False)


def test_alpha_scales_a_new_files_product_and_the_releases_file_refuses_it(cpu_book):
    a, b = torch.ones(2, 16, dtype=torch.bfloat16), torch.ones(8, 16, dtype=torch.bfloat16)
    tunebook.use(cpu_book)
    out = torch.empty(2, 8, dtype=torch.bfloat16)
    tunebook.custom_op(cpu_book.op("gemm"))(a, b, out, alpha=-0.5)
    for c in (cpu_book.gemm(a, b, alpha=-0.5), torch.ops.tunebook.gemm(a, b, alpha=-0.5), out):
        assert c.eq(-8).all()
    with pytest.raises(tunebook.ArgumentError, match="alpha"):
        tunebook.Book(check["RELEASE_DB"]).gemm(a, b, bias=b[0, :8], activation="relu", residual=out, alpha=0)


@pytest.mark.parametrize("line", (RELEASE / "schemas.txt").read_text().splitlines())
def test_a_custom_op_still_takes_the_releases_calls(line):
    from tunebook import _custom_ops, functional  # noqa: F401 - they register the ops

    today = getattr(torch.ops.tunebook, line.partition("(")[0]).default._schema
    assert today.is_backward_compatible_with(torch._C.parse_schema(f"tunebook::{line}"))
