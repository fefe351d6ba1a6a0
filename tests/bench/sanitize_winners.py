"""sanitize_winners.py FILE... -- COMMAND...: launches the winners of pre-tuned files under a sanitizer.

`tune pretuned` writes such files from any database. Winners with the same options that differ only in how
much they prefetch, overlap or split count as one, and it runs on the quickest shape that they won. The
reference is left out, since a sanitizer would spend most of its time there. The `tune` on the PATH compiles
the kernels from its own source. COMMAND must exit with an error when it finds a fault.
"""

import argparse
import collections
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

AMOUNTS = {"PREFETCH", "PREFETCH_MIB", "RING_KIB", "OVERLAP", "LEAST", "GAP"}
SHARERS = {"SPLITS", "CLUSTER_M", "CLUSTER_N"}


def distinct_runs(paths):
    listed = subprocess.run(["tune", "ops", "--json"], stdout=subprocess.PIPE, check=True).stdout
    options = {op["name"]: op["options"] for op in json.loads(listed)}
    files = [json.loads(path.read_text()) for path in paths]
    winners = [(file["op"], *each) for file in files for each in file["winners"].items()]
    runs = {}
    for op, shape, winner in sorted(winners, key=lambda each: each[2]["us"]):
        params = winner["params"].items()
        key = (
            op,
            winner["variant"],
            *(word for word in shape.split() if word.split("=")[0] in options[op]),
            *(value > 1 if name in SHARERS else value for name, value in params if name not in AMOUNTS),
        )
        config = " ".join([winner["variant"], *(f"{name}={value}" for name, value in params)])
        runs.setdefault(key, ["tune", "run", "--no-check", "--op", op, "--config", config, *shape.split()])
    return list(runs.values())


def outcome(command, seconds):
    done = subprocess.run(
        ["timeout", "--kill-after=5", str(seconds), *command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    verdict = {0: "passed", 124: "timed out"}.get(done.returncode, "failed")
    print(f"{verdict}: {shlex.join(command)}\n{done.stdout}", flush=True)
    return verdict


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="+", type=Path)
parser.add_argument("--jobs", type=int, default=os.cpu_count())
parser.add_argument("--timeout", type=float, default=120, help="in seconds, for one winner")
if "--" not in sys.argv[:-1]:
    parser.error("give the sanitizer's command after --")
divide = sys.argv.index("--")
flags, sanitizer = parser.parse_args(sys.argv[1:divide]), sys.argv[divide + 1 :]
with ThreadPoolExecutor(flags.jobs) as pool:
    runs = distinct_runs(flags.files)
    tally = collections.Counter(pool.map(lambda run: outcome(sanitizer + run, flags.timeout), runs))
print(f"Of {len(runs)} kernels,", ", ".join(f"{count} {verdict}" for verdict, count in tally.items()))
sys.exit(set(tally) != {"passed"})
