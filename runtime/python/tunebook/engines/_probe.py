"""Finds out what a module computes, without running its layers.

The children are replaced by stand-ins, which note their inputs and give random numbers. Two functions of the
module compute the same if every stand-in sees the same, and the results agree. The numbers span many orders
of magnitude, so that a clamp shows.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

ROWS = 3
_Outputs = Callable[..., Any]  # takes `random`, then the child's arguments


def computes_the_same(
    theirs: Callable[..., Any], ours: Callable[..., Any], width: int, children: Mapping[nn.Module, _Outputs]
) -> bool:
    """Whether the functions agree on float32 rows of `width`, with these stand-ins for the children."""
    try:
        with torch.device("cpu"), torch.no_grad():
            first, second = _trace(theirs, width, children), _trace(ours, width, children)
        pairs = [pair for each in zip(first, second, strict=True) for pair in zip(*each, strict=True)]
        return all(torch.allclose(a, b, rtol=1e-4, atol=1e-4) for a, b in pairs)
    except Exception:  # it needs more than rows, or calls something else
        return False


def _random(seed: int) -> Callable[[int], Tensor]:
    generator = torch.Generator().manual_seed(seed)

    def random(width: int) -> Tensor:
        normal, uniform = (
            draw(ROWS, width, generator=generator, dtype=torch.float32) for draw in (torch.randn, torch.rand)
        )
        return normal * 1000.0**uniform

    return random


def _flat(*values: Any) -> list[Tensor]:
    return [value.reshape(ROWS, -1).clone() for value in values if value is not None]


def _trace(
    function: Callable[..., Any], width: int, children: Mapping[nn.Module, _Outputs]
) -> list[list[Tensor]]:
    seen: list[list[Tensor]] = [[] for _ in children]

    def stand_in(index: int, outputs: _Outputs) -> Callable[..., Any]:
        def forward(*arguments: Any) -> Any:
            seen[index] += _flat(*arguments)
            return outputs(_random(1 + index), *arguments)

        return forward

    own = {child: vars(child).get("forward") for child in children}
    try:
        for index, (child, outputs) in enumerate(children.items()):
            vars(child)["forward"] = stand_in(index, outputs)
        result = function(_random(0)(width))
    finally:
        for child, forward in own.items():
            vars(child).pop("forward", None)
            if forward is not None:
                vars(child)["forward"] = forward
    return [*seen, _flat(result)]
