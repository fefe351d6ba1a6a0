"""python tests/bench/rivals FOLDER [ROW...]: our own kernels against the fastest in use, on a Hopper GPU.

It records the calls of each row, tunes them into FOLDER/rivals.db, and times every case against each of its
peers with tunebook.compare. A speed is the fastest peer's time over ours. Tuning resumes if it was begun.

Some rows compare files of our own. minute.db has the row llama70b, tuned until the search stops by itself,
which takes about a minute. night.db is a copy that gets up to nine minutes more, in one go.
"""

import argparse
import contextlib
import functools
import json
import os
import shutil
import statistics
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

import torch
from cases import ROWS

import tunebook


def made(maker):
    torch.manual_seed(0)
    return maker()


def tune(makers, database, **flags):
    with tempfile.TemporaryDirectory() as folder:
        with mock.patch.dict(os.environ, TUNEBOOK_RECORD=folder):
            empty = tunebook.Book(None)
            for case in map(made, makers):
                for call in filter(None, (case.ours, case.other_call)):
                    with contextlib.suppress(tunebook.NotFoundError):
                        call(empty, *case.tensors)
        del case
        calls = [call for file in Path(folder).glob("*.json") for call in json.loads(file.read_text())]
    torch.cuda.empty_cache()
    for call in calls:
        del call["match"]  # which marks a recording, whose attention is tuned on a server's usual lengths
    tunebook.tune(None, calls, db=database, no_library=True, **flags)


def tune_files(flags):
    minute, night, rivals = (flags.folder / f"{name}.db" for name in ("minute", "night", "rivals"))
    if any(name.startswith(("untuned", "night")) for name in flags.rows):
        tune(ROWS["llama70b"], minute, evals=flags.evals)
        if not rivals.exists():
            shutil.copyfile(minute, rivals)
    if any(name.startswith("night") for name in flags.rows) and not night.exists():
        with tempfile.TemporaryDirectory() as folder:  # an interrupted night must not pass for a whole one
            begun = shutil.copy(minute, folder)
            tune(ROWS["llama70b"], begun, budget="9m")
            shutil.move(begun, night)
    if makers := [maker for name in flags.rows if name != "night" for maker in ROWS[name]]:
        tune(makers, rivals, budget=flags.budget, evals=flags.evals)


def against(ours, peer, case):
    """Our time and the peer's, in µs."""
    prepared = peer(*case.tensors)
    theirs, *own = prepared if isinstance(prepared, tuple) else (prepared,)
    found, wanted = ours(*case.tensors).float(), theirs(*case.tensors, *own).float()
    difference = float((found - wanted).norm() / wanted.norm())
    if not difference <= case.tolerance:
        raise ValueError(f"the results differ by {difference:.3f} of their norm")
    sides, follower_us = (lambda *all: ours(*all[: len(case.tensors)]), theirs), 0
    if case.is_lone:
        counter = torch.zeros(256)
        sides = [lambda *all, side=side: (side(*all), counter.add_(1))[0] for side in sides]
        follower_us = tunebook.compare(*[lambda _: counter.add_(1)] * 2, counter, calls=64).ours_us
    times = tunebook.compare(*sides, *case.tensors, *own, rounds=7, calls=4)
    return times.ours_us - follower_us, times.theirs_us - follower_us


def figure(books, case):
    """The speed against the fastest peer, or the rate in TB/s."""
    book, other_book = map(books, case.files)
    ours = functools.partial(case.ours, book)
    if case.bytes:
        ours_us = tunebook.compare(ours, ours, *case.tensors, rounds=4, calls=4).ours_us
        print(f"    {ours_us:.2f} µs; {case.bytes / ours_us / 1e6:.2f} TB/s", flush=True)
        return case.bytes / ours_us / 1e6
    own = (
        {"our other call": lambda *_: functools.partial(case.other_call, other_book)}
        if case.other_call
        else {}
    )
    speeds = []
    for name, peer in (case.peers | own).items():
        ours_us, theirs_us = against(ours, peer, case)
        print(f"    {ours_us:.2f} µs; {name}: {theirs_us:.2f} µs", flush=True)
        speeds.append(theirs_us / ours_us)
    return min(speeds)


def row_of(books, name):
    """A row in which a case or a peer fails has no figure, since the rest could flatter us."""
    figures = []
    for maker in ROWS[name]:
        print(name, *maker.args, flush=True)
        try:
            figures.append(figure(books, made(maker)))
        except Exception:
            traceback.print_exc()
    if len(figures) < len(ROWS[name]):
        return None
    return f"{statistics.geometric_mean(figures):.2f} ({min(figures):.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--budget", help="for tuning")
    parser.add_argument("--evals", type=int, help="for tuning")
    parser.add_argument("--tuned", action="store_true", help="only time what the database holds")
    flags = parser.parse_intermixed_args()
    if unknown := set(flags.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(sorted(unknown))}")
    torch.set_default_device("cuda")
    flags.folder.mkdir(parents=True, exist_ok=True)
    if not flags.tuned:
        tune_files(flags)
    books = functools.cache(lambda name: tunebook.Book(flags.folder / f"{name}.db"))
    table = {name: row_of(books, name) for name in flags.rows}
    print(f"\n{torch.cuda.get_device_name()}\n\n| row | geometric mean (worst) |\n|---|--:|")
    for name, figures in table.items():
        print(f"| {name} | {figures or 'failed'} |")
    return int(None in table.values())


if __name__ == "__main__":
    sys.exit(main())
