"""Attention over a paged cache against PyTorch's in float64, on the CPU and on a GPU if there is one."""

import pytest
import torch

import tunebook

BATCH, WIDTH, PAGE, HEADS = 3, 20, 16, 4


@pytest.fixture(scope="session")
def decode_book(device, tmp_path_factory):
    path = tmp_path_factory.mktemp("decode") / "decode.db"
    place = "cpu" if device == "cpu" else "hip:0" if torch.version.hip else "cuda:0"
    shape = {"batch": BATCH, "heads": HEADS, "context": WIDTH * PAGE}
    shapes = [
        {"op": "paged_attention", "kv_heads": 2, "head_dim": 64, **shape},
        {"op": "mla_decode", **shape},
    ]
    tunebook.tune(None, shapes, db=path, device=place, evals=1, quiet=True)
    return tunebook.Book(path)


def paged(device, *row):
    torch.manual_seed(0)
    table = torch.randperm(70, dtype=torch.int32)[: BATCH * WIDTH].view(BATCH, WIDTH)
    return torch.randn(70, *row).to(device, torch.bfloat16), table.to(device)


def check(out, q, k, v, table, lengths, scale, window=0):
    new = len(q) // BATCH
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


def test_mla_decode_takes_its_values_from_the_start_of_its_keys(decode_book, device):
    cache, table = paged(device, PAGE, 576)
    q = torch.randn(BATCH, HEADS, 576).to(cache)
    lengths = torch.tensor([17, 300, 1], dtype=torch.int32, device=device)
    out = decode_book.mla_decode(q, cache, table, lengths, 0.05)
    check(out, q, cache[:, :, None], cache[:, :, None, :512], table, lengths, 0.05)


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
