"""Book's typed calls of attention and its backward pass; docs/attention.md has their meaning and layouts."""

from typing import Any

from tunebook._errors import ArgumentError
from tunebook._operators import Operators
from tunebook._weights import given


class AttentionCalls(Operators):
    """The part of `Book` that names these operators."""

    def attention(
        self,
        q: Any,
        k: Any,
        v: Any,
        *,
        causal: bool = True,
        window: int = 0,
        scale: float | None = None,
        sequences: int = 1,
        q_starts: Any = None,
        k_starts: Any = None,
        lse: bool = False,
        out: Any = None,
        sinks: Any = None,
        soft_cap: float | None = None,
    ) -> Any:
        """Give the output for q, k and v, each [tokens, heads, width]; with `lse`, that [heads, tokens] too.

        The tokens are `sequences` equally long ones, or are packed: then `q_starts` holds, as int32, where
        each begins and where the last ends, and so does `k_starts` if the keys' differ. `sinks` [heads]
        adds a score whose value is zero, and `soft_cap` turns a score s into soft_cap * tanh(s / soft_cap).
        """
        shared = _shared(q, k, v, window, scale, sequences, q_starts, k_starts)
        check_soft_cap("attention", soft_cap)
        extras = given(sinks=sinks is not None, capped=soft_cap is not None)
        op = self.op(
            "attention", dtype=q.dtype, causal=causal, packed=q_starts is not None, lse=lse, **extras
        )
        return op(q, k, v, out, **shared, **given(sinks=sinks, soft_cap=soft_cap))

    def attention_backward(
        self,
        d_o: Any,
        q: Any,
        k: Any,
        v: Any,
        o: Any,
        lse: Any,
        *,
        causal: bool = True,
        window: int = 0,
        scale: float | None = None,
        sequences: int = 1,
        q_starts: Any = None,
        k_starts: Any = None,
    ) -> Any:
        """Give dq, dk and dv. The other arguments are those of the forward call, and its results."""
        shared = _shared(q, k, v, window, scale, sequences, q_starts, k_starts)
        op = self.op("attention_backward", dtype=q.dtype, causal=causal, packed=q_starts is not None)
        return op(q, k, v, o, lse, d_o=d_o, **shared)


def check_soft_cap(name: str, soft_cap: float | None) -> None:
    if soft_cap is not None and not 0 < soft_cap < 2**126:
        raise ArgumentError(f"{name}: soft_cap is {soft_cap}, and must be positive and finite, or None")


def _shared(
    q: Any, k: Any, v: Any, window: int, scale: float | None, sequences: int, q_starts: Any, k_starts: Any
) -> dict[str, Any]:
    """Give the arguments and dims that both passes have."""
    if any(len(getattr(each, "shape", ())) != 3 for each in (q, k, v)):
        raise ArgumentError("attention: q, k and v must be [tokens, heads, width]")
    if scale is not None and not 2**-126 <= scale < 2**128:
        raise ArgumentError(f"attention: the scale is {scale}, and must be positive and finite in f32")
    tokens, heads, head_dim = q.shape
    if tokens > 0 and k.shape[0] == 0:  # kv_tokens=0 stands for `tokens`
        raise ArgumentError("attention: k has no tokens; for none, give one and k_starts that leave it out")
    if q_starts is not None:
        if len(getattr(q_starts, "shape", ())) != 1:
            raise ArgumentError("attention: q_starts must be a vector of int32 on the device")
        if sequences not in (1, q_starts.shape[0] - 1):
            raise ArgumentError(
                f"attention: sequences is {sequences}, and q_starts has {q_starts.shape[0]} entries"
            )
        sequences = q_starts.shape[0] - 1
    if (q_starts is None) != (k_starts is None) and (q_starts is None or k.shape[0] != tokens):
        raise ArgumentError(
            "attention: give both q_starts and k_starts, or only q_starts if q and k are as long"
        )
    return {
        "q_starts": q_starts,
        "k_starts": q_starts if k_starts is None else k_starts,
        "scale": max(head_dim, 1) ** -0.5 if scale is None else scale,
        "tokens": tokens,
        "heads": heads,
        "kv_heads": k.shape[1],
        "head_dim": head_dim,
        "value_dim": v.shape[2],
        "kv_tokens": k.shape[0],
        "sequences": sequences,
        "window": window,
    }
