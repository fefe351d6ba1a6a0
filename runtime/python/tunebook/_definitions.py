"""What PyTorch must know of the built-in operators before a database is open: schemas, and outputs for fakes.

A function takes an operator's dims and options, and gives each output's type and shape, or None if it is absent.
"""

# ruff: noqa: E501
from typing import Any

from torch import Tensor

from tunebook._frameworks import torch_type, type_name

Outputs = list[tuple[str, list[Any]] | None]


def fakes(like: Tensor, outputs: Outputs) -> list[Tensor]:
    own = type_name(like.dtype)
    return [
        like.new_empty(shape, dtype=None if name == own else torch_type(name))
        for name, shape in filter(None, outputs)
    ]


def names(parameters: list[str]) -> list[str]:
    return [each.split()[-1].split("=")[0] for each in parameters if each != "*"]


def bits(name: str) -> int:
    return {"i4": 4, "i8": 8, "e4m3fn": 8, "e4m3fnuz": 8, "bf16": 16, "f16": 16}.get(name, 32)


def ceil_div(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


# scripts/generate writes gemm, rmsnorm, layernorm, rmsnorm_backward, activation, attention
# fmt: off
GEMM_PARAMETERS = ["Tensor a", "Tensor b", "Tensor? bias=None", "Tensor? residual=None",
    "Tensor? a_scale=None", "Tensor? b_scale=None", "Tensor? b_zero=None", "*", "str activation='none'",
    "str? scale=None", "int? group_size=None", "ScalarType? out_dtype=None", "bool trans_a=False",
    "bool trans_b=False", "float alpha=1"]
ATTENTION_PARAMETERS = ["Tensor q", "Tensor k", "Tensor v", "bool lse", "Tensor? q_starts",
    "Tensor? k_starts", "bool causal", "SymInt window", "float? scale", "SymInt sequences"]
ATTENTION_BACKWARD_PARAMETERS = ["Tensor d_o", "Tensor q", "Tensor k", "Tensor v", "Tensor o", "Tensor lse",
    "Tensor? q_starts", "Tensor? k_starts", "bool causal", "SymInt window", "float? scale",
    "SymInt sequences"]


def gemm(m: Any = 0, n: Any = 0, k: Any = 0, batch: Any = 1, *, dtype: Any = 'bf16', a_dtype: Any = None,
        b_dtype: Any = None, out_dtype: Any = None, scale: Any = None, group_size: Any = None,
        zero_points: Any = False, bias: Any = False, activation: Any = 'none', residual: Any = False,
        trans_a: Any = False, trans_b: Any = False, **_: Any) -> Outputs:
    if a_dtype is None:
        a_dtype = dtype
    if out_dtype is None:
        out_dtype = 'bf16' if bits(dtype) == 8 or bits(a_dtype) == 8 else dtype
    out_n = n // 2 if activation == 'gated_silu' else n
    return [(out_dtype, [batch, m, out_n])]


def rmsnorm(tokens: Any = 0, width: Any = 0, *, dtype: Any = 'bf16', bias: Any = False, residual: Any = False,
        out_dtype: Any = None, scale: Any = None, dynamic: Any = None, statistics: Any = False,
        **_: Any) -> Outputs:
    if out_dtype is None:
        out_dtype = dtype
    if scale is None:
        scale = 'token' if bits(out_dtype) == 8 else 'none'
    if dynamic is None:
        dynamic = scale == 'token'
    CENTERED = 0
    return [(out_dtype, [tokens, width]), (dtype, [tokens, width]) if residual else None,
            ('f32', [tokens]) if dynamic else None, ('f32', [tokens]) if statistics and CENTERED else None,
            ('f32', [tokens]) if statistics else None]


def layernorm(tokens: Any = 0, width: Any = 0, *, dtype: Any = 'bf16', bias: Any = True,
        residual: Any = False, out_dtype: Any = None, scale: Any = None, dynamic: Any = None,
        statistics: Any = False, **_: Any) -> Outputs:
    if out_dtype is None:
        out_dtype = dtype
    if scale is None:
        scale = 'token' if bits(out_dtype) == 8 else 'none'
    if dynamic is None:
        dynamic = scale == 'token'
    CENTERED = 1
    return [(out_dtype, [tokens, width]), (dtype, [tokens, width]) if residual else None,
            ('f32', [tokens]) if dynamic else None, ('f32', [tokens]) if statistics and CENTERED else None,
            ('f32', [tokens]) if statistics else None]


def rmsnorm_backward(tokens: Any = 0, width: Any = 0, *, dtype: Any = 'bf16', bias: Any = False,
        residual: Any = False, **_: Any) -> Outputs:
    return [(dtype, [tokens, width]), (dtype, [width]), (dtype, [width]) if bias else None]


def activation(tokens: Any = 0, width: Any = 0, *, dtype: Any = 'bf16', function: Any = 'silu',
        gated: Any = False, out_dtype: Any = None, scale: Any = None, dynamic: Any = None,
        group_size: Any = 128, **_: Any) -> Outputs:
    if out_dtype is None:
        out_dtype = dtype
    if scale is None:
        scale = 'token' if bits(out_dtype) == 8 else 'none'
    if dynamic is None:
        dynamic = scale in ('token', 'group')
    groups = ceil_div(width, group_size) if scale == 'group' else 1
    return [(out_dtype, [tokens, width]),
            ('f32', [1 if scale == 'tensor' else tokens, groups]) if dynamic else None]


def attention(tokens: Any = 0, heads: Any = 0, kv_heads: Any = 0, head_dim: Any = 0, value_dim: Any = 0,
        kv_tokens: Any = 0, sequences: Any = 1, window: Any = 0, *, dtype: Any = 'bf16', causal: Any = True,
        packed: Any = False, lse: Any = False, sinks: Any = False, capped: Any = False, **_: Any) -> Outputs:
    values = value_dim if value_dim else head_dim
    return [(dtype, [tokens, heads, values]), ('f32', [heads, tokens]) if lse else None]
# fmt: on
