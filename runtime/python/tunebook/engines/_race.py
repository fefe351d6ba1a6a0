"""Times an engine's own kernels against a database's winners, for `tune --for`."""

import functools
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from tunebook import _linear
from tunebook._compare import Comparison, compare
from tunebook._errors import Error

_Shape = Mapping[str, Any]


class Pair(NamedTuple):
    """One step twice, as functions of the same arguments."""

    ours: Callable[..., object]
    theirs: Callable[..., object]
    arguments: Sequence[Any]
    rotates: bool = True  # whether copies of the arguments must be rotated past the cache
    batches: Sequence[Sequence[Any]] = ((),)  # further arguments: each set is timed, and the times add up


def race(
    winners: Iterable[Mapping[str, Any]], peers: Mapping[str, Callable[[_Shape], Pair | None]]
) -> list[dict[str, Any]]:
    """Give the rows that `tune baseline` takes. A peer makes the pair for a shape of its operator."""
    rows, failures = [], set()
    for winner in filter(_runs_here, (each for each in winners if each["op"] in peers)):
        op, shape = winner["op"], winner["shape"]
        try:
            with torch.inference_mode():
                pair = peers[op](shape)
                if pair is None:
                    continue
                times = [_time(pair, [*pair.arguments, *batch]) for batch in pair.batches]
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            failure = f"The engine's {op} cannot be timed: {error!r:.300} in {place.name}"
            if failure not in failures:
                failures.add(failure)
                print(failure, file=sys.stderr)
        else:
            speed = sum(each.theirs_us for each in times) / sum(each.ours_us for each in times)
            rows.append({"op": op, "shape": shape, "device": winner["device"], "speed": speed})
    return rows


def _time(pair: Pair, arguments: Sequence[Any]) -> Comparison:
    if pair.rotates:
        return compare(pair.ours, pair.theirs, *arguments, rounds=4, calls=2)
    ours, theirs = (functools.partial(side, *arguments) for side in (pair.ours, pair.theirs))
    return compare(ours, theirs, rounds=4, calls=1, graph=torch.cuda.is_available())


def _runs_here(winner: Mapping[str, Any]) -> bool:
    """A database may also hold the winners of other devices."""
    book, shape = _linear.serving.book, dict(winner["shape"])
    dims = {name: shape.pop(name) for name, role in book.op(winner["op"])._signature() if role == "dim"}
    try:
        plan = book.op(winner["op"], **shape).plan("cuda:0" if torch.cuda.is_available() else "cpu", **dims)
    except Error:
        return False
    return plan is not None and plan.match == "exact" and plan.us == winner["us"]
