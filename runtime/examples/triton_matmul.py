"""Tunes a Triton matmul, and leaves it in matmul.db, from which a C++ program can launch it too."""

import torch
import triton
import triton.language as tl

import tunebook


@triton.jit
def matmul(a, b, c, M, N, K, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr):
    # Blocks go down bands of eight rows of tiles, so that those which run together share their operands.
    band, place = tl.program_id(0) // (8 * tl.cdiv(N, TILE_N)), tl.program_id(0) % (8 * tl.cdiv(N, TILE_N))
    height = min(tl.cdiv(M, TILE_M) - 8 * band, 8)
    rows = (8 * band + place % height) * TILE_M + tl.arange(0, TILE_M)[:, None]
    columns = place // height * TILE_N + tl.arange(0, TILE_N)[None, :]
    sums = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, K, TILE_K):
        depth = start + tl.arange(0, TILE_K)
        left = tl.load(a + rows * K + depth[None, :], (rows < M) & (depth[None, :] < K), 0.0)
        right = tl.load(b + depth[:, None] * N + columns, (depth[:, None] < K) & (columns < N), 0.0)
        sums = tl.dot(left, right, sums)
    tl.store(c + rows * N + columns, sums, (rows < M) & (columns < N))


if __name__ == "__main__":
    a, b, c = torch.randn(3, 4096, 4096, device="cuda", dtype=torch.half)
    tiles = {"TILE_M": [64, 128, 256], "TILE_N": [64, 128, 256], "TILE_K": [32, 64, 128]}
    multiply = tunebook.tune_kernel(
        matmul,
        {"a": a, "b": b, "c": c},
        {**tiles, "num_warps": [4, 8], "num_stages": [2, 3, 4]},
        shapes={"a": "M, K", "b": "K, N", "c": "M, N"},
        grid="ceil_div(M, TILE_M) * ceil_div(N, TILE_N)",
        require="TILE_M * TILE_N <= 4096 * num_warps",
        reference=lambda a, b: a.float() @ b.float(),
        out="c",
        db="matmul.db",
    )
    print(multiply(a, b))
