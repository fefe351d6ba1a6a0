"""gemm_tables.py FOLDER: prints each shape's figures from the JSON that gemm_figures left there.

The limit is the longer of moving each tensor once and multiplying, at the rates below. The last three
columns are speeds against cuBLASLt.
"""

import json
import sys
from pathlib import Path

# What an H100 has been seen to sustain.
BYTES_PER_US = 3.2e6
FLOPS_PER_US = {16: 800e6, 8: 1550e6}

# The bits of an activation and of a weight, and how many columns of the product make one of C.
FAMILIES = {
    "bf16": (16, 16, 1),
    "fp8": (8, 8, 1),
    "int8": (8, 8, 1),
    "int4": (16, 4, 1),
    "gated": (16, 16, 2),
}


def print_table(family: str, folder: Path) -> None:
    a_bits, b_bits, parts = FAMILIES[family]
    print(f"\n## {family}\n")
    print("| n | k | m | µs | limit µs | first choice | best of 8 | no overlap |")
    print("|--:" * 8 + "|")
    for run in json.loads((folder / f"{family}.json").read_text())["benchmarks"]:
        m, n, k = (int(word[2:]) for word in run["name"].split()[:3])
        traffic = k * (m * a_bits + n * b_bits) / 8 + 2 * m * n / parts
        limit = max(traffic / BYTES_PER_US, 2 * m * n * k / FLOPS_PER_US[a_bits])
        speeds = " | ".join(
            f"{run[peer]:.2f}" for peer in ("first_choice", "best_of_8", "first_choice_no_overlap")
        )
        print(f"| {n} | {k} | {m} | {run['real_time']:.1f} | {limit:.1f} | {speeds} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for name in FAMILIES:
        print_table(name, Path(sys.argv[1]))
