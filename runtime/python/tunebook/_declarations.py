"""Turns a generated schema and fake into a PyTorch custom op."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tunebook._frameworks import torch_type, type_name

Fake = Callable[..., list[Tensor]]


def fakes(like: Tensor, outputs: list[tuple[str, list[Any]] | None]) -> list[Tensor]:
    """Give a tensor for each type and shape. None is an output that the options leave out."""
    own = type_name(like.dtype)
    return [
        like.new_empty(shape, dtype=None if name == own else torch_type(name))
        for name, shape in filter(None, outputs)
    ]


@dataclass(frozen=True)
class Declaration:
    """A custom op without its implementation."""

    returns: str
    parameters: tuple[str, ...]
    outputs: Fake

    @property
    def schema(self) -> str:
        return f"({', '.join(self.parameters)}) -> {self.returns}"

    def fake(self, *values: Any, **named: Any) -> Any:
        outputs = self.outputs(*values, **named)
        return {"Tensor": outputs[0], "Tensor[]": outputs}.get(self.returns, tuple(outputs))

    def by_name(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """Give a function that PyTorch can call by position, and that passes everything to `run` by name."""
        names = [each.split()[-1].split("=")[0] for each in self.parameters if each != "*"]
        return lambda *values, **named: run(**dict(zip(names, values, strict=False)), **named)

    def op(self, run: Callable[..., Any]) -> Any:
        """Register the op, with `run` as its implementation."""
        name = f"tunebook::{self.outputs.__name__}"
        op = torch.library.custom_op(name, self.by_name(run), mutates_args=(), schema=self.schema)
        op.register_fake(self.fake)
        return op


def declared(returns: str, *parameters: str) -> Callable[[Fake], Declaration]:
    return lambda outputs: Declaration(returns, parameters, outputs)


def gradients(ctx: Any, *first: Tensor | None) -> tuple[Tensor | None, ...]:
    """Give the gradients of the first inputs, and None for the others, however many an operator gains."""
    return (*first, *[None] * (len(ctx.needs_input_grad) - len(first)))
