"""What a plug-in took and what it left."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator


class Left(Exception):
    """A layer stays on the engine's kernel. The message says why."""


class NotFaster(Left):
    """The layer was tuned, but is not known to beat the engine's kernel."""


@dataclasses.dataclass
class Summary:
    """For each kind of layer, the names of those taken, and the reason for each that was left."""

    taken: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    left: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)

    @contextlib.contextmanager
    def taking(self, kind: str, name: str) -> Iterator[None]:
        """Count a layer as taken unless the block raises. No error leaves, so none stops the engine."""
        try:
            yield
        except Exception as error:
            reason = str(error) if isinstance(error, Left) else f"{type(error).__name__}: {error}"
            self.left.setdefault(kind, {})[name] = " ".join(reason.split())
        else:
            self.taken.setdefault(kind, []).append(name)

    def __str__(self) -> str:
        taken = ", ".join(f"{kind} x {len(names)}" for kind, names in self.taken.items())
        left = "; ".join(
            f"{kind} x {count} ({reason})"
            for kind, reasons in self.left.items()
            for reason, count in collections.Counter(reasons.values()).items()
        )
        return f"Tunebook took {taken or 'nothing'}, and left {left or 'nothing'}"
