"""A database with the typed calls of all built-in operators, and that of gemm."""

import os
from typing import Any

from tunebook import _frameworks, _native
from tunebook._attention import AttentionCalls
from tunebook._decode import DecodeCalls
from tunebook._errors import ArgumentError
from tunebook._moe import MoeCalls
from tunebook._operators import Op
from tunebook._rows import RowCalls
from tunebook._weights import QuantizedWeight


class Book(DecodeCalls, AttentionCalls, MoeCalls, RowCalls):
    """A tuned database, read from a path or from bytes. It holds machine code: trust it as a library.

    With no source it is empty, and TUNEBOOK_RECORD still counts the shapes that it is asked for.
    """

    def __init__(self, source: str | os.PathLike[str] | bytes | bytearray | memoryview | None = None) -> None:
        if source is None:
            native = _native.Book.empty()
        elif isinstance(source, bytes | bytearray | memoryview):
            native = _native.Book.load(bytes(source))
        elif b"\0" in os.fsencode(source):
            raise ArgumentError(f"the path {source!r} holds a null character")
        else:
            native = _native.Book.open(os.fsencode(source))
        super().__init__(native)
        self._gemms: dict[tuple[object, ...], tuple[Op, bool]] = {}

    def gemm(
        self,
        a: Any,
        b: Any,
        *,
        out: Any = None,
        bias: Any = None,
        activation: str = "none",
        residual: Any = None,
        a_scale: Any = None,
        b_scale: Any = None,
        b_zero: Any = None,
        scale: str | None = None,
        group_size: int = 128,
        out_dtype: object = None,
        trans_a: bool = False,
        trans_b: bool = False,
        only_if_faster: bool = False,
        alpha: float = 1.0,
        lone: bool = False,
        constant_b: bool = False,
    ) -> Any:
        """Compute activation(alpha * scale * a[m,k] @ b[n,k].T + bias) + residual; see docs/gemm.md.

        The types are the tensors' own. `b` may come from `tunebook.checkpoints`, and one of uint8 holds the
        4-bit weights of `pack_int4`. Gives the result, or None if `only_if_faster` declines.
        `lone` takes the kernel that was fastest among other people's kernels. `constant_b` promises that no
        kernel which may still be running writes `b` or its scales.
        """
        packed = "i4"
        if isinstance(b, QuantizedWeight):
            by_channel = "channel" if a_scale is None else "token_channel"
            scale = {"channel": by_channel, "group": None}.get(b.scale, b.scale)
            b_scale = b.scales[0] if b.scale in ("tensor", "channel") else b.scales
            b, b_zero, group_size, packed = b.values, b.zeros, b.group_size, b.packed or packed
        try:
            if out is not None and out_dtype is None:
                out_dtype = out.dtype
            key = (
                a.dtype, b.dtype, out_dtype, scale, a_scale is None, b_scale is None, group_size, packed,
                b_zero is None, bias is None, activation, residual is None, trans_a, trans_b, only_if_faster,
                lone, constant_b,
            )  # fmt: skip
        except AttributeError as error:
            raise ArgumentError(f"gemm: a, b and out must be tensors: {error}") from None
        known = self._gemms.get(key)
        if known is None:
            op = self.op(
                "gemm",
                only_if_faster=only_if_faster,
                lone=lone,
                dtype=a.dtype,
                b_dtype=_narrower_type(a.dtype, b.dtype, packed),
                out_dtype=out_dtype,
                scale=scale
                or ("none" if _is_8_bit(b.dtype) and a_scale is None and b_scale is None else None),
                group_size=group_size if group_size != 128 else None,
                zero_points=b_zero is not None or None,
                bias=bias is not None or None,
                activation=activation if activation != "none" else None,
                residual=residual is not None or None,
                trans_a=trans_a or None,
                trans_b=trans_b or None,
                constant_b=constant_b or None,
            )
            known = self._gemms[key] = (op, op._is_known)
        op, has_definition = known
        if has_definition and alpha != 1:  # otherwise it is left out, which files from before it also serve
            return op(a, b, out, a_scale, b_scale, b_zero, bias, residual, alpha=alpha)
        if has_definition:
            return op(a, b, out, a_scale, b_scale, b_zero, bias, residual)
        return op(a, **_gemm_dims(a.shape, b.shape, trans_a, trans_b))


def _is_8_bit(dtype: object) -> bool:
    return _frameworks.type_name(dtype) in ("i8", "e4m3fn", "e4m3fnuz")


def _narrower_type(a_dtype: object, b_dtype: object, packed: str) -> str | None:
    """Give the weights' type if it is one that goes with 16-bit activations."""
    name = _frameworks.type_name(b_dtype)
    return packed if name == "u8" else name if name.startswith("e4m3") and not _is_8_bit(a_dtype) else None


def _gemm_dims(a: tuple[int, ...], b: tuple[int, ...], trans_a: bool, trans_b: bool) -> dict[str, int]:
    """Give the dims for the record, where no definition says how to find them."""
    *_, batch, rows, columns = (1, 1, 1, *a)
    m, k = (columns, rows) if trans_a else (rows, columns)
    return {"m": m, "n": (1, 1, *b)[-1 if trans_b else -2], "k": k, "batch": batch}


def pack_int4(values: Any) -> Any:
    """Pack int8 weights [n, k], each from -8 to 7, into the uint8 [n, k / 2] that `Book.gemm` takes."""
    host = values.cpu().contiguous() if _frameworks.is_torch(values) else values
    try:
        packed = _native.pack_int4(host)
    except TypeError:
        raise ArgumentError("pack_int4: the values must be a contiguous matrix of int8") from None
    return _frameworks.from_bytes(packed, (host.shape[0], host.shape[1] // 2), like=values)
