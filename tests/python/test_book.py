"""Launching from each framework's tensors."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from conftest import K, M, N, whole

import tunebook


class Foreign:
    """A tensor of a framework that offers only DLPack."""

    def __init__(self, tensor):
        self.dtype, self.shape = tensor.dtype, tensor.shape
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class OldTensor(torch.Tensor):
    """As before PyTorch 2.10."""

    __dlpack_c_exchange_api__ = None


def product(a, b):
    return (a.double() @ b.double().mT).to(a.dtype)


@pytest.mark.parametrize("m", [M, 0, 1, 37])
def test_gemm_is_right_at_tuned_and_untuned_sizes(book, device, m):
    a, b, bias = whole(m, K, device=device), whole(N, K, device=device), whole(N, device=device)
    assert torch.equal(book.gemm(a, b), product(a, b))
    assert torch.equal(book.gemm(a, b, bias=bias), product(a, b) + bias)


def test_a_vector_is_one_row(book, device):
    a, b = whole(1, K, device=device), whole(N, K, device=device)
    assert torch.equal(book.gemm(a[0], b), product(a, b)[0])


def test_views_are_read_and_written_in_place(book, device):
    a, b = whole(3, M, K + 5, device=device)[:, :, 1 : K + 1], whole(N, K, device=device).expand(3, N, K)
    memory = torch.full((3, M, N + 3), 99.0, dtype=torch.bfloat16, device=device)
    out = memory[:, :, :N]
    assert book.gemm(a, b, out=out) is out
    assert torch.equal(out, product(a, b))
    assert (memory[:, :, N:] == 99).all()


def test_calls_that_differ_only_in_alignment_each_get_a_kernel_that_can_run_them(book, device):
    memory, b = whole(M * K + 8, device=device), whole(N, K, device=device)
    for offset in (0, 1, 8, 4):
        a = memory[offset : offset + M * K].view(M, K)
        assert torch.equal(book.gemm(a, b), product(a, b))


@pytest.mark.parametrize("wrap", [Foreign, lambda tensor: tensor.as_subclass(OldTensor)])
def test_tensors_without_the_table_of_c_functions_are_not_copied(book, device, wrap):
    a, b, c = whole(M, K, device=device), whole(N, K, device=device), whole(M, N, device=device)
    book.gemm(wrap(a), wrap(b), out=wrap(c))
    assert torch.equal(c, product(a, b))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_numpy_arrays_give_numpy_arrays(cpu_book, dtype):
    a, b = (whole(rows, K, dtype=torch.float32).numpy() for rows in (M, N))
    weights = b.astype(dtype)
    weights.flags.writeable = False
    c = cpu_book.gemm(a.astype(dtype), weights)
    assert c.dtype == dtype
    np.testing.assert_array_equal(c.astype(np.float32), a @ b.T)


def test_fused_options_follow_from_the_arguments(cpu_book):
    a, b, residual = torch.randn(M, K), torch.randn(K, N), torch.randn(M, N // 2)
    gate, up = (a.double() @ b.double()).chunk(2, dim=1)
    found = cpu_book.gemm(a, b, activation="gated_silu", residual=residual, trans_b=True)
    torch.testing.assert_close(
        found.double(), torch.nn.functional.silu(gate) * up + residual, atol=1e-3, rtol=1e-5
    )
    cpu_book.gemm(a, b, activation="gated_silu", residual=residual, trans_b=True, out=residual)
    assert torch.equal(residual, found)


@pytest.mark.parametrize("kind", [torch.Tensor, OldTensor])
def test_fp8_takes_scales_as_vectors_or_columns(cpu_book, kind):
    a, b = (whole(rows, K, dtype=torch.float8_e4m3fn) for rows in (M, N))
    a_scale, b_scale = 2.0 ** torch.arange(M)[:, None], 2.0 ** (torch.arange(N) % 3)
    found = cpu_book.gemm(a.as_subclass(kind), b, a_scale=a_scale, b_scale=b_scale, scale="token_channel")
    assert torch.equal(found, (a.float() @ b.float().T * a_scale * b_scale).bfloat16())


def test_packed_weights_give_the_product_of_their_values(book, device):
    a, values = whole(M, K, device=device), torch.randint(-8, 8, (N, K), dtype=torch.int8, device=device)
    scales = torch.full((1, N), 0.5, dtype=torch.bfloat16, device=device)
    packed = tunebook.pack_int4(values)
    assert torch.equal(book.gemm(a, packed, b_scale=scales), product(a, values / 2))
    np.testing.assert_array_equal(tunebook.pack_int4(values.cpu().numpy()), packed.cpu().numpy())
    with pytest.raises(tunebook.ArgumentError, match="4 bits hold"):
        tunebook.pack_int4(values + 16)


def test_a_users_operator_is_launched_by_name_with_scalars_and_workspace(book, device):
    sums = book.op("sums")
    x = whole(5, 12, dtype=torch.float32, device=device)[:, :9]
    assert torch.equal(sums(x, None, 0.5, -3), x.sum(1) / 2 - 3)
    assert torch.equal(sums(x, offset=np.int64(4), factor=2, rows=5), x.sum(1) * 2 + 4)
    place = "cpu" if device == "cpu" else "hip" if torch.version.hip else "cuda"
    plan = sums.plan(place, rows=8, columns=64)
    assert (plan.match, plan.variant, plan.params) == ("exact", "split", {})
    assert sums.prepare(place, [{"rows": rows, "columns": 4} for rows in (16, 160, 32)]) == 160 * 16


A, B, X = whole(M, K), whole(N, K), torch.ones(4, 6)
READ_ONLY = np.broadcast_to(np.float32(0), (4,))
REFUSALS = {
    "b has the shape [64, 64], and with m=6 n=64 k=128 it must be [1, 64, 128]": lambda book: book.gemm(
        A, B[:, :64]
    ),
    "c has the shape [64, 6]": lambda book: book.gemm(A, B, out=whole(N, M)),
    "b has the shape [64, 128], and with m=6 n=64 k=128 batch=2": lambda book: book.gemm(whole(2, M, K), B),
    "b holds f32, and must hold bf16": lambda book: book.gemm(A, B.float()),
    "bias holds f64": lambda book: book.gemm(A, B, bias=torch.ones(N, dtype=torch.float64)),
    "b has the strides [1, 64], and its rows must be contiguous": lambda book: book.gemm(A, whole(K, N).T),
    "bias has the strides [2], and it must be contiguous": lambda book: book.gemm(
        A, B, bias=whole(2 * N)[::2]
    ),
    "rows overlap": lambda book: book.gemm(A, B, out=whole(N).expand(M, N)),
    "a is a negated view": lambda book: book.gemm(torch._neg_view(A), B),
    "c is written, and overlaps a": lambda book: book.gemm(A, B, out=A[:, 8 : 8 + N]),
    "c is written, and requires a gradient": lambda book: book.gemm(A, B, out=whole(M, N).requires_grad_()),
    "a_scale is given, and these options do not use it": lambda book: book.gemm(A, B, a_scale=X),
    'dtype cannot be "f64"': lambda book: book.gemm(A.double(), B.double()),
    "must be tensors": lambda book: book.gemm([[1.0]], B),
    "a cannot be read as a tensor": lambda book: book.gemm(A.to_sparse(), B),
    "b cannot be read as a tensor": lambda book: book.gemm(A, B.to("meta")),
    "pass c": lambda book: book.gemm(Foreign(A), Foreign(B)),
    "x cannot be read as a tensor: list does not support DLPack": lambda book: book.op("sums")(
        [1], None, 1, 1
    ),
    "x has a negative stride": lambda book: book.op("sums")(X.numpy()[::-1], None, 1, 1),
    "x has the shape [4, 6], and with rows=9": lambda book: book.op("sums")(X, None, 1, 1, rows=9),
    "total is written, and is read-only": lambda book: book.op("sums")(X, READ_ONLY, 1, 1),
    "offset is not given": lambda book: book.op("sums")(X, None, 1),
    "offset is 1.5, and must be a whole number": lambda book: book.op("sums")(X, None, 1, 1.5),
    "offset is 2147483648, which does not fit in i32": lambda book: book.op("sums")(X, None, 1, 2**31),
    "factor is 'two', and must be a number": lambda book: book.op("sums")(X, None, "two", 1),
    "5 arguments are given": lambda book: book.op("sums")(X, None, 1, 1, 1),
    "x is given twice": lambda book: book.op("sums")(X, None, 1, 1, x=X),
    'the nearest known is "factor"': lambda book: book.op("sums")(X, factr=1),
    'the nearest known is "lossy"': lambda book: book.op("sums", losy=True),
    "more than one word": lambda book: book.op("gemm", dtype="f32 bias=true"),
    "is not cpu, cuda:N or hip:N": lambda book: book.op("sums").plan("gpu", rows=1, columns=1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_arguments_are_named(cpu_book, message):
    with pytest.raises(tunebook.ArgumentError, match=re.escape(message)):
        REFUSALS[message](cpu_book)


def test_views_are_refused_exactly_where_they_share_memory(cpu_book):
    random = np.random.default_rng(0)
    memory, outcomes = np.zeros(96, np.float32), set()
    for first, stride, at in random.integers([0, 3, 0], [12, 20, 90], (300, 3)):
        x = np.lib.stride_tricks.as_strided(memory[first:], (4, 3), (4 * stride, 4))
        total = memory[at : at + 4]
        outcomes.add(shared := np.shares_memory(x, total))
        if shared:
            with pytest.raises(tunebook.ArgumentError, match="total is written"):
                cpu_book.op("sums")(x, total, 1, 1)
        else:
            cpu_book.op("sums")(x, total, 1, 1)
    assert outcomes == {False, True}


def test_autograd_learns_that_a_saved_tensor_was_overwritten(cpu_book):
    out = whole(M, N)
    loss = (whole(M, N).requires_grad_() * out).sum()
    cpu_book.gemm(A, B, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        cpu_book.gemm(A, B, out=out.clone())


def test_what_is_not_tuned_is_an_error_unless_it_may_be_declined(cpu_book):
    with pytest.raises(tunebook.NotFoundError, match="--op gemm m=6 n=64 k=128 dtype=f16"):
        cpu_book.gemm(A.half(), B.half())
    with pytest.raises(tunebook.NotFoundError, match="it has gemm and sums"):
        cpu_book.op("scale")(x=X, factor=2.5)
    with pytest.raises(tunebook.NotFoundError, match="the empty database"):
        tunebook.Book().gemm(A, B)
    for book in (cpu_book, tunebook.Book()):
        assert book.gemm(A, B, only_if_faster=True) is None
        assert book.gemm(A.half(), B.half(), only_if_faster=True) is None


def test_a_database_opens_from_bytes_and_from_any_path(databases, tmp_path):
    content = databases("cpu").read_bytes()
    path = tmp_path / os.fsdecode(b"caf\xe9 ?#%.db")
    with pytest.raises(tunebook.ArgumentError, match="cannot be read"):
        tunebook.Book(path)
    path.write_bytes(content)
    for source in (content, path):
        assert torch.equal(tunebook.Book(source).gemm(A, B), product(A, B))
    with pytest.raises(tunebook.DatabaseError):
        tunebook.Book(content[:-1])


def test_the_check_raises_on_the_callers_data(databases, monkeypatch):
    monkeypatch.setenv("TUNEBOOK_CHECK", "1")
    with pytest.raises(tunebook.WrongResultError, match="the reference gives -6"):
        tunebook.Book(databases("cpu")).op("sums", lossy=True)(-X, None, 1, 0)


def test_threads_share_a_book(book, device):
    b = whole(N, K, device=device)
    inputs = [whole(1 + index % 9, K, device=device) for index in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda a: book.gemm(a, b), inputs))
    assert all(torch.equal(c, product(a, b)) for a, c in zip(inputs, results, strict=True))


def test_calls_keep_no_reference_to_their_tensors(cpu_book):
    x = X.numpy().copy()
    before = sys.getrefcount(x)
    total = cpu_book.op("sums")(x, None, 1, 1)
    assert (sys.getrefcount(x), sys.getrefcount(total)) == (before, before)


def test_gpu_launches_follow_the_current_stream(book, device):
    a, b = torch.zeros(M, K, dtype=torch.bfloat16, device=device), whole(N, K, device=device)
    book.gemm(a, b)
    torch.cuda.synchronize()
    for kind in (torch.Tensor, OldTensor):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)
            a += 1
            assert torch.equal(book.gemm(a.as_subclass(kind), b), product(a, b))
    with pytest.raises(tunebook.ArgumentError, match="b is on cpu"):
        book.gemm(a, b.cpu())


def test_gpu_arrays_of_cupy_follow_its_current_stream(book, device):
    cupy = pytest.importorskip("cupy")
    x, total = cupy.asarray(X.numpy()), cupy.zeros(4, "float32")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        book.op("sums")(x, total, 2, 1)
        graph = stream.end_capture()
        assert total.get().tolist() == [0] * 4
        graph.launch()
        assert total.get().tolist() == [13] * 4


STANDIN = Path(os.environ.get("TUNEBOOK_STANDIN", "/nonexistent"))


@pytest.mark.skipif(not STANDIN.exists(), reason="TUNEBOOK_STANDIN does not name the HIP stand-in")
def test_amd_tensors_run_on_their_own_device(tmp_path):
    variables = {"ROCM_PATH": str(STANDIN), "HIP_STANDIN_DEVICES": "mi250x,mi300x"}
    script = Path(__file__).with_name("on_amd.py")
    subprocess.run([sys.executable, script], check=True, cwd=tmp_path, env=os.environ | variables)
