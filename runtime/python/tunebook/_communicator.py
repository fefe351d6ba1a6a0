"""The collectives; docs/collectives.md has the rules."""

import math
from collections.abc import Iterable
from typing import Any

from tunebook import _frameworks, _native, _wheels
from tunebook._book import Book
from tunebook._errors import ArgumentError


class Communicator:
    """One rank of 2 to 8 on this machine. Give every rank's `ticket` to `connect`, and then call.

    `device` is "cpu", "cuda:0" or "hip:0". No input may be larger than `max_bytes`. A rank that has not
    arrived after about `timeout` seconds makes the outputs NaN, and `check` raise.
    """

    def __init__(
        self,
        book: Book,
        device: str,
        rank: int,
        ranks: int,
        *,
        dtype: object = "bf16",
        max_bytes: int = 16 << 20,
        timeout: float = 60,
    ) -> None:
        if max_bytes < 0 or not timeout > 0:
            raise ArgumentError(f"max_bytes is {max_bytes} and timeout {timeout}; both must be positive")
        options = f"dtype={_frameworks.type_name(dtype)}"
        self.ranks = ranks
        self._native = _native.Communicator(
            book._native,
            _wheels.device_name(device),
            rank,
            ranks,
            max_bytes,
            math.ceil(timeout * 1000),
            options,
        )

    @property
    def ticket(self) -> bytes:
        return self._native.ticket()

    def connect(self, tickets: Iterable[bytes]) -> None:
        """Take the tickets of all ranks, in their order."""
        self._native.connect(b"".join(tickets))

    def all_reduce(self, x: Any, out: Any = None) -> Any:
        """Give the sum of every rank's x. `out` may be x."""
        return self._launch("all_reduce", x, out, x.shape, math.prod(x.shape))

    def all_gather(self, x: Any, out: Any = None) -> Any:
        """Give every rank's x, along a new first axis."""
        return self._launch("all_gather", x, out, (self.ranks, *x.shape), math.prod(x.shape))

    def reduce_scatter(self, x: Any, out: Any = None) -> Any:
        """Give this rank's part of the sum, cut along the first axis."""
        if not x.shape or x.shape[0] % self.ranks:
            raise ArgumentError(
                f"reduce_scatter: x has the shape {list(x.shape)}; its first axis must divide by {self.ranks}"
            )
        shape = (x.shape[0] // self.ranks, *x.shape[1:])
        return self._launch("reduce_scatter", x, out, shape, math.prod(shape))

    def check(self) -> None:
        """Wait for the last call's stream, and raise if a rank has ever failed to arrive."""
        self._native.check()

    def _launch(self, op: str, x: Any, out: Any, shape: tuple[int, ...], n: int) -> Any:
        if out is None:
            make = _frameworks.allocator(x, shape, _frameworks.type_name(x.dtype))
            if make is None:
                raise ArgumentError(f"{op}: pass out, since only NumPy and PyTorch can allocate it")
            out = make()
        self._native.launch(op, n, x, out)
        return out
