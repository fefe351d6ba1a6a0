"""sanitize_winners.py DB -- COMMAND...: launches each distinct winner of a database under a sanitizer.

A config runs once for each set of options, on the quickest shape that it won. The reference is left out,
since a sanitizer would spend most of its time there. The `tune` on the PATH compiles the kernels from its
own source. COMMAND must exit with an error when it finds a fault.
"""

import argparse
import collections
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor


def ask(*words):
    return json.loads(subprocess.run(["tune", *words, "--json"], stdout=subprocess.PIPE, check=True).stdout)


def distinct_runs(database):
    """The commands that launch our own winners, those of lone calls included."""
    options = {op["name"]: op["options"] for op in ask("ops")}
    runs = {}
    for winner in sorted(ask("show", database), key=lambda each: each["us"] or 0):
        op, shape = winner["op"], winner["shape"]
        words = [f"{name}={str(value).lower()}" for name, value in shape.items()]
        for kernel in filter(None, (winner.get("own", winner), winner.get("lone"))):
            key = (op, kernel["config"], *(shape[name] for name in options[op]))
            runs.setdefault(
                key, ["tune", "run", "--no-check", "--op", op, "--config", kernel["config"], *words]
            )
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
parser.add_argument("database")
parser.add_argument("command", nargs="+")
parser.add_argument("--jobs", type=int, default=os.cpu_count())
parser.add_argument("--timeout", type=float, default=120, help="in seconds, for one winner")
flags = parser.parse_args()
with ThreadPoolExecutor(flags.jobs) as pool:
    runs = distinct_runs(flags.database)
    tally = collections.Counter(pool.map(lambda run: outcome(flags.command + run, flags.timeout), runs))
print(f"Of {len(runs)} kernels,", ", ".join(f"{count} {verdict}" for verdict, count in tally.items()))
sys.exit(set(tally) != {"passed"})
