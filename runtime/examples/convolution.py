"""Tunes a convolution whose filter is a __constant__ array, and checks it against PyTorch's."""

import torch

import tunebook

image, taps = torch.randn(4096 + 16, 4096 + 16, device="cuda"), torch.randn(17, 17, device="cuda")
convolve = tunebook.tune_kernel(
    "convolution.cu",
    {"output": image.new_empty(4096, 4096), "image": image, "height": 4096, "width": 4096},
    {
        "BLOCK_X": range(16, 129, 16),
        "BLOCK_Y": [1, 2, 4, 8, 16, 32],
        "TILE_X": [1, 2, 4],
        "TILE_Y": [1, 2, 4],
    },
    constants={"weights": taps},
    grid="ceil_div(4096, BLOCK_X * TILE_X), ceil_div(4096, BLOCK_Y * TILE_Y)",
    block="BLOCK_X, BLOCK_Y",
    require=["BLOCK_X * BLOCK_Y <= 1024", "(BLOCK_X * TILE_X + 16) * (BLOCK_Y * TILE_Y + 16) <= 12288"],
    reference=lambda image, weights: torch.conv2d(image.double()[None], weights.double()[None, None]),
    out="output",
)
print(convolve(image=image, weights=taps))
