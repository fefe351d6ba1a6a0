"""Times two callables against each other, interleaved, as the tuner times a winner and the vendor."""

import dataclasses
import importlib
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from tunebook._errors import ArgumentError
from tunebook._frameworks import is_torch

_ROTATED_BYTES = 512 << 20  # twice the largest last-level cache, an MI300X's
_MOST_COPIES = 64

_Calls = Sequence[Sequence[Any]]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Microseconds a call, and the interquartile range of the rounds' ratios over their median."""

    ours_us: float
    theirs_us: float
    spread: float

    @property
    def speedup(self) -> float:
        return self.theirs_us / self.ours_us

    @property
    def verdict(self) -> str:
        """Say "faster", "slower" or "too close to call"."""
        if max(self.speedup, 1 / self.speedup) <= 1 + self.spread:
            return "too close to call"
        return "faster" if self.speedup > 1 else "slower"

    def __str__(self) -> str:
        return (
            f"{self.ours_us:.1f} us against {self.theirs_us:.1f} us: "
            f"{self.speedup:.3f}x ± {self.spread:.1%}, {self.verdict}"
        )


def compare(
    ours: Callable[..., object],
    theirs: Callable[..., object],
    *arguments: Any,
    rounds: int = 15,
    calls: int = 10,
    graph: bool | None = None,
) -> Comparison:
    """Time `ours(*arguments)` against `theirs(*arguments)`, at least `calls` times each in every round.

    PyTorch's GPU tensors among the arguments are copied, and the copies rotated past the cache. With `graph`,
    the default if there are such tensors, the calls are replayed from a graph and timed on the device.
    Without, the wall clock times them, host overhead included.
    """
    if rounds < 2 or calls < 1:
        raise ArgumentError(f"compare: rounds is {rounds} and calls {calls}; at least 2 and 1 are needed")
    on_gpu = [each for each in arguments if is_torch(each) and each.is_cuda]
    timer = _by_graph if (bool(on_gpu) if graph is None else graph) else _by_wall_clock
    if not on_gpu:
        return _interleave([timer(side, [arguments] * calls) for side in (ours, theirs)], rounds)
    size = sum(each.numel() * each.element_size() for each in on_gpu)
    copies = min(max(_MOST_COPIES, calls), -(-_ROTATED_BYTES // max(size, 1)))
    rotation = [arguments] + [tuple(map(_copy, arguments)) for _ in range(copies - 1)]
    torch = sys.modules["torch"]
    flush: Callable[[], object] = _nothing
    if torch.version.hip and copies * size < _ROTATED_BYTES:  # the copies alone would stay in the cache
        flush = torch.empty(_ROTATED_BYTES, dtype=torch.uint8, device=on_gpu[0].device).zero_
    with torch.cuda.device(on_gpu[0].device):
        sides = [timer(side, rotation * -(-calls // copies), flush) for side in (ours, theirs)]
        return _interleave(sides, rounds)


def _nothing() -> None:
    pass


def _copy(value: Any) -> Any:
    if not is_torch(value) or not value.is_cuda:
        return value
    reach = 1 + sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
    memory = value.detach().as_strided([reach if value.numel() else 0], [1]).clone()
    return memory.as_strided(value.shape, value.stride())


def _interleave(timers: Sequence[Callable[[], float]], rounds: int) -> Comparison:
    for timer in timers:
        timer()
    ours: list[float] = []
    theirs: list[float] = []
    sides = list(zip(timers, (ours, theirs), strict=True))
    for _ in range(rounds):
        for timer, times in sides:
            times.append(timer())
        sides.reverse()  # neither always runs on a device that the other has warmed
    low, middle, high = statistics.quantiles([b / a for a, b in zip(ours, theirs, strict=True)], n=4)
    # A chip that throttles drops its clock in one step, and the sides' own medians could fall on either side.
    ours_us = statistics.median(a + b for a, b in zip(ours, theirs, strict=True)) / (1 + middle)
    return Comparison(ours_us, ours_us * middle, (high - low) / middle)


def _synchronize() -> None:
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _by_wall_clock(
    function: Callable[..., object], calls: _Calls, flush: Callable[[], object] = _nothing
) -> Callable[[], float]:
    def timer() -> float:
        flush()
        _synchronize()
        start = time.perf_counter()
        for arguments in calls:
            function(*arguments)
        _synchronize()
        return (time.perf_counter() - start) * 1e6 / len(calls)

    return timer


def _by_graph(
    function: Callable[..., object], calls: _Calls, flush: Callable[[], object] = _nothing
) -> Callable[[], float]:
    cuda = importlib.import_module("torch").cuda
    _by_wall_clock(function, [calls[0]] * 3)()  # libraries set themselves up on first use
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        for arguments in calls:
            function(*arguments)
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)

    def timer() -> float:
        graph.replay()  # keeps the device busy while the timed replay is enqueued
        flush()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / len(calls)

    return timer
