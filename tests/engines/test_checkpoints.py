"""The converters, on tensors that each format's own library has packed."""

import importlib
import os
import sys
import types
from pathlib import Path

import pytest
import torch

import tunebook
from tunebook import checkpoints

N, K = 64, 256


def packer(name):
    """Imports a module without its packages' __init__, which need their kernels and an older Transformers."""
    parts = name.split(".")
    for end in range(1, len(parts)):
        package = sys.modules.setdefault(".".join(parts[:end]), types.ModuleType(".".join(parts[:end])))
        package.__version__ = ""
        package.__path__ = [str(Path(os.environ["TUNEBOOK_PACKERS"], *parts[:end]))]
    return importlib.import_module(name)


class Quantized:
    """Values and zero points from 0 to 15, with scales [n, groups] that keep every weight exact."""

    def __init__(self, group, is_symmetric=False):
        torch.manual_seed(0)
        self.group, self.values = group, torch.randint(16, (N, K))
        self.scales = (2.0 ** torch.randint(-4, 0, (N, K // group))).half()
        self.zeros = (
            torch.full(self.scales.shape, 8) if is_symmetric else torch.randint(1, 16, self.scales.shape)
        )
        self.layer = torch.nn.Linear(K, N, bias=False, dtype=torch.half)
        zeros, scales = (each.repeat_interleave(group, 1) for each in (self.zeros, self.scales))
        self.layer.weight.data = (self.values - zeros) * scales


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    sizes = {"m": K, "n": N, "k": K}
    shapes = [{**sizes, "dtype": "f16", "b_dtype": "i4", "zero_points": each} for each in (False, True)]
    shapes += [shapes[-1] | {"group_size": 0}, {**sizes, "b_dtype": "mxfp4"}]
    shapes += [shapes[-1] | {"dtype": "e4m3fn"}, {**sizes, "b_dtype": "e4m3fn", "scale": "channel"}]
    shapes += [
        {**sizes, "dtype": "e4m3fnuz", "scale": each, "out_dtype": "f32"}
        for each in ("tensor", "token_channel", "block")
    ]
    path = tmp_path_factory.mktemp("tuned") / "app.db"
    tunebook.tune("gemm", shapes, db=path, device="cpu", evals=1, quiet=True)
    return tunebook.Book(path)


def assert_holds(book, weight, source):
    assert torch.equal(book.gemm(torch.eye(K).half(), weight).T, source.layer.weight)


@pytest.mark.parametrize(("group", "is_symmetric"), [(128, False), (128, True), (K, False)])
def test_gptq(book, group, is_symmetric):
    source = Quantized(group, is_symmetric)
    packed = packer("auto_gptq.nn_modules.qlinear.qlinear_cuda_old").QuantLinear(4, group, K, N, False)
    packed.pack(source.layer, source.scales, source.zeros.half(), None)
    tensors = packed.qweight, packed.scales, packed.qzeros
    assert_holds(book, checkpoints.from_gptq(*tensors, packed.g_idx), source)
    if group < K:
        with pytest.raises(tunebook.ArgumentError, match="desc_act"):
            checkpoints.from_gptq(*tensors, packed.g_idx.flip(0))


def test_awq(book, monkeypatch):
    monkeypatch.setitem(sys.modules, "awq.utils.utils", types.SimpleNamespace(get_best_device=lambda: "cpu"))
    source = Quantized(128)
    kind = packer("awq.modules.linear.gemm").WQLinear_GEMM
    packed = kind.from_linear(source.layer, 4, 128, scales=source.scales.T, zeros=source.zeros.T.half())
    assert_holds(book, checkpoints.from_awq(packed.qweight, packed.scales, packed.qzeros), source)


@pytest.mark.parametrize("group", [128, K])
def test_compressed_tensors(book, group):
    from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32

    source = Quantized(group)
    weight, zeros = (
        pack_to_int32((source.values - 8).char(), 4),
        pack_to_int32((source.zeros - 8).char(), 4, 0),
    )
    assert_holds(book, checkpoints.from_compressed_tensors(weight, source.scales, zeros), source)
    with pytest.raises(tunebook.ArgumentError, match="must be a matrix of int32"):
        checkpoints.from_compressed_tensors(weight.view(torch.uint8), source.scales)


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
@pytest.mark.parametrize("method", ["reorder", "order"])
@pytest.mark.parametrize("scheme", ["per_group", "per_channel"])
def test_quark(book, dtype, method, scheme):
    packer("quark.torch.quantization.constants")  # before its package would compile kernels
    source, offset = Quantized(128 if scheme == "per_group" else K), 8 * (dtype == "int4")
    pack = packer("quark.torch.utils.pack").create_pack_method(scheme, dtype)
    weight, zeros = (
        pack.pack((each - offset).int().squeeze(1), method == "reorder")
        for each in (source.values, source.zeros)
    )
    scales = pack.transpose(source.scales.squeeze(1))
    assert_holds(book, checkpoints.from_quark(weight, scales, zeros, dtype=dtype, pack_method=method), source)


def test_mxfp4_and_fp8_weights_meet_activations_of_another_type(book):
    eye, nibbles = torch.eye(K).bfloat16(), torch.randint(16, (N, K))
    exponents = torch.randint(120, 130, (N, K // 32))
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    expected = torch.cat([magnitudes, -magnitudes])[nibbles] * 2.0 ** (exponents - 127).repeat_interleave(
        32, 1
    )
    weight = checkpoints.from_mxfp4((nibbles[:, ::2] + 16 * nibbles[:, 1::2]).byte(), exponents.byte())
    assert torch.equal(book.gemm(eye, weight).T.float(), expected)
    by_token = 2.0 ** torch.randint(-4, 4, (K,))
    found = book.gemm(eye.to(torch.float8_e4m3fn), weight, a_scale=by_token)
    assert torch.equal(found.T.float(), expected * by_token)

    values, scales = torch.randn(N, K).to(torch.float8_e4m3fn), 2.0 ** torch.randint(-4, 4, (N, 1))
    assert torch.equal(
        book.gemm(eye, checkpoints.from_fp8(values, scales)).T.float(), values.float() * scales
    )


@pytest.mark.parametrize(("scales", "input_scales"), [((), (1,)), ((N, 1), (K,)), ((1, 2), (K, 2))])
def test_every_fp8_value_survives_the_way_to_gfx942(book, scales, input_scales):
    bits = (torch.arange(N * K) % 256).byte().view(N, K)
    weight = bits.masked_fill(bits & 0x7F == 0x7F, 0).view(torch.float8_e4m3fn)
    scale = 2.0 ** torch.randint(-4, 4, scales)
    converted = checkpoints.from_fp8(weight, scale, dtype=torch.float8_e4m3fnuz)
    eye = torch.eye(K).to(torch.float8_e4m3fnuz)
    found = book.gemm(eye, converted, a_scale=torch.ones(input_scales), out_dtype=torch.float32)
    assert torch.equal(
        found.T, weight.float() * (scale.repeat_interleave(128, 1) if scales == (1, 2) else scale)
    )
