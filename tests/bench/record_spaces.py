"""record_spaces.py FOLDER [KERNEL...]: times every config of some kernels on a Hopper GPU.

It writes FOLDER/KERNEL-SHAPE.csv, as `tune replay` and search_choice_bench take them. The trials stay in
FOLDER/KERNEL.db, so the same command resumes.
"""

import argparse
import csv
import functools
import json
import runpy
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import torch

import tunebook

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "runtime" / "examples"
SEARCH = {"device": "cuda:0", "strategy": "exhaustive", "no_library": True, "quiet": True}


def triton_matmul(database):
    tiles = [16, 32, 64, 128, 256]
    tunebook.tune_kernel(
        runpy.run_path(str(EXAMPLES / "triton_matmul.py"))["matmul"],
        [
            {"a": torch.randn(m, k).half(), "b": torch.randn(k, n).half(), "c": torch.empty(m, n).half()}
            for m, n, k in ((2048, 2048, 2048), (64, 4096, 4096))
        ],
        {
            "TILE_M": tiles,
            "TILE_N": tiles,
            "TILE_K": tiles[1:],
            "num_warps": [2, 4, 8],
            "num_stages": [2, 3, 4, 6],
        },
        shapes={"a": "M, K", "b": "K, N", "c": "M, N"},
        grid="ceil_div(M, TILE_M) * ceil_div(N, TILE_N)",
        require=[
            "128 * num_warps <= TILE_M * TILE_N <= 4096 * num_warps",
            "(TILE_M + TILE_N) * TILE_K <= 8192 * num_warps",
            "2 * num_stages * (TILE_M + TILE_N) * TILE_K <= shared_memory",
        ],
        reference=lambda a, b: a.float() @ b.float(),
        out="c",
        db=database,
        **SEARCH,
    )


def convolution(database):
    tunebook.tune_kernel(
        EXAMPLES / "convolution.cu",
        {"output": torch.empty(2048, 2048), "image": torch.randn(2064, 2064), "height": 2048, "width": 2048},
        {
            "BLOCK_X": range(16, 257, 16),
            "BLOCK_Y": [1, 2, 4, 8, 16],
            "TILE_X": [1, 2, 3, 4],
            "TILE_Y": [1, 2, 3, 4],
        },
        constants={"weights": torch.randn(17, 17)},
        grid="ceil_div(2048, BLOCK_X * TILE_X), ceil_div(2048, BLOCK_Y * TILE_Y)",
        block="BLOCK_X, BLOCK_Y",
        require=["BLOCK_X * BLOCK_Y <= 1024", "(BLOCK_X * TILE_X + 16) * (BLOCK_Y * TILE_Y + 16) <= 12288"],
        out="output",
        db=database,
        **SEARCH,
    )


def built_in(op, variant, shapes, database):
    """One variant of a built-in operator. A recording leaves its cost formula behind."""
    path = ROOT / "spaces" / "operators" / op / f"{op}.json"
    others = {"tiled", *json.loads(path.read_text())["variants"]} - {"plain", "reference", variant}
    with tempfile.TemporaryDirectory() as folder:
        definition = Path(folder, f"{op}.json")
        definition.write_text(json.dumps({"extends": str(path), "variants": dict.fromkeys(others)}))
        tunebook.tune(definition, shapes, db=database, **SEARCH)


KERNELS = {
    "triton_matmul": triton_matmul,
    "convolution": convolution,
    "hopper_split": functools.partial(built_in, "gemm", "hopper_split", [{"m": 48, "n": 6144, "k": 4096}]),
    "hopper_persistent": functools.partial(
        built_in, "gemm", "hopper_persistent", [{"m": 768, "n": 4096, "k": 4096}]
    ),
    "decode": functools.partial(
        built_in, "paged_attention", "hopper", [{"batch": 8, "heads": 64, "kv_heads": 4, "context": 2048}]
    ),
}


def export(database):
    shown = subprocess.run(["tune", "show", "--trials", "--json", database], capture_output=True, check=True)
    spaces = defaultdict(list)
    for trial in json.loads(shown.stdout):
        if trial["params"]:
            dims = "x".join(str(value) for value in list(trial["shape"].values())[:3]) or "fixed"
            spaces[dims].append(trial["params"] | {"time_us": trial["us"] and round(trial["us"], 2)})
    for dims, rows in spaces.items():
        with database.with_name(f"{database.stem}-{dims}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        print(f"{file.name}: {len(rows)} configs", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("kernels", nargs="*", default=list(KERNELS), help=", ".join(KERNELS))
    flags = parser.parse_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    for kernel in flags.kernels:
        torch.manual_seed(0)
        KERNELS[kernel](flags.folder / f"{kernel}.db")
        export(flags.folder / f"{kernel}.db")


if __name__ == "__main__":
    main()
