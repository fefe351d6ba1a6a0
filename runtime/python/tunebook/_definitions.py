"""The built-in operators' custom ops, as PyTorch must know them before a database is open.

Each function is a fake: it gives the outputs' types and shapes. The schema stands above it.
"""

# ruff: noqa: E501
from typing import Any

from torch import Tensor

from tunebook._declarations import declared, fakes
from tunebook._frameworks import type_name


def bits(name: str) -> int:
    return {"i4": 4, "i8": 8, "e4m3fn": 8, "e4m3fnuz": 8, "bf16": 16, "f16": 16}.get(name, 32)


def ceil_div(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


# scripts/generate writes the custom ops
# fmt: off
@declared("Tensor", "Tensor a", "Tensor b", "Tensor? bias=None", "Tensor? residual=None",
    "Tensor? a_scale=None", "Tensor? b_scale=None", "Tensor? b_zero=None", "*", "str activation='none'",
    "str? scale=None", "int group_size=128", "ScalarType? out_dtype=None", "bool trans_a=False",
    "bool trans_b=False", "bool constant_b=False", "float alpha=1")
def gemm(a: Any, b: Any, bias: Any = None, residual: Any = None, a_scale: Any = None, b_scale: Any = None,
        b_zero: Any = None, *, activation: Any = 'none', scale: Any = None, group_size: Any = 128,
        out_dtype: Any = None, trans_a: Any = False, trans_b: Any = False, constant_b: Any = False,
        alpha: Any = 1) -> list[Tensor]:
    dtype = type_name(a.dtype)
    a_dtype = type_name(a.dtype)
    out_dtype = type_name(out_dtype) if out_dtype is not None else 'bf16' if bits(dtype) == 8 or bits(a_dtype) == 8 else dtype
    batch = a.shape[:-2] or b.shape[:-2]
    m = a.shape[-1 if trans_a else -2]
    n = b.shape[-1 if trans_b else -2]
    out_n = n // 2 if activation == 'gated_silu' else n
    return fakes(a, [(out_dtype, [*batch, m, out_n])])


@declared("Tensor[]", "Tensor q", "Tensor k", "Tensor v", "bool lse", "Tensor? q_starts", "Tensor? k_starts",
    "bool causal", "SymInt window", "float? scale", "SymInt sequences")
def attention(q: Any, k: Any, v: Any, lse: Any, q_starts: Any, k_starts: Any, causal: Any, window: Any,
        scale: Any, sequences: Any) -> list[Tensor]:
    dtype = type_name(q.dtype)
    tokens = q.shape[0]
    heads = q.shape[1]
    values = v.shape[2]
    return fakes(q, [(dtype, [tokens, heads, values]), ('f32', [heads, tokens]) if lse else None])


@declared("Tensor[]", "Tensor d_o", "Tensor q", "Tensor k", "Tensor v", "Tensor o", "Tensor lse",
    "Tensor? q_starts", "Tensor? k_starts", "bool causal", "SymInt window", "float? scale",
    "SymInt sequences")
def attention_backward(d_o: Any, q: Any, k: Any, v: Any, o: Any, lse: Any, q_starts: Any, k_starts: Any,
        causal: Any, window: Any, scale: Any, sequences: Any) -> list[Tensor]:
    dtype = type_name(d_o.dtype)
    tokens = d_o.shape[0]
    heads = d_o.shape[1]
    head_dim = q.shape[2]
    keys = k.shape[0]
    kv_heads = k.shape[1]
    values = d_o.shape[2]
    return fakes(d_o, [(dtype, [tokens, heads, head_dim]), (dtype, [keys, kv_heads, head_dim]),
        (dtype, [keys, kv_heads, values])])


@declared("Tensor[]", "Tensor x", "Tensor weight", "Tensor? bias", "Tensor? residual", "float eps",
    "bool centered", "bool statistics")
def norm(x: Any, weight: Any, bias: Any, residual: Any, eps: Any, centered: Any,
        statistics: Any) -> list[Tensor]:
    dtype = type_name(x.dtype)
    out_dtype = dtype
    tokens = x.shape[0]
    width = x.shape[1]
    residual = residual is not None
    scale = 'token' if bits(out_dtype) == 8 else 'none'
    dynamic = scale == 'token'
    CENTERED = centered
    return fakes(x, [(out_dtype, [tokens, width]), (dtype, [tokens, width]) if residual else None,
        ('f32', [tokens]) if dynamic else None, ('f32', [tokens]) if statistics and CENTERED else None,
        ('f32', [tokens]) if statistics else None])


@declared("Tensor[]", "Tensor dy", "Tensor x", "Tensor weight", "Tensor rstd", "Tensor? mean",
    "Tensor? d_sum", "bool bias")
def norm_backward(dy: Any, x: Any, weight: Any, rstd: Any, mean: Any, d_sum: Any, bias: Any) -> list[Tensor]:
    dtype = type_name(dy.dtype)
    tokens = dy.shape[0]
    width = dy.shape[1]
    return fakes(dy, [(dtype, [tokens, width]), (dtype, [width]), (dtype, [width]) if bias else None])


@declared("Tensor", "Tensor x", "str function", "bool gated")
def activation(x: Any, function: Any, gated: Any) -> list[Tensor]:
    dtype = type_name(x.dtype)
    out_dtype = dtype
    tokens = x.shape[0]
    width = x.shape[1] // (1 + gated)
    scale = 'token' if bits(out_dtype) == 8 else 'none'
    group_size = 128
    groups = ceil_div(width, group_size) if scale == 'group' else 1
    dynamic = scale in ('token', 'group')
    return fakes(x, [(out_dtype, [tokens, width]),
        ('f32', [1 if scale == 'tensor' else tokens, groups]) if dynamic else None])


@declared("Tensor", "Tensor dy", "Tensor x", "str function", "bool gated")
def activation_backward(dy: Any, x: Any, function: Any, gated: Any) -> list[Tensor]:
    dtype = type_name(dy.dtype)
    tokens = dy.shape[0]
    return fakes(dy, [(dtype, [tokens, x.shape[1]])])


@declared("Tensor", "str operation", "Tensor a", "Tensor b")
def elementwise(operation: Any, a: Any, b: Any) -> list[Tensor]:
    dtype = type_name(a.dtype)
    tokens = a.shape[0]
    width = a.shape[1]
    return fakes(a, [(dtype, [tokens, width])])


@declared("(Tensor, Tensor)", "Tensor q", "Tensor k", "Tensor cos_sin", "Tensor? positions",
    "bool interleaved", "bool backward")
def rope(q: Any, k: Any, cos_sin: Any, positions: Any, interleaved: Any, backward: Any) -> list[Tensor]:
    dtype = type_name(q.dtype)
    tokens = q.shape[0]
    heads = q.shape[1]
    head_dim = q.shape[2]
    kv_heads = k.shape[1]
    return fakes(q, [(dtype, [tokens, heads, head_dim]), (dtype, [tokens, kv_heads, head_dim])])
# fmt: on
