"""Attention over a paged cache against PyTorch's in float64, on the CPU and on a GPU if there is one."""

import pytest
import torch
from conftest import spread

import tunebook

BATCH, WIDTH, PAGE, HEADS = 3, 20, 16, 4


@pytest.fixture(scope="session")
def decode_path(device, tmp_path_factory):
    path = tmp_path_factory.mktemp("decode") / "decode.db"
    place = "cpu" if device == "cpu" else "hip:0" if torch.version.hip else "cuda:0"
    shape = {"batch": BATCH, "heads": HEADS, "context": WIDTH * PAGE}
    shapes = [
        {"op": "paged_attention", "kv_heads": 2, "head_dim": 64, **shape},
        {"op": "mla_decode", **shape},
        {"op": "paged_prefill", "tokens": 40, "kv_heads": 2, "head_dim": 64, **shape},
    ]
    tunebook.tune(None, shapes, db=path, device=place, evals=1, quiet=True)
    return path


@pytest.fixture
def decode_book(decode_path):
    return tunebook.Book(decode_path)


def paged(device, *row):
    torch.manual_seed(0)
    table = torch.randperm(70, dtype=torch.int32)[: BATCH * WIDTH].view(BATCH, WIDTH)
    return torch.randn(70, *row).to(device, torch.bfloat16), table.to(device)


def check(out, q, k, v, table, lengths, scale, window=0):
    new = len(q) // len(table)
    for token, query in enumerate(q.double()):
        seen = max(0, int(lengths[token // new]) - (new - 1 - token % new))
        keys, values = (
            each[table[token // new]]
            .flatten(0, 1)[:seen][-window:]
            .double()
            .repeat_interleave(HEADS // each.shape[2], 1)
            for each in (k, v)
        )
        weights = (torch.einsum("hd,shd->hs", query, keys) * scale).softmax(-1)
        torch.testing.assert_close(
            out[token].double(), torch.einsum("hs,shd->hd", weights, values), atol=0.01, rtol=0.01
        )


@pytest.mark.parametrize(("new", "window"), [(1, 0), (4, 0), (4, 100)])
def test_paged_attention_reads_a_cache_whose_heads_come_before_its_slots(decode_book, device, new, window):
    both, table = paged(device, 2, 2, PAGE, 64)
    k, v = both.transpose(2, 3).unbind(1)
    q = torch.randn(BATCH * new, HEADS, 64).to(k)
    lengths = torch.tensor([WIDTH * PAGE, 0, 3], dtype=torch.int32, device=device)
    out = decode_book.paged_attention(q, k, v, table, lengths, window=window)
    check(out, q, k, v, table, lengths, 1 / 8, window)
    with pytest.raises(tunebook.ArgumentError, match="cannot share equally"):
        decode_book.paged_attention(q[1:], k, v, table, lengths)


@pytest.mark.parametrize("window", [0, 20])
def test_paged_prefill_serves_a_chunk_beside_decodes_from_keys_and_values_in_one_row(
    decode_book, device, window
):
    both, table = paged(device, PAGE, 2, 128)
    k, v = both.chunk(2, -1)
    q = torch.randn(40, HEADS, 64).to(k)
    lengths = torch.tensor([77, WIDTH * PAGE, 2], dtype=torch.int32, device=device)
    starts = torch.tensor([0, 1, 34, 38], dtype=torch.int32, device=device)
    out = decode_book.paged_prefill(q, k, v, table, lengths, starts, window=window)
    for index in range(BATCH):
        own, one = slice(*starts[index : index + 2].tolist()), slice(index, index + 1)
        check(out[own], q[own], k, v, table[one], lengths[one], 1 / 8, window)
    assert not out[38:].any()
    for wrong, cause in [({"scale": -1}, "must be positive"), ({"q_starts": starts[1:]}, "q_starts")]:
        with pytest.raises(tunebook.ArgumentError, match=cause):
            decode_book.paged_prefill(q, k, v, table, lengths, **{"q_starts": starts} | wrong)


def test_mla_decode_takes_its_values_from_the_start_of_its_keys(decode_book, device):
    cache, table = paged(device, PAGE, 576)
    q = torch.randn(BATCH, HEADS, 576).to(cache)
    lengths = torch.tensor([17, 300, 1], dtype=torch.int32, device=device)
    out = decode_book.mla_decode(q, cache, table, lengths, 0.05)
    check(out, q, cache[:, :, None], cache[:, :, None, :512], table, lengths, 0.05)


@pytest.mark.parametrize(("window", "scale"), [(1, 0.1), (0, 0.0), (0, -0.1)])
def test_lengths_out_of_range_are_clamped_in_a_cache_past_two_to_the_31_elements(
    decode_book, device, window, scale
):
    k, table = paged(device, PAGE, 2, 64)
    q = torch.randn(BATCH, HEADS, 64).to(k)
    table[2, 0] = len(k) - 1
    lengths = torch.tensor([2**31 - 1, -(2**31), 5], dtype=torch.int32, device=device)
    out = decode_book.paged_attention(q, spread(k), k, table, lengths, scale=scale, window=window)
    check(out, q, k, k, table, lengths.clamp(0, WIDTH * PAGE), scale, window)


def test_every_small_batch_is_right_and_the_tuned_one_is_an_exact_match(decode_path, device, launches):
    book = tunebook.Book(decode_path)
    k = paged(device, PAGE, 2, 64)[0][: BATCH * WIDTH]
    for batch in range(1, 10):
        table = torch.randint(len(k), (batch, WIDTH), dtype=torch.int32, device=device)
        q = torch.randn(batch, HEADS, 64).to(k)
        lengths = torch.arange(batch, 0, -1, dtype=torch.int32, device=device)
        check(book.paged_attention(q, k, k, table, lengths), q, k, k, table, lengths, 1 / 8)
        assert (", exact: " in launches()[-1]) == (batch == BATCH)


def test_gpu_graph_stays_right_when_the_lengths_change(decode_book, device):
    k, table = paged(device, PAGE, 2, 64)
    q = torch.randn(BATCH, HEADS, 64).to(k)
    lengths = torch.ones(BATCH, dtype=torch.int32, device=device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = decode_book.paged_attention(q, k, k, table, lengths)
    for length in range(1, 10):
        lengths.copy_(torch.tensor([length, 35 * length, 9 - length]))
        graph.replay()
        check(out, q, k, k, table, lengths, 1 / 8)
