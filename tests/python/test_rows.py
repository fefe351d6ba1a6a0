"""The row operators against PyTorch's in float64, gradients too, on the CPU and on a GPU if there is one."""

import pytest
import torch
import torch.nn.functional as F

import tunebook
from tunebook import functional

TOKENS, WIDTH = 6, 256
ROPE = {"op": "rope", "heads": 4, "kv_heads": 2, "head_dim": 64, "rotary_dim": 32, "table_rows": 9}
ROWS = [
    {"op": "rmsnorm", "residual": True, "statistics": True},
    {"op": "rmsnorm", "out_dtype": "i8"},
    {"op": "rmsnorm_backward", "residual": True},
    {"op": "layernorm", "statistics": True},
    {"op": "layernorm_backward"},
    {"op": "activation", "function": "gelu", "gated": True},
    {"op": "activation_backward", "function": "gelu", "gated": True},
    {"op": "elementwise", "operation": "divide", "broadcast": ["row", "none", "column"]},
    {"op": "quantize", "out_dtype": ["i8", "i4"]},
    {"op": "quantize", "out_dtype": "fp8", "scale": "tensor", "dynamic": False},
    {"op": "dequantize", "in_dtype": "i4"},
]


@pytest.fixture(scope="session")
def rows_book(device, tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "rows.db"
    place = "cpu" if device == "cpu" else "hip:0" if torch.version.hip else "cuda:0"
    shapes = [{"tokens": TOKENS, "width": WIDTH, **each} for each in ROWS]
    shapes += [{"tokens": TOKENS, **ROPE, **each} for each in ({"backward": [False, True]}, {"cache": True})]
    shapes += [
        {"op": "gemm", "m": TOKENS, "n": 32, "k": WIDTH, **each}
        for each in ({"dtype": "i8"}, {"b_dtype": "i4"})
    ]
    tunebook.tune(None, shapes, db=path, device=place, evals=1, quiet=True)
    return tunebook.Book(path)


@pytest.fixture
def rows(rows_book):
    torch.manual_seed(0)
    yield tunebook.use(rows_book)
    tunebook.use(None)


def normal(device, *shape):
    return torch.randn(shape).to(device=device, dtype=torch.bfloat16)


def assert_close(found, expected, steps=1):
    bound = steps * 2**-7
    torch.testing.assert_close(found.double(), expected, rtol=bound, atol=bound * expected.std().item())


def assert_same_with_gradients(ours, theirs, *inputs):
    low = [each.clone().requires_grad_() for each in inputs]
    high = [each.double().requires_grad_() for each in inputs]
    found, expected = (torch.cat([y.flatten() for y in f(*xs)]) for f, xs in ((ours, low), (theirs, high)))
    assert_close(found, expected.detach())
    dy = torch.randn_like(found)
    for a, b in zip(
        torch.autograd.grad(found, low, dy), torch.autograd.grad(expected, high, dy.double()), strict=True
    ):
        assert_close(a, b, steps=2)


def rotated(x, cos_sin):
    cos, sin = cos_sin[:, None].double().chunk(2, dim=-1)
    u, v, rest = x.split([16, 16, 32], dim=-1)
    return torch.cat([u * cos - v * sin, v * cos + u * sin, rest], dim=-1)


@pytest.mark.parametrize("width", [WIDTH, 77])
@pytest.mark.parametrize("compiled", [False, True])
def test_the_norms_activation_and_division_match_pytorch_with_gradients(rows, device, width, compiled):
    def ours(x, residual, weight, bias, gate_up):
        y, total = functional.rms_norm(x, weight, 1e-3, residual=residual)
        centered = functional.layer_norm(x, weight, bias)
        return y, total, centered, functional.activation(gate_up, "gelu", gated=True)

    def theirs(x, residual, weight, bias, gate_up):
        gate, up = gate_up.chunk(2, dim=-1)
        y = F.rms_norm(x + residual, [width], weight, 1e-3)
        return y, x + residual, F.layer_norm(x, [width], weight, bias), F.gelu(gate) * up

    def divide(a, b):
        return [functional.elementwise("divide", a, b)]

    if compiled:
        backend = "aot_eager" if device == "cpu" else "inductor"
        ours, divide = (torch.compile(each, backend=backend, fullgraph=True) for each in (ours, divide))
    x, residual = normal(device, 2, 2, 5, width)
    assert_same_with_gradients(
        ours, theirs, x, residual, *normal(device, 2, width), normal(device, 2, 5, 2 * width)
    )
    assert_same_with_gradients(divide, lambda a, b: [a / b], x, normal(device, width).abs() + 1)


def test_rope_matches_pytorch_with_gradients(rows, device):
    table, positions = torch.randn(9, 32, device=device), torch.tensor([8, 0, 3, 3, 1], device=device)
    assert_same_with_gradients(
        lambda q, k: functional.rope(q, k, table, positions),
        lambda q, k: (rotated(q, table[positions]), rotated(k, table[positions])),
        normal(device, 5, 4, 64),
        normal(device, 5, 2, 64),
    )


def test_rope_works_inside_a_fused_qkv_and_fills_a_cache_of_any_layout(rows, device):
    table, positions = torch.randn(9, 32, device=device), torch.tensor([8, 0, 3], device=device)
    qkv = normal(device, 3, 8, 64)
    before = qkv.double()
    k_cache, v_cache = torch.zeros(2, 5, 2, 4, 64, dtype=qkv.dtype, device=device).transpose(2, 3)
    q, k, v = qkv.split([4, 2, 2], dim=1)
    slots = torch.tensor([13, -1, 2], device=device)
    rows.rope(q, k, table, positions, v=v, k_cache=k_cache, v_cache=v_cache, slots=slots)
    assert_close(qkv[:, :6], rotated(before[:, :6], table[positions]))
    assert torch.equal(v.double(), before[:, 6:])
    for cache, source in ((k_cache, k), (v_cache, v)):
        expected = torch.zeros_like(cache)
        expected[3, 1], expected[0, 2] = source[0], source[2]
        assert torch.equal(cache, expected)


def test_quantized_outputs_feed_gemm_as_they_are(rows, device):
    x, gain, weight = normal(device, TOKENS, WIDTH), normal(device, WIDTH), normal(device, 32, WIDTH)
    a, a_scale = rows.rmsnorm(x, gain, out_dtype=torch.int8)
    b, b_scale = rows.quantize(weight, torch.int8)
    exact = F.rms_norm(x.double(), [WIDTH], gain.double(), 1e-5) @ weight.double().T
    assert_close(rows.gemm(a, b, a_scale=a_scale, b_scale=b_scale), exact, steps=8)

    packed, scales = rows.quantize(weight, "i4")
    restored = rows.dequantize(packed, scales, torch.bfloat16)
    assert (restored - weight).abs().max() < 0.55 * scales.max()
    assert_close(rows.gemm(x, packed, b_scale=scales), x.double() @ restored.double().T)


def test_a_static_scale_gives_pytorchs_own_8_bit_floats(rows, device):
    x = normal(device, TOKENS, WIDTH)
    y = rows.quantize(x, "fp8", given_scale=torch.tensor(1 / 32, device=device))
    assert torch.equal(y.view(torch.uint8), (x.float() * 32).to(y.dtype).view(torch.uint8))


@pytest.mark.parametrize(
    "shapes",
    [
        ((8, 1), (8,)),
        ((8,), (8, 1)),
        ((2, 4, 8), (4, 8)),
        ((2, 4, 8), (2, 1, 1)),
        ((4, 8), ()),
        ((8,), (3, 8)),
    ],
)
def test_operands_are_broadcast_as_in_pytorch(rows, device, shapes):
    a, b = normal(device, *shapes[0]), normal(device, *shapes[1]).abs() + 1
    assert functional.elementwise("divide", a, b).shape == (a / b).shape
    low, high = (
        [each.to(dtype, copy=True).requires_grad_() for each in (a, b)] for dtype in (a.dtype, torch.double)
    )
    found, expected = functional.elementwise("divide", *low), high[0] / high[1]
    torch.testing.assert_close(
        (found, *torch.autograd.grad(found.sum(), low)),
        (expected, *torch.autograd.grad(expected.sum(), high)),
        rtol=2**-6,
        atol=2**-5,
        check_dtype=False,
    )


def test_operands_that_do_not_broadcast_are_refused(rows, device):
    a, b = normal(device, 2, 4, WIDTH), normal(device, 4, 2, WIDTH)
    with pytest.raises(RuntimeError, match="must match"):
        functional.elementwise("divide", a, b)
    with pytest.raises(RuntimeError, match="must match"):
        functional.rms_norm(a, a[0, 0], residual=b)
    with pytest.raises(tunebook.ArgumentError, match="only b is broadcast"):
        rows.elementwise("divide", normal(device, 8, 1), normal(device, 8))


def test_an_output_may_be_the_input_that_it_replaces_and_no_other(rows, device):
    a, b = normal(device, WIDTH, WIDTH), normal(device, WIDTH, WIDTH)
    expected = rows.elementwise("divide", a, b)
    assert torch.equal(rows.elementwise("divide", a, b, out=a), expected)
    with pytest.raises(tunebook.ArgumentError, match="y is written, and cannot be at the address of b"):
        rows.elementwise("divide", a, b[0], out=b)


def test_nan_shows_in_the_scale_of_its_row(rows, device):
    x = normal(device, TOKENS, WIDTH)
    x[1, 77] = x[4, 0] = torch.nan
    for scales in (rows.quantize(x, "i8")[1], rows.rmsnorm(x, x[0], out_dtype="i8")[1]):
        assert scales.isnan().flatten().tolist() == x.isnan().any(1).tolist()


def test_mistakes_name_the_argument(rows, device):
    x = normal(device, TOKENS, WIDTH)
    with pytest.raises(tunebook.ArgumentError, match="weight has the shape"):
        rows.rmsnorm(x, normal(device, 7), out_dtype="i8")
    with pytest.raises(tunebook.NotFoundError, match="--op activation tokens=6 width=256"):
        rows.activation(x, "gelu_tanh")
    with pytest.raises(tunebook.NotFoundError, match=r"--op rope tokens=6 .* table_rows=9 "):
        tunebook.Book().rope(x[:, None], x[:, None], normal(device, 9, WIDTH))


def test_each_fake_has_the_types_and_shapes_of_the_real_outputs(rows, device):
    x, wide, weight = (normal(device, *shape) for shape in ((5, WIDTH), (5, 2 * WIDTH), (WIDTH,)))
    each_row, table = torch.rand(5, device=device), torch.randn(9, 32, device=device)
    q, k, positions = normal(device, 5, 4, 64), normal(device, 5, 2, 64), torch.arange(5, device=device)
    for name, *arguments in (
        ("norm", x, weight, None, x, 1e-5, False, True),
        ("norm", x, weight, weight, None, 1e-5, True, True),
        ("norm_backward", x, x, weight, each_row, None, x, False),
        ("norm_backward", x, x, weight, each_row, each_row, None, True),
        ("activation", wide, "gelu", True),
        ("activation_backward", x, wide, "gelu", True),
        ("elementwise", "divide", x, x[:1]),
        ("rope", q, k, table, positions, False, False),
    ):
        torch.library.opcheck(getattr(torch.ops.tunebook, name), arguments, test_utils="test_faketensor")
