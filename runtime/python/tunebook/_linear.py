"""F.linear and nn.Linear, which keep PyTorch's kernel wherever ours is not known to be faster."""

import math
import os
import uuid
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from tunebook._book import Book
from tunebook._frameworks import type_name
from tunebook._operators import Op

_PLAIN = (Tensor, nn.Parameter)  # a subclass may be sharded, quantized or fake
_TYPES = (torch.bfloat16, torch.float16, torch.float32)


class _Serving:
    """The process's database, and its operators for each type, with and without a bias."""

    def __init__(self, book: Book, only_if_faster: bool) -> None:
        self.book = book
        self.only_if_faster = only_if_faster
        self.is_watched = book._native.is_watched
        self.token = uuid.uuid4().hex
        self.ops = {
            (dtype, has_bias): book.op(
                "gemm", only_if_faster=only_if_faster, lone=True, dtype=dtype, bias=has_bias or None
            )
            for dtype in _TYPES
            for has_bias in (False, True)
        }
        self.has_gemm = self.ops[torch.float32, False]._is_known


serving = _Serving(Book(os.environ.get("TUNEBOOK_DB") or None), only_if_faster=True)


def use(book: Book | str | os.PathLike[str] | None, *, only_if_faster: bool = True) -> Book:
    """Choose the database of `linear`, `Linear` and torch.ops.tunebook; at first it is $TUNEBOOK_DB.

    Without `only_if_faster`, our kernels run on untuned shapes too, and untuned options are an error.
    """
    global serving
    serving = _Serving(book if isinstance(book, Book) else Book(book), only_if_faster)
    return serving.book


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Stand wherever torch.nn.functional.linear does."""
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a branch of this form
        if type(input) in _PLAIN and type(weight) in _PLAIN and (bias is None or type(bias) in _PLAIN):
            if is_dynamo_compiling():
                return _traced(input, weight, bias)
            op = _op_that_takes(input, weight, bias)  # first, since declining must cost next to nothing
            if op is not None and not _is_transformed():
                if not _needs_gradient(input, weight, bias):
                    return _launch(op, input, weight, bias)
                if not serving.only_if_faster:  # autograd through Python costs more than a kernel gains
                    return _through_op(input, weight, bias)
    return F.linear(input, weight, bias)


def _is_transformed() -> bool:
    """Whether something is at work that must see PyTorch's own operator."""
    return bool(
        torch._C._is_any_autocast_enabled()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def _needs_gradient(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return torch.is_grad_enabled() and (
        input.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
    )


def _is_regular(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return (
        input.dtype in _TYPES
        and input.layout == weight.layout == torch.strided
        and not input.is_nested
        and input.dim() > 0
        and weight.dim() == 2
        and (bias is None or bias.dim() == 1)
    )


def _allows_tf32() -> bool:
    """Whether PyTorch may use a coarser and faster kernel than the one that tuning compared with."""
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32)


def _op_that_takes(input: Tensor, weight: Tensor, bias: Tensor | None) -> Op | None:
    current, dtype = serving, input.dtype
    op = current.ops.get((dtype, bias is not None))
    if op is None:
        return None
    if not current.has_gemm:
        must_ask = current.is_watched or not current.only_if_faster  # to record the shape, or to fail
        if must_ask and _is_regular(input, weight, bias) and not input.is_meta and not _is_transformed():
            op(input, m=math.prod(input.shape[:-1]), n=weight.shape[0], k=weight.shape[1])
        return None
    if not op._takes_rows(input, weight, None, None, None, None, bias):
        return None
    if dtype is torch.float32 and current.only_if_faster and _allows_tf32():
        return None
    return op if weight.dim() == 2 and (bias is None or bias.dim() == 1) else None


def _launch(op: Op, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor | None = op._call_on_rows(input, weight, None, None, None, None, bias)
    return F.linear(input, weight, bias) if result is None else result


def _through_op(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = torch.ops.tunebook.linear.default(input, weight, bias)
    return result


def _traced(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Leave F.linear in the graph, for the compiler to fuse, unless our kernel may run."""
    if _is_regular(input, weight, bias) and not torch._C._is_any_autocast_enabled():
        dims = [_if_static(size) for size in (math.prod(input.shape[:-1]), *weight.shape)]
        if _may_run(serving.token, input.device, input.dtype, bias is not None, *dims):
            return _through_op(input, weight, bias)
    return F.linear(input, weight, bias)


def _if_static(size: int) -> int | None:
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import

    return int(size) if has_static_value(size) else None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _may_run(token: str, device: torch.device, dtype: torch.dtype, has_bias: bool, *dims: int | None) -> bool:
    """Whether a shape with these dims, None standing for any, is ours. `token` makes `use` recompile."""
    if device.type not in ("cpu", "cuda"):
        return False
    if serving.is_watched or not serving.only_if_faster:
        return True
    place = "cpu" if device.type == "cpu" else f"{'hip' if torch.version.hip else 'cuda'}:{device.index}"
    for shape in serving.book._native.shapes("gemm"):
        settings = dict(word.split("=") for word in shape.split())
        tuned = {name: int(settings[name]) for name in "mnk"}
        fits = all(dim in (None, size) for dim, size in zip(dims, tuned.values(), strict=True))
        if (
            fits
            and settings["dtype"] == type_name(dtype)
            and serving.ops[dtype, has_bias].plan(place, **tuned)
        ):
            return True
    return False


def _keep_for_backward(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor | None], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.bias_shape = None if inputs[2] is None else inputs[2].shape


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    input, weight = ctx.saved_tensors
    for_input, for_weight, *for_bias = ctx.needs_input_grad
    tokens = math.prod(input.shape[:-1])
    rows = gradient.reshape(tokens, weight.shape[0])
    return (
        gradient @ weight if for_input else None,
        rows.T @ input.reshape(tokens, weight.shape[1]) if for_weight else None,
        rows.sum_to_size(ctx.bias_shape) if any(for_bias) else None,
    )


def _run(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    op = _op_that_takes(input, weight, bias)
    return (F.linear(input, weight, bias) if op is None else _launch(op, input, weight, bias)).contiguous()


def _fake(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return input.new_empty((*input.shape[:-1], weight.shape[0]))


library = torch.library.Library("tunebook", "DEF")
library.define("linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor")
library.impl("linear", _run, "CompositeExplicitAutograd")
torch.library.register_fake("tunebook::linear", _fake, lib=library)
torch.library.register_autograd("tunebook::linear", _backward, setup_context=_keep_for_backward, lib=library)


class Linear(nn.Linear):
    """nn.Linear through `linear`, with the same parameters and state dict."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def swap_linears(model: nn.Module) -> int:
    """Turn every nn.Linear of the model into a `Linear`, in place, and say how many there were.

    Parameters, hooks and ties stay. Subclasses of nn.Linear compute in their own way, and are left alone.
    """
    layers = [module for module in model.modules() if type(module) is nn.Linear]
    for layer in layers:
        layer.__class__ = Linear
    return len(layers)
