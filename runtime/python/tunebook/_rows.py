"""Book's typed calls of the row operators and rope; docs/operators.md has their meaning and layouts.

They take matrices. A call gives its output, or a tuple of its outputs in the order of the definition.
"""

from collections.abc import Callable
from typing import Any

from tunebook._errors import ArgumentError
from tunebook._operators import Operators
from tunebook._weights import given


def _width(name: str, tensor: Any, gated: bool = False) -> int:
    if not getattr(tensor, "shape", None):
        raise ArgumentError(f"{name}: {type(tensor).__name__} is not a tensor with rows")
    return int(tensor.shape[-1]) // (2 if gated else 1)


class RowCalls(Operators):
    """The part of `Book` that names these operators."""

    def _on_rows(self, name: str, x: Any, width: int, **options: Any) -> Callable[..., Any]:
        """Bind the operator to x's rows. The dims are named, so that a missing operator's are recorded."""
        op = self.op(name, **options)
        tokens = x.shape[0] if len(x.shape) > 1 else 1
        return lambda *arguments: op(*arguments, tokens=tokens, width=width)

    def _norm(
        self, name: str, x: Any, bias: Any, residual: Any, statistics: bool, scaling: dict[str, object]
    ) -> Callable[..., Any]:
        present = {"bias": bias is not None, "residual": residual is not None, "statistics": statistics}
        return self._on_rows(name, x, _width(name, x), dtype=x.dtype, **present, **scaling)

    def rmsnorm(
        self,
        x: Any,
        weight: Any,
        eps: float = 1e-5,
        *,
        bias: Any = None,
        out: Any = None,
        residual: Any = None,
        sum: Any = None,
        out_dtype: object = None,
        scale: str | None = None,
        given_scale: Any = None,
        statistics: bool = False,
    ) -> Any:
        """Give y, then those of sum, scale and rstd that exist."""
        op = self._norm(
            "rmsnorm", x, bias, residual, statistics, _scaling(out, out_dtype, scale, given_scale)
        )
        return op(x, weight, out, eps, bias, residual, sum, given_scale)

    def layernorm(
        self,
        x: Any,
        weight: Any,
        bias: Any = None,
        eps: float = 1e-5,
        *,
        out: Any = None,
        residual: Any = None,
        sum: Any = None,
        out_dtype: object = None,
        scale: str | None = None,
        given_scale: Any = None,
        statistics: bool = False,
    ) -> Any:
        """Do as `rmsnorm`, about each row's mean, which the statistics give before rstd."""
        op = self._norm(
            "layernorm", x, bias, residual, statistics, _scaling(out, out_dtype, scale, given_scale)
        )
        return op(x, weight, out, eps, bias, residual, sum, given_scale)

    def norm_backward(
        self,
        dy: Any,
        x: Any,
        weight: Any,
        rstd: Any,
        mean: Any = None,
        *,
        bias: bool = False,
        d_sum: Any = None,
    ) -> Any:
        """Give dx, d_weight and with `bias` d_bias: of layernorm if there is a mean, else of rmsnorm."""
        name = "rmsnorm_backward" if mean is None else "layernorm_backward"
        op = self._on_rows(name, x, _width(name, x), dtype=x.dtype, bias=bias, residual=d_sum is not None)
        return op(dy, x, weight, rstd, None, None, mean, None, d_sum)

    def activation(
        self,
        x: Any,
        function: str = "silu",
        *,
        gated: bool = False,
        out: Any = None,
        out_dtype: object = None,
        scale: str | None = None,
        given_scale: Any = None,
        group_size: int = 128,
    ) -> Any:
        """Give y, and the scales if they are computed."""
        op = self._on_rows(
            "activation",
            x,
            _width("activation", x, gated),
            dtype=x.dtype,
            function=function,
            gated=gated,
            group_size=group_size,
            **_scaling(out, out_dtype, scale, given_scale),
        )
        return op(x, out, given_scale)

    def activation_backward(self, dy: Any, x: Any, function: str = "silu", *, gated: bool = False) -> Any:
        """Give dx."""
        name = "activation_backward"
        return self._on_rows(name, dy, _width(name, dy), dtype=dy.dtype, function=function, gated=gated)(
            dy, x
        )

    def quantize(
        self,
        x: Any,
        out_dtype: object,
        *,
        scale: str | None = None,
        given_scale: Any = None,
        group_size: int = 128,
        out: Any = None,
    ) -> Any:
        """Give y, and the scales unless they are given. `out_dtype` may be "fp8" or "i4"."""
        op = self._on_rows(
            "quantize",
            x,
            _width("quantize", x),
            dtype=x.dtype,
            group_size=group_size,
            **_scaling(None, out_dtype, scale, given_scale),
        )
        return op(x, out, given_scale)

    def dequantize(
        self,
        x: Any,
        scales: Any,
        dtype: object,
        *,
        scale: str | None = None,
        group_size: int = 128,
        width: int | None = None,
        out: Any = None,
    ) -> Any:
        """Give y. An x of uint8 holds 4-bit values, and `width` says how many if its rows are padded."""
        stored = _width("dequantize", x)
        packed = str(x.dtype).endswith("uint8")
        op = self._on_rows(
            "dequantize",
            x,
            width or stored * (2 if packed else 1),
            dtype=dtype,
            in_dtype="i4" if packed else x.dtype,
            scale=scale,
            group_size=group_size,
        )
        return op(x, scales, out)

    def elementwise(self, operation: str, a: Any, b: Any, *, out: Any = None) -> Any:
        """Do "add", "subtract", "multiply" or "divide". b may be one row or one column."""
        width = _width("elementwise", a)
        is_column = _width("elementwise", b) != width
        if is_column and width == 1:
            raise ArgumentError("elementwise: a is one column, so b must be too; only b is broadcast")
        broadcast = "none" if a.shape == b.shape else "column" if is_column else "row"
        op = self._on_rows("elementwise", a, width, dtype=a.dtype, operation=operation, broadcast=broadcast)
        return op(a, b, out)

    def rope(
        self,
        q: Any,
        k: Any,
        cos_sin: Any,
        positions: Any = None,
        *,
        interleaved: bool = False,
        backward: bool = False,
        v: Any = None,
        k_cache: Any = None,
        v_cache: Any = None,
        slots: Any = None,
        k_scale: Any = None,
        v_scale: Any = None,
        q_weight: Any = None,
        k_weight: Any = None,
        eps: float | None = None,
    ) -> None:
        """Rotate q and k, each [tokens, heads, head_dim], in place.

        With `slots`, k and v also go to their caches, which need the scales if they have 8 bits. With the
        weights, each head first goes through an RMS norm.
        """
        head_dim, rotary = _width("rope", q), _width("rope", cos_sin)
        if len(q.shape) != 3 or len(getattr(k, "shape", ())) != 3:
            raise ArgumentError("rope: q and k must be [tokens, heads, head_dim]")
        op = self.op(
            "rope",
            dtype=q.dtype,
            table_dtype=cos_sin.dtype,
            interleaved=interleaved,
            positions=positions is not None,
            cache=slots is not None,
            backward=backward,
            **given(
                norm=q_weight is not None, cache_dtype=k_scale is not None and getattr(k_cache, "dtype", None)
            ),
        )
        pages, page_size, *_ = k_cache.shape if len(getattr(k_cache, "shape", ())) == 4 else (None, None)
        op(
            q,
            k,
            cos_sin,
            positions,
            v,
            k_cache,
            v_cache,
            slots,
            tokens=q.shape[0],
            heads=q.shape[1],
            kv_heads=k.shape[1],
            head_dim=head_dim,
            rotary_dim=rotary,
            table_rows=cos_sin.shape[0] if len(cos_sin.shape) > 1 else 1,
            pages=pages,
            page_size=page_size,
            **given(k_scale=k_scale, v_scale=v_scale, q_weight=q_weight, k_weight=k_weight, eps=eps),
        )


def _scaling(out: Any, out_dtype: object, scale: str | None, given_scale: Any) -> dict[str, object]:
    """Give the options of an output that may be quantized. One given scale is the whole tensor's."""
    if scale is None and given_scale is not None and all(size == 1 for size in given_scale.shape):
        scale = "tensor"
    return {
        "out_dtype": out_dtype if out_dtype is not None or out is None else out.dtype,
        "scale": scale,
        "dynamic": None if given_scale is None else False,
    }
