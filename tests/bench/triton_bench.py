"""A Triton matmul tuned by Tunebook, against triton.autotune on the configs of Triton's tutorial for NVIDIA.

    python tests/bench/triton_bench.py

Both start with nothing compiled. Triton goes first, and Tunebook's budget is the time that it took. The
winners are checked, and timed in turns from graphs whose operands do not fit in the cache. Then the host's
time for a launch is compared. Tunebook's budget is cut if the whole would take longer than --seconds.
"""

import time

STARTED = time.perf_counter()

# ruff: noqa: E402
import argparse
import functools
import os
import statistics
import sys
import tempfile

CACHE = tempfile.TemporaryDirectory()
os.environ["TRITON_CACHE_DIR"] = CACHE.name

import torch
import triton
import triton.language as tl

import tunebook

DEVICE = "cuda"
SHAPES = [(1024, 1024, 1024), (64, 4096, 4096), (4096, 4096, 4096)]  # m, n and k
TUTORIAL = [
    (128, 256, 64, 3, 8), (64, 256, 32, 4, 4), (128, 128, 32, 4, 4), (128, 64, 32, 4, 4),
    (64, 128, 32, 4, 4), (128, 32, 32, 4, 4), (64, 32, 32, 5, 2), (32, 64, 32, 5, 2),
    (128, 256, 128, 3, 8), (256, 128, 128, 3, 8), (256, 64, 128, 4, 4), (64, 256, 128, 4, 4),
    (128, 128, 128, 4, 4), (128, 64, 64, 4, 4), (64, 128, 64, 4, 4), (128, 32, 64, 4, 4),
]  # fmt: skip
SPACE = {
    "TILE_M": [32, 64, 128, 256],
    "TILE_N": [32, 64, 128, 256],
    "TILE_K": [64, 128, 256],
    "BAND": 8,
    "num_stages": [3, 4, 6],
    "num_warps": [4, 8],
}
REQUIRE = [
    "256 * num_warps <= TILE_M * TILE_N <= 4096 * num_warps",  # 8 to 128 sums for each thread
    "2 * num_stages * (TILE_M + TILE_N) * TILE_K <= shared_memory",
]


@triton.jit
def matmul(
    a, b, c, M, N, K, a_row, a_column, b_row, b_column, c_row, c_column,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, BAND: tl.constexpr,
):  # fmt: skip
    """The tutorial's method: bands of tiles, rows and columns that wrap around, and masks only along K."""
    band_tiles = BAND * tl.cdiv(N, TILE_N)
    top = tl.program_id(0) // band_tiles * BAND
    place = tl.program_id(0) % band_tiles
    height = min(tl.cdiv(M, TILE_M) - top, BAND)
    rows = (top + place % height) * TILE_M + tl.arange(0, TILE_M)
    columns = place // height * TILE_N + tl.arange(0, TILE_N)
    depth = tl.arange(0, TILE_K)
    left = a + ((rows % M)[:, None] * a_row + depth[None, :] * a_column)
    right = b + (depth[:, None] * b_row + (columns % N)[None, :] * b_column)
    sums = tl.zeros((TILE_M, TILE_N), tl.float32)
    for step in range(0, tl.cdiv(K, TILE_K)):
        inside = depth < K - step * TILE_K
        sums = tl.dot(tl.load(left, inside[None, :], 0.0), tl.load(right, inside[:, None], 0.0), sums)
        left += TILE_K * a_column
        right += TILE_K * b_row
    is_stored = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(c + rows[:, None] * c_row + columns[None, :] * c_column, sums.to(tl.float16), is_stored)


autotuned = triton.autotune(
    [
        triton.Config({"TILE_M": m, "TILE_N": n, "TILE_K": k, "BAND": 8}, num_stages=stages, num_warps=warps)
        for m, n, k, stages, warps in TUTORIAL
    ],
    key=["M", "N", "K"],
)(matmul)


def operands(m, n, k):
    return [torch.randn(shape, device=DEVICE, dtype=torch.half) for shape in ((m, k), (k, n), (m, n))]


def by_triton(a, b, c):
    (m, k), n = a.shape, b.shape[1]
    autotuned[lambda tile: (triton.cdiv(m, tile["TILE_M"]) * triton.cdiv(n, tile["TILE_N"]),)](
        a, b, c, m, n, k, k, 1, n, 1, n, 1
    )


def tune_with_tunebook(samples, seconds):
    strides = {"a_row": "K", "a_column": 1, "b_row": "N", "b_column": 1, "c_row": "N", "c_column": 1}
    return tunebook.tune_kernel(
        matmul,
        [{"a": a, "b": b, "c": c, **strides} for a, b, c in samples],
        SPACE,
        shapes={"a": "M, K", "b": "K, N", "c": "M, N"},
        grid="ceil_div(M, TILE_M) * ceil_div(N, TILE_N)",
        require=REQUIRE,
        reference=lambda a, b: a.float() @ b.float(),
        out="c",
        budget=f"{max(int(seconds), 1)}s",
    )


def is_right(launch, a, b, c):
    launch(a, b, c.fill_(float("nan")))
    expected = a.double() @ b.double()
    bound = 2**-10 * expected.abs() + 2**-12 * expected.square().mean().sqrt()
    return bool(((c - expected).abs() <= bound).all())


def device_us(launches, shape):
    """Gives each one's median time."""
    m, n, k = shape
    copies = [operands(*shape) for _ in range(max(4, (400 << 20) // (2 * (m * k + k * n + m * n))))]
    graphs = [torch.cuda.CUDAGraph() for _ in launches]
    for graph, launch in zip(graphs, launches, strict=True):
        launch(*copies[0])
        with torch.cuda.graph(graph):
            for each in copies:
                launch(*each)
        graph.replay()
    spans = [[] for _ in graphs]
    for turn in range(21 * len(graphs)):
        index = (turn + turn // len(graphs)) % len(graphs)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graphs[index].replay()
        end.record()
        spans[index].append((start, end))
    torch.cuda.synchronize()
    return [
        statistics.median(start.elapsed_time(end) for start, end in each) * 1e3 / len(copies)
        for each in spans
    ]


def host_us(calls):
    """Gives each one's median time, in bursts that are too short to fill the device's queue."""
    times = [[] for _ in calls]
    for _ in range(15):
        for call, own in zip(calls, times, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(200):
                call()
            own.append((time.perf_counter() - start) / 200 * 1e6)
    return [statistics.median(each) for each in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=45)
    limit = parser.parse_args().seconds
    sys.stdout.reconfigure(line_buffering=True)
    torch.manual_seed(0)
    samples = [operands(*shape) for shape in SHAPES]
    samples[0][0].float() @ samples[0][1].float()  # starting PyTorch's libraries is no part of either's time
    torch.cuda.synchronize()
    print(
        f"{torch.cuda.get_device_name()}, {len(os.sched_getaffinity(0))} cores, Triton {triton.__version__}"
    )

    start, configs = time.perf_counter(), []
    for sample in samples:
        by_triton(*sample)
        configs.append(autotuned.best_config.all_kwargs())
    torch.cuda.synchronize()
    theirs = time.perf_counter() - start
    print(f"triton.autotune took {theirs:.1f} s")

    # A run may go on for a second past its budget, and what follows it takes less than four.
    start = time.perf_counter()
    op = tune_with_tunebook(samples, max(min(theirs, limit - (start - STARTED) - 4) - 1, 4))
    ours = time.perf_counter() - start
    print(f"tunebook.tune_kernel took {ours:.1f} s")

    ratios, all_right = [], True
    for (m, n, k), sample, config in zip(SHAPES, samples, configs, strict=True):
        right = [is_right(launch, *sample) for launch in (by_triton, op)]
        all_right = all_right and all(right)
        their_us, our_us = device_us([by_triton, op], (m, n, k))
        ratios.append(their_us / our_us)
        plan = op.plan(str(sample[0].device), M=m, N=n, K=k)
        print(f"m={m} n={n} k={k}: {ratios[-1]:.3f}x")
        print(f"  Triton   {their_us:7.1f} us, {'right' if right[0] else 'WRONG'}, {config}")
        print(
            f"  Tunebook {our_us:7.1f} us, {'right' if right[1] else 'WRONG'}, {plan.params} ({plan.match})"
        )
    print(
        f"matmul: {statistics.geometric_mean(ratios):.3f}x of triton.autotune's speed, as the geometric mean,"
        f" tuned for {ours:.1f} s against {theirs:.1f} s"
    )

    (m, n, k), (a, b, c), config = SHAPES[0], samples[0], configs[0]
    grid = (triton.cdiv(m, config["TILE_M"]) * triton.cdiv(n, config["TILE_N"]),)
    ready = functools.partial(matmul[grid], a, b, c, m, n, k, k, 1, n, 1, n, 1, **config)
    our_us, jit_us, autotuned_us = host_us(
        [functools.partial(op, a, b, c), ready, functools.partial(by_triton, a, b, c)]
    )
    print(
        f"host: {our_us:.1f} us a launch, which is {our_us / autotuned_us:.2f} of"
        f" Triton's {autotuned_us:.1f} us through autotune, and {our_us / jit_us:.2f} of its"
        f" {jit_us:.1f} us with the config and the grid given"
    )

    odd = is_right(op, *operands(333, 257, 129))
    print(f"an odd shape that was not tuned is {'right' if odd else 'WRONG'}")
    print(f"{time.perf_counter() - STARTED:.1f} s in all")
    return 0 if all_right and odd else 1


if __name__ == "__main__":
    sys.exit(main())
