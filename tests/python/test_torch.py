"""tunebook.linear, the layer swap, and the custom ops under torch.compile and graphs."""

import copy
import pickle
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from conftest import K, M, N, whole
from torch import nn
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

import tunebook


@pytest.fixture(autouse=True)
def forget_the_database():
    yield
    tunebook.use(None)
    torch.compiler.reset()


@pytest.fixture
def always(launches, databases, device):
    """Our kernels run wherever they can."""
    return tunebook.use(databases(device), only_if_faster=False)


def uses_pytorchs_kernel(call):
    with mock.patch.object(F, "linear", wraps=F.linear) as theirs:
        call()
    return theirs.called


def test_ours_runs_only_on_shapes_where_it_beat_the_vendor(winning, device):
    weight = whole(N, K, device=device)
    tunebook.use(winning)
    for tokens, is_ours in [((M,), True), ((2, M // 2), True), ((M + 1,), False)]:
        x = whole(*tokens, K, device=device)
        assert torch.equal(tunebook.linear(x, weight), F.linear(x, weight))
        assert uses_pytorchs_kernel(lambda x=x: tunebook.linear(x, weight)) != is_ours


def test_pytorchs_kernel_stays_without_a_database_or_a_vendors_time(databases):
    for database in (None, databases("cpu")):
        tunebook.use(database)
        assert uses_pytorchs_kernel(lambda: tunebook.linear(whole(M, K), whole(N, K)))


CASES = {
    "a vector": (True, lambda w: (w(K), w(N, K))),
    "four axes": (True, lambda w: (w(2, 1, 3, K), w(N, K), w(N))),
    "padded rows": (True, lambda w: (w(2, 3, K + 1)[..., 1:], w(N, K + 8)[:, :K])),
    "the last token": (True, lambda w: (w(2, 3, K)[:, -1:], w(N, K))),
    "no depth": (True, lambda w: (w(3, 0), w(N, 0), w(N))),
    "no tokens": (None, lambda w: (w(2, 0, K), w(N, K))),
    "uneven rows": (False, lambda w: (w(3, 2, K).transpose(0, 1), w(N, K))),
    "transposed weights": (False, lambda w: (w(M, K), w(K, N).T)),
    "a vector of weights": (False, lambda w: (w(M, K), w(K))),
    "a bias for each row": (False, lambda w: (w(N, K), w(N, K), w(N, 1))),
    "one bias for all": (False, lambda w: (w(M, K), w(N, K), w(1))),
    "float64": (False, lambda w: (w(M, K).double(), w(N, K).double())),
}


@pytest.mark.parametrize("case", CASES)
def test_linear_gives_what_pytorchs_does(always, device, case):
    is_ours, make = CASES[case]
    arguments = make(lambda *shape: whole(*shape, device=device))
    assert torch.equal(tunebook.linear(*arguments), F.linear(*arguments))
    assert is_ours is None or uses_pytorchs_kernel(lambda: tunebook.linear(*arguments)) != is_ours


def test_linear_fails_as_pytorchs_does(always, device):
    x = whole(M, K, device=device)
    for weight in (whole(N, K - 1, device=device), whole(N, K, dtype=torch.float32, device=device)):
        with pytest.raises(RuntimeError, match=r"mat1 and mat2|m1 and m2"):
            tunebook.linear(x, weight)


def test_transforms_and_other_kinds_of_tensor_see_pytorchs_operator(databases):
    tunebook.use(databases("cpu"), only_if_faster=False)
    x, weight = whole(M, K, dtype=torch.float32), whole(N, K, dtype=torch.float32)
    expected = F.linear(x, weight)
    with torch.autocast("cpu"):
        assert tunebook.linear(x, weight).dtype == torch.bfloat16
    assert torch.equal(torch.vmap(lambda row: tunebook.linear(row, weight))(x), expected)
    with forward_ad.dual_level():
        dual = tunebook.linear(forward_ad.make_dual(x, x), weight)
        assert torch.equal(forward_ad.unpack_dual(dual).tangent, expected)
    with FlopCounterMode(display=False) as counter:
        tunebook.linear(x, weight)
    assert counter.get_total_flops() == 2 * M * N * K
    assert tunebook.linear(x.to("meta"), weight.to("meta")).shape == (M, N)
    assert torch.equal(tunebook.linear(x, weight.to_sparse()), expected)
    layer = tunebook.Linear(K, N, bias=False)
    for convert in (torch.jit.script, torch.fx.symbolic_trace, lambda each: torch.jit.trace(each, -x)):
        with torch.no_grad():
            assert torch.equal(convert(layer)(x), F.linear(x, layer.weight, layer.bias))


def test_gradients_are_pytorchs(always, launches, device):
    inputs = [whole(*shape, device=device).requires_grad_() for shape in ((2, 3, K), (N, K), (N,))]
    seed = whole(2, 3, N, device=device)
    found, expected = (torch.autograd.grad(f(*inputs), inputs, seed) for f in (tunebook.linear, F.linear))
    assert all(map(torch.equal, found, expected))
    assert launches()


def make_model(device):
    model = nn.Sequential(nn.Linear(K, N), nn.ReLU(), nn.Linear(N, 8, bias=False)).to(device, torch.bfloat16)
    model.load_state_dict({name: whole(*value.shape) for name, value in model.state_dict().items()})
    return model.requires_grad_(False)


def test_a_swapped_model_keeps_its_parameters_hooks_and_results(always, launches, device):
    model, x = make_model(device), whole(M, K, device=device)
    expected, parameters, seen = model(x), list(model.parameters()), []
    assert tunebook.swap_linears(nn.ModuleList([model, model, nn.LazyLinear(3)])) == 2
    assert torch.equal(pickle.loads(pickle.dumps(copy.deepcopy(model)))(x), expected)
    model[0].register_forward_hook(lambda *_: seen.append(True))
    assert torch.equal(model(x), expected)
    assert seen
    assert all(new is old for new, old in zip(model.parameters(), parameters, strict=True))
    assert len(launches()) == 2


@pytest.mark.parametrize(("tokens", "dynamic", "ours"), [(M, False, 1), (M + 1, False, 0), (M + 1, True, 1)])
def test_a_compiled_graph_has_our_op_only_where_it_may_win(winning, device, tokens, dynamic, ours):
    model, x = make_model(device), whole(tokens, K, device=device)
    expected, counts = model(x), []

    def backend(graph, _):
        counts.append(sum("tunebook" in str(node.target) for node in graph.graph.nodes))
        return graph

    tunebook.swap_linears(model)
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=dynamic)
    for database in (None, winning):
        tunebook.use(database)
        assert torch.equal(compiled(x), expected)
    assert counts == [0, ours]


def test_custom_ops_meet_pytorchs_own_checks(always, device):
    x, weight, bias = (whole(*shape, device=device) for shape in ((2, 3, K), (N, K), (N,)))
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(torch.ops.tunebook.gemm, (x[0], weight, bias), test_utils=checks)
    torch.library.opcheck(torch.ops.tunebook.gemm, (x, weight.expand(2, N, K)), test_utils=checks)
    torch.library.opcheck(
        tunebook.custom_op(always.op("sums")), (x[0].float(), bias[:3].float(), 2.0, 1), test_utils=checks
    )
    torch.library.opcheck(torch.ops.tunebook.linear, (x.requires_grad_(), weight, bias))


def test_the_gemm_op_has_pytorchs_gradients_or_refuses(always, device):
    inputs = [whole(*shape, device=device).requires_grad_() for shape in ((M, K), (N, K), (N,))]
    dy = whole(M, N, device=device)
    for count in (2, 3):
        given = inputs[:count]
        found, expected = (
            torch.autograd.grad(f(*given), given, dy) for f in (torch.ops.tunebook.gemm, F.linear)
        )
        torch.testing.assert_close(found, expected)
    packed = tunebook.pack_int4(whole(N, K, device=device).to(torch.int8))
    y = torch.ops.tunebook.gemm(inputs[0], packed, b_scale=whole(K // 128, N, device=device))
    with pytest.raises(tunebook.ArgumentError, match="no gradients"):
        y.backward(dy)


def test_every_custom_op_survives_the_compiler(always, launches, device):
    sums = tunebook.custom_op(always.op("sums"))

    def block(x, weight):
        y = tunebook.linear(x, weight) + torch.ops.tunebook.gemm(x, weight)
        total = x.new_empty(x.shape[0], dtype=torch.float32)
        sums(y.float(), total, 0.5, 1)
        return total

    # On a GPU: Inductor with CUDA graphs. Its CPU code takes half a minute to compile.
    how = {"backend": "aot_eager"} if device == "cpu" else {"mode": "reduce-overhead"}
    compiled = torch.compile(block, fullgraph=True, **how)
    weight = whole(N, K, device=device)
    for tokens in (M, M, M, 9, 9, 9, 11):
        x = whole(tokens, K, device=device)
        assert torch.equal(compiled(x, weight), F.linear(x, weight).float().sum(1) + 1)
    assert any("gemm m=11" in line for line in launches())


def test_gpu_graphs_capture_first_launches_and_outlive_the_book(databases, device):
    x, weight = whole(7, K, device=device), whole(N, K, device=device)
    graph = torch.cuda.CUDAGraph()
    book = tunebook.use(databases(device), only_if_faster=False)
    with torch.cuda.graph(graph):
        total = book.op("sums")(tunebook.linear(x, weight).float(), None, 1, 0)
    del book
    tunebook.use(None)
    for _ in range(2):
        x.copy_(whole(7, K))
        graph.replay()
        assert torch.equal(total, F.linear(x, weight).float().sum(1))


def test_gpu_compare_rotates_its_operands_and_times_the_device(device):
    x, addresses = torch.ones(2048, 8200, device=device)[:, :8192], set()

    def once(x):
        assert x.stride() == (8200, 1)
        addresses.add(x.data_ptr())
        return x + 1

    assert tunebook.compare(once, lambda x: x + 1 + 1 + 1, x, rounds=5).verdict == "faster"
    assert len(addresses) * x.numel() * 4 >= 512 << 20
