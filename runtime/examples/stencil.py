"""Tunes the block of a stencil, for grids of any size. Each config is checked against the first."""

import torch

import tunebook

before = torch.randn(2048, 4096, device="cuda" if torch.cuda.is_available() else "cpu")
stencil = tunebook.tune_kernel(
    "stencil.cu",
    {"after": before.clone(), "before": before, "height": "height", "width": "width"},
    {"BLOCK_X": range(32, 257, 32), "BLOCK_Y": [1, 2, 4, 8, 16, 32]},
    shapes={"after": "height, width", "before": "height, width"},
    grid="ceil_div(width, BLOCK_X), ceil_div(height, BLOCK_Y)",
    block="BLOCK_X, BLOCK_Y",
    require="BLOCK_X * BLOCK_Y <= 1024",
    inout="after",
)
print(stencil(before.clone(), before))
