"""A database's operators by name, which the typed calls are built on."""

import dataclasses
import json
from collections.abc import Iterable, Mapping

from tunebook import _frameworks, _native, _wheels
from tunebook._errors import ArgumentError


@dataclasses.dataclass(frozen=True)
class Plan:
    """What a shape launches. The times were measured on the shape that it won."""

    match: str
    config: str
    variant: str
    params: dict[str, int | str]
    reason: str
    workspace_bytes: int
    us: float | None
    vendor_us: float | None
    engine_us: float | None = None


class Op(_native.Operator):
    """An operator with its options fixed; `Book.op` makes one.

    Call it with the definition's arguments, in order or by name. Dims are read from the tensors' shapes, or
    given by name, and `out` tensors that are left out are allocated. The call gives the written tensor, a
    tuple if there are several, or None if it is declined.
    """

    def plan(self, device: str, /, **dims: int) -> Plan | None:
        """Choose for dense tensors on "cpu", "cuda:0" or "hip:0", and load the code. None if declined."""
        chosen = self._plan(_wheels.device_name(device), **dims)
        if chosen is None:
            return None
        match, config, variant, params, reason, workspace_bytes, us, vendor_us, engine_us = chosen
        return Plan(
            match, config, variant, json.loads(params), reason, workspace_bytes, us, vendor_us, engine_us
        )

    def prepare(self, device: str, shapes: Iterable[Mapping[str, int]]) -> int:
        """Load the code of these shapes ahead of the first request, and give the largest workspace."""
        plans = (self.plan(device, **dims) for dims in shapes)
        return max((plan.workspace_bytes for plan in plans if plan), default=0)


class Operators:
    """The part of `Book` that names no operator."""

    def __init__(self, native: _native.Book) -> None:
        self._native = native
        self._ops: dict[tuple[object, ...], Op] = {}

    def op(
        self, name: str, /, *, only_if_faster: bool | str = False, lone: bool = False, **options: object
    ) -> Op:
        """Give an operator, a user's too. Types may be our words or a framework's dtypes.

        With `only_if_faster`, calls are declined wherever tuning did not beat the vendor's library. With
        "between", they also run between two tuned counts whose winners both beat their baseline.
        `lone` is for calls among other people's kernels, and `only_if_faster=True` implies it.
        """
        call = (name, only_if_faster, lone, *options.items())
        try:
            return self._ops[call]
        except KeyError:
            return self._ops.setdefault(call, self._open(name, only_if_faster, lone, options))
        except TypeError:  # a value without a hash, such as a list
            return self._open(name, only_if_faster, lone, options)

    def _open(self, name: str, only_if_faster: bool | str, lone: bool, options: Mapping[str, object]) -> Op:
        """Give one `Op` for all spellings of the options' values."""
        words = [
            f"{key}={_frameworks.type_name(value)}" for key, value in options.items() if value is not None
        ]
        for word in words:
            if len(word.replace(",", " ").split()) > 1:
                raise ArgumentError(f"{name}: the option {word!r} is more than one word")
        if isinstance(only_if_faster, str) and only_if_faster != "between":
            raise ArgumentError(f'only_if_faster is {only_if_faster!r}, and must be True, False or "between"')
        key = (name, " ".join(words), bool(only_if_faster), only_if_faster == "between", bool(lone))
        if key not in self._ops:
            self._ops[key] = Op(self._native, *key)
        return self._ops[key]
