"""Attention against PyTorch's in float64, gradients too, on the CPU and on a GPU if there is one."""

import itertools
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from conftest import spread

import tunebook
from tunebook import functional

HEADS = {"tokens": 24, "heads": 4, "kv_heads": 2, "head_dim": 64}


@pytest.fixture(scope="session")
def attention_book(device, tmp_path_factory):
    path = tmp_path_factory.mktemp("attention") / "attention.db"
    place = "cpu" if device == "cpu" else "hip:0" if torch.version.hip else "cuda:0"
    shapes = [
        {**HEADS, **each, "packed": [False, True], "sequences": 3}
        for each in ({"op": "attention", "lse": True}, {"op": "attention_backward"})
    ]
    tunebook.tune(None, shapes, db=path, device=place, evals=1, quiet=True)
    return tunebook.Book(path)


@pytest.fixture
def qkv(attention_book, device):
    """Slices of one projection, as a model has them."""
    torch.manual_seed(0)
    tunebook.use(attention_book)
    yield torch.randn(24, 8, 64).to(device=device, dtype=torch.bfloat16).requires_grad_()
    tunebook.use(None)


def split(qkv):
    return qkv.split([4, 2, 2], dim=-2)


def pytorch(qkv, starts, window=99, scale=None):
    outputs = []
    for begin, end in itertools.pairwise(starts):
        mask = (
            torch.ones(end - begin, end - begin, dtype=torch.bool, device=qkv.device).tril().triu(1 - window)
        )
        q, k, v = (each.transpose(0, 1) for each in split(qkv[begin:end]))
        outputs.append(F.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True))
    return F.pad(torch.cat(outputs, 1).transpose(0, 1), (0, 0, 0, 0, 0, len(qkv) - starts[-1]))


def assert_near(found, expected):
    torch.testing.assert_close(found.double(), expected, rtol=2**-7, atol=2**-4 * expected.std().item())


def assert_same_with_gradients(found, qkv, *rule):
    exact = qkv.detach().double().requires_grad_()
    expected, d_o = pytorch(exact, *rule), torch.randn_like(found)
    assert_near(found, expected)
    assert_near(*torch.autograd.grad(found, qkv, d_o), *torch.autograd.grad(expected, exact, d_o.double()))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_batch_matches_pytorch(qkv, compiled):
    def ours(qkv):
        return functional.attention(*split(qkv.unflatten(0, (3, 8)))).flatten(0, 1)

    found = torch.compile(ours, backend="aot_eager", fullgraph=True)(qkv) if compiled else ours(qkv)
    assert_same_with_gradients(found, qkv, [0, 8, 16, 24])


def test_packed_sequences_with_a_window_match_pytorch_and_unused_tokens_get_zeros(qkv):
    starts = torch.tensor([0, 15, 15, 22], dtype=torch.int32, device=qkv.device)
    found, lse = functional.attention(*split(qkv), window=5, scale=0.2, q_starts=starts, lse=True)
    assert_same_with_gradients(found, qkv, [0, 15, 22], 5, 0.2)
    assert lse[0, 15].item() == pytest.approx(
        0.2 * (qkv[15, 0].double() @ qkv[15, 4].double()).item(), abs=1e-4
    )
    assert lse[:, 22:].isneginf().all()


@pytest.mark.parametrize(("head_dim", "value_dim"), [(128, 128), (256, 256), (192, 128)])
def test_every_head_size_and_few_tokens_match_pytorch(qkv, head_dim, value_dim):
    for tokens in range(1, 10):
        shapes = (tokens, 2, head_dim), (tokens, 1, head_dim), (tokens, 1, value_dim)
        given = [torch.randn(shape).to(qkv).requires_grad_() for shape in shapes]
        exact = [each.detach().double().requires_grad_() for each in given]
        found = functional.attention(*given)
        expected = F.scaled_dot_product_attention(
            *(each.transpose(0, 1) for each in exact), is_causal=True, enable_gqa=True
        ).transpose(0, 1)
        d_o = torch.randn_like(found)
        assert_near(found, expected)
        gradients = torch.autograd.grad(found, given, d_o), torch.autograd.grad(expected, exact, d_o.double())
        assert_near(*(torch.cat([each.flatten() for each in three]) for three in gradients))


def test_sinks_and_a_soft_cap_match_pytorch(qkv, device, tmp_path):
    place = "cpu" if device == "cpu" else "hip:0" if torch.version.hip else "cuda:0"
    shapes = [{**HEADS, "sinks": True, "capped": True}]
    tunebook.tune("attention", shapes, db=tmp_path / "sinks.db", device=place, evals=1, quiet=True)
    q, k, v = split(qkv.detach())
    sinks = torch.tensor([-torch.inf, 0, 1, 3]).to(q)
    found = tunebook.Book(tmp_path / "sinks.db").attention(q, k, v, sinks=sinks, soft_cap=1.5)
    k, v = (each.double().repeat_interleave(2, 1) for each in (k, v))
    scores = 1.5 * torch.tanh(torch.einsum("qhd,khd->hqk", q.double(), k) / 8 / 1.5)
    weights = scores.exp().tril()
    weights /= weights.sum(-1, keepdim=True) + sinks.double().exp()[:, None, None]
    assert_near(found, torch.einsum("hqk,khd->qhd", weights, v))


def test_queries_without_any_key_get_zeros_in_the_way_that_the_error_names(qkv, attention_book):
    q, k, v = split(qkv.detach())
    q_starts, k_starts = torch.tensor([[0, 24], [0, 0]], dtype=torch.int32, device=q.device)
    with pytest.raises(tunebook.ArgumentError, match="k_starts that leave it out"):
        attention_book.attention(q, k[:0], v[:0], lse=True)
    o, _ = attention_book.attention(q, k[:1], v[:1], q_starts=q_starts, k_starts=k_starts, lse=True)
    assert not o.any()


def test_rows_past_two_to_the_31_elements_are_right(qkv, attention_book):
    far = spread(qkv.detach()[:3])
    o, _ = attention_book.attention(*split(far), lse=True)
    assert_near(o, pytorch(far.double(), [0, 3]))


def test_the_command_in_the_error_adds_an_operator_that_the_file_lacks(databases, tmp_path, launches):
    path = shutil.copy(databases("cpu"), tmp_path / "Bob's $HOME.db")
    q = torch.ones(2, 1, 8, dtype=torch.bfloat16)
    with pytest.raises(tunebook.NotFoundError, match="has no operator") as error:
        tunebook.Book(path).attention(q, q, q, lse=True)
    command = str(error.value).partition("add it with: ")[2]
    subprocess.run(
        f"{shlex.quote(str(Path(sys.executable).parent))}/{command} --evals 1", shell=True, check=True
    )
    assert torch.equal(tunebook.Book(path).attention(q, q, q, lse=True)[0], q)
    assert ", exact: " in launches()[-1]


def test_gpu_graph_follows_lengths_that_change_after_its_capture(qkv, attention_book):
    qkv, starts = qkv.detach(), torch.tensor([0, 8, 16, 24], dtype=torch.int32, device="cuda")
    attention_book.attention(*split(qkv), q_starts=starts, lse=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found, _ = attention_book.attention(*split(qkv), q_starts=starts, lse=True)
    starts.copy_(torch.tensor([0, 1, 19, 19]))
    graph.replay()
    assert_near(found, pytorch(qkv.double(), [0, 1, 19]))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"scale": 0}, "must be positive"),
        ({"scale": 1e-50}, "must be positive"),
        ({"soft_cap": 0}, "soft_cap is 0, and must be positive"),
        ({"sequences": 5}, "only packed ones differ in length"),
        ({"q_starts": [0, 24]}, "vector of int32"),
        ({"k_starts": torch.zeros(2)}, "give both"),
        ({"q_starts": torch.zeros(3), "sequences": 3}, "sequences is 3, and q_starts has 3 entries"),
    ],
)
def test_bad_arguments_are_named(qkv, attention_book, keywords, message):
    with pytest.raises(tunebook.ArgumentError, match=message):
        attention_book.attention(*split(qkv.detach()), lse=True, **keywords)
