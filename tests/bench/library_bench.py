"""library_bench.py DB: a database's bf16 and fp8 gemm winners against PyTorch's call, among other kernels.

Each call is followed by a small PyTorch kernel, so that none overlaps the next. Both sides are replayed from
graphs, interleaved, with tunebook.compare. A speed is PyTorch's time over ours, after that kernel's own time
has been taken off both.
"""

import argparse
import sqlite3
import statistics
from collections import defaultdict

import torch

import tunebook

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("database")
flags = parser.parse_args()
book = tunebook.Book(flags.database)
counter, scale = torch.zeros(256, device="cuda"), torch.ones(1, 1, device="cuda")


def followed(function):
    def call(*arguments):
        result = function(*arguments)
        counter.add_(1)
        return result

    return call


SIDES = {
    "bf16": (torch.bfloat16, lambda a, b: book.gemm(a, b, lone=True), torch.nn.functional.linear),
    "e4m3fn": (
        torch.float8_e4m3fn,
        lambda a, b: book.gemm(a, b, a_scale=scale, b_scale=scale, lone=True),
        lambda a, b: torch._scaled_mm(a, b.T, scale, scale, out_dtype=torch.bfloat16),
    ),
}
nothing = followed(lambda _: None)
follower_us = tunebook.compare(nothing, nothing, counter, calls=64).ours_us
speeds = defaultdict(list)
for shape, variant in sqlite3.connect(flags.database).execute(
    "SELECT shape, variant FROM results WHERE op = 'gemm'"
):
    settings = dict(word.split("=") for word in shape.split())
    m, n, k = (int(settings[dim]) for dim in "mnk")
    name = settings.get("dtype", "bf16")
    dtype, ours, theirs = SIDES[name]
    a, b = (
        torch.empty(rows, k, device="cuda", dtype=torch.bfloat16).uniform_(-1, 1).to(dtype) for rows in (m, n)
    )
    torch.testing.assert_close(ours(a, b)[:64], theirs(a, b)[:64], rtol=0.02, atol=0.01 * k**0.5)
    calls = max(2, min(64, int(2e12 / (max(m, 256) * n * k))))
    times = tunebook.compare(followed(ours), followed(theirs), a, b, rounds=8, calls=calls)
    speed = (times.theirs_us - follower_us) / (times.ours_us - follower_us)
    speeds[name].append((speed, shape, variant))
    print(f"{shape}: {variant}: {times}; without the small kernel {speed:.3f}x", flush=True)

print(f"The small kernel takes {follower_us:.2f} us")
for name, found in speeds.items():
    mean = statistics.geometric_mean(speed for speed, _, _ in found)
    from_library = sum("blas" in variant for _, _, variant in found)
    print(f"{name}: {len(found)} shapes, {from_library} won by the library; geometric mean {mean:.3f}")
    for speed, shape, variant in sorted(found)[:5]:
        print(f"  {speed:.3f} at {shape} ({variant})")
