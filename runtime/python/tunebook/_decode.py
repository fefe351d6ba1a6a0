"""Book's typed calls of attention over a paged cache; docs/decode.md has their meaning and layouts."""

from typing import Any

from tunebook._attention import check_soft_cap
from tunebook._errors import ArgumentError
from tunebook._operators import Op, Operators
from tunebook._weights import given


def _shared_dims(name: str, q: Any, cache: Any, cache_rank: int, page_table: Any) -> dict[str, int]:
    if [len(getattr(each, "shape", ())) for each in (q, cache, page_table)] != [3, cache_rank, 2]:
        raise ArgumentError(
            f"{name}: q must be a tensor of 3 axes, a cache of {cache_rank} and page_table of 2"
        )
    heads, (batch, width), (pages, page_size) = q.shape[1], page_table.shape, cache.shape[:2]
    return {
        "batch": batch,
        "heads": heads,
        "context": width * page_size,
        "page_size": page_size,
        "pages": pages,
    }


def _dims(name: str, q: Any, cache: Any, cache_rank: int, page_table: Any) -> dict[str, int]:
    dims = _shared_dims(name, q, cache, cache_rank, page_table)
    tokens, batch = q.shape[0], dims["batch"]
    query_tokens, rest = divmod(tokens, batch) if batch else (1, tokens)
    if rest:
        raise ArgumentError(f"{name}: q has {tokens} tokens, which {batch} sequences cannot share equally")
    return dims | {"query_tokens": query_tokens}


class DecodeCalls(Operators):
    """The part of `Book` that names these operators."""

    def _over_pages(
        self, name: str, q: Any, k_cache: Any, sinks: Any, soft_cap: float | None, lse: bool
    ) -> Op:
        check_soft_cap(name, soft_cap)
        extras = given(sinks=sinks is not None, capped=soft_cap is not None, lse=lse)
        return self.op(name, dtype=q.dtype, cache_dtype=k_cache.dtype, head_dim=q.shape[2], **extras)

    def paged_attention(
        self,
        q: Any,
        k_cache: Any,
        v_cache: Any,
        page_table: Any,
        lengths: Any,
        *,
        scale: float | None = None,
        window: int = 0,
        k_scale: Any = None,
        v_scale: Any = None,
        out: Any = None,
        sinks: Any = None,
        soft_cap: float | None = None,
        return_lse: bool = False,
    ) -> Any:
        """Attend from q [tokens, heads, head_dim] to caches [pages, page_size, kv_heads, head_dim].

        The scale of the scores defaults to 1 / sqrt(head_dim). An fp8 cache needs the other two.
        With a `window`, a query sees at most that many keys, its own included. `return_lse` adds a second
        result, the log-sum-exp [heads, tokens].
        """
        dims = _dims("paged_attention", q, k_cache, 4, page_table)
        op = self._over_pages("paged_attention", q, k_cache, sinks, soft_cap, return_lse)
        scale = q.shape[2] ** -0.5 if scale is None else scale
        return op(
            q,
            k_cache,
            v_cache,
            page_table,
            lengths,
            out,
            scale,
            k_scale,
            v_scale,
            kv_heads=k_cache.shape[2],
            window=window,
            **given(sinks=sinks, soft_cap=soft_cap),
            **dims,
        )

    def paged_prefill(
        self,
        q: Any,
        k_cache: Any,
        v_cache: Any,
        page_table: Any,
        lengths: Any,
        q_starts: Any,
        *,
        scale: float | None = None,
        window: int = 0,
        k_scale: Any = None,
        v_scale: Any = None,
        out: Any = None,
        sinks: Any = None,
        soft_cap: float | None = None,
        return_lse: bool = False,
    ) -> Any:
        """Do as `paged_attention`, for sequences whose numbers of new tokens differ.

        `q_starts` holds, as int32, where each sequence's queries begin and where the last one's end.
        """
        dims = _shared_dims("paged_prefill", q, k_cache, 4, page_table)
        op = self._over_pages("paged_prefill", q, k_cache, sinks, soft_cap, return_lse)
        scale = q.shape[2] ** -0.5 if scale is None else scale
        if not scale >= 2**-126:
            raise ArgumentError(f"paged_prefill: scale is {scale}, and must be positive")
        more = given(k_scale=k_scale, v_scale=v_scale, sinks=sinks, soft_cap=soft_cap)
        dims |= {"tokens": q.shape[0], "kv_heads": k_cache.shape[2], "window": window}
        return op(q, k_cache, v_cache, page_table, lengths, q_starts, out, scale, **more, **dims)

    def mla_decode(
        self,
        q: Any,
        kv_cache: Any,
        page_table: Any,
        lengths: Any,
        scale: float,
        *,
        kv_scale: Any = None,
        out: Any = None,
    ) -> Any:
        """Attend from q [tokens, heads, 576] to a cache [pages, page_size, 576], giving rows of 512."""
        dims = _dims("mla_decode", q, kv_cache, 3, page_table)
        op = self.op("mla_decode", dtype=q.dtype, cache_dtype=kv_cache.dtype)
        return op(q, kv_cache, page_table, lengths, out, scale, kv_scale, **dims)
