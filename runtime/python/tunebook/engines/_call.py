"""One launch from the process's database, and whether it is worth taking."""

import contextlib
import functools
import os
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tunebook import _linear
from tunebook._book import Book
from tunebook._errors import ArgumentError, NotFoundError
from tunebook._operators import Op, Plan
from tunebook.engines._summary import Left, NotFaster


def is_forced() -> bool:
    """Whether our kernels run even where they are not known to be faster."""
    return not _linear.serving.only_if_faster


def is_recording() -> bool:
    return bool(os.environ.get("TUNEBOOK_RECORD"))


class Call(NamedTuple):
    """An operator with all that a launch needs. The first dim counts tokens or sequences."""

    op: str
    options: dict[str, Any]
    dims: dict[str, int]
    arguments: dict[str, Any]

    def run(self) -> Any:
        """Launch where we beat the baseline, at this count or at the tuned ones around it. Else give None."""
        try:
            return self._launch(False if is_forced() else "between")
        except NotFoundError:
            return None

    def run_anyway(self) -> Any:
        """Launch, for a step that has been taken at every count."""
        return self._launch(False)

    def would_run(self) -> bool:
        mode = False if is_forced() else "between"
        return _plan(self._op(mode), self._place(), *self.dims.items()) is not None

    def is_tuned(self) -> bool:
        """Whether the database has this step, at any count."""
        return bool(self._tuned())

    def always_runs(self) -> bool:
        """Whether `run` launches at every tuned count."""
        return all(self._at(count).would_run() for count in self._tuned())

    def take_where_faster(self) -> None:
        """Raise `Left` unless `run` launches at some tuned count."""
        if self._speeds() and not any(self._at(count).would_run() for count in self._tuned()):
            raise NotFaster("the engine's kernel is as fast")

    def take_whole(self) -> None:
        """Raise `Left` unless we beat the baseline over all the tuned counts together."""
        if (speeds := self._speeds()) and statistics.geometric_mean(speeds) <= 1:
            raise NotFaster("the engine's kernel is as fast")

    def take_anyway(self) -> None:
        """Raise `Left` unless the database has this step."""
        if self.is_tuned():
            return
        with contextlib.suppress(ArgumentError):  # the file's operator lacks an option
            plan = _plan(self._op(False), self._place(), *self.dims.items())
            if plan and plan.match == "other_device":
                raise Left("the database was tuned on another device")
        raise Left("not tuned")

    def _speeds(self) -> list[float]:
        """The baseline's time over ours at each tuned count that has one; none if that does not matter."""
        self.take_anyway()
        if is_forced():
            return []
        times = ((plan.engine_us or plan.vendor_us, plan.us) for plan in self._tuned().values())
        speeds = [theirs / ours for theirs, ours in times if theirs and ours]
        if not speeds:
            advice = "that needs a GPU" if self._place() == "cpu" else "tune with --for where it is installed"
            raise NotFaster(f"never timed against the engine; {advice}")
        return speeds

    def _tuned(self) -> dict[int, Plan]:
        try:
            op = self._op(False)
        except ArgumentError:  # the file's operator lacks an option
            return {}
        count, *others = self.dims.items()
        return _tuned(_linear.serving.book, op, self._place(), count[0], *others)

    def _at(self, count: int) -> "Call":
        return self._replace(dims=self.dims | {next(iter(self.dims)): count})

    def _op(self, only_if_faster: bool | str) -> Op:
        return _linear.serving.book.op(self.op, only_if_faster=only_if_faster, **self.options)

    def _launch(self, only_if_faster: bool | str) -> Any:
        return self._op(only_if_faster)(**self.arguments, **self.dims)

    def _place(self) -> str:
        return str(next(iter(self.arguments.values())).device)


@functools.lru_cache(maxsize=1 << 14)
def _plan(op: Op, place: str, *dims: tuple[str, int]) -> Plan | None:
    try:
        return op.plan(place, **dict(dims))
    except NotFoundError:
        return None


@functools.lru_cache(maxsize=1 << 8)
def _tuned(book: Book, op: Op, place: str, count: str, *dims: tuple[str, int]) -> dict[int, Plan]:
    """The winners for these dims, by count. Planning loads their code, which the first request is spared."""
    plans = {each: _plan(op, place, (count, each), *dims) for each in _counts(book, op.name, count)}
    return {each: plan for each, plan in plans.items() if plan and plan.match == "exact"}


@functools.lru_cache(maxsize=1 << 4)
def _counts(book: Book, op: str, count: str) -> set[int]:
    words = {word for shape in book._native.shapes(op) for word in shape.split()}
    return {int(word.partition("=")[2]) for word in words if word.startswith(f"{count}=")}


def register_op(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Callable[..., Any]:
    """Make `run` an operator under torch.ops.tunebook, inside which a compiled graph may choose by count."""
    name = schema.partition("(")[0]
    _linear.library.define(schema)
    _linear.library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tunebook::{name}", fake, lib=_linear.library)
    op: Callable[..., Any] = getattr(torch.ops.tunebook, name).default
    return op
