// From a finished sum to an element of C: alpha and scales, bias, activation, residual, and one rounding at
// the end. Block and group scales vary along k, so the main loop has already applied them.
#pragma once

#include "primitives/activations.h"
#include "problem.h"

namespace tb::gemm {

// The three factors of `scale * sum + bias`, for kernels that load each once for many sums.
TB_DEVICE float row_scale(const Problem& p, i64 row) {
  if constexpr (scale == Scale::tensor && !widens_weights) return p.alpha * p.a_scale[0];
  if constexpr (scale == Scale::token_channel || fp8_by_mxfp4) return p.alpha * p.a_scale[row];
  return p.alpha;
}

TB_DEVICE float column_scale(const Problem& p, i64 column) {
  if constexpr (scale == Scale::tensor) return to_float(p.b_scale[0]);
  if constexpr (scale == Scale::token_channel || scale == Scale::channel) return to_float(p.b_scale[column]);
  return 1.0F;
}

TB_DEVICE float column_bias(const Problem& p, i64 column) {
  return has_bias ? to_float(p.bias[column]) : -0.0F;  // adding -0 is no instruction, adding +0 is one
}

// `scale * sum + bias` for the product of A's `row` and B's row `column`.
TB_DEVICE float scale_and_bias(const Problem& p, float sum, i64 row, i64 column) {
  return sum * (row_scale(p, row) * column_scale(p, column)) + column_bias(p, column);
}

// `up` counts only when gated.
TB_DEVICE float activate(float x, float up = 1.0F) {
  if constexpr (activation == Activation::relu) return relu(x);
  if constexpr (activation == Activation::gelu) return gelu(x);
  if constexpr (activation == Activation::gelu_tanh) return gelu_tanh(x);
  if constexpr (activation == Activation::silu) return silu(x);
  if constexpr (activation == Activation::gated_silu) return silu(x) * up;
  return x;
}

// C[row, column] before its rounding. Gated, `sum` is the gate's, and `up_sum` that of the up row.
TB_DEVICE float output_value(const Problem& p, i64 row, i64 column, float sum, float up_sum = 0.0F) {
  const float up = gated ? scale_and_bias(p, up_sum, row, p.out_n() + column) : 1.0F;
  const float value = activate(scale_and_bias(p, sum, row, column), up);
  return has_residual ? value + to_float(p.residual[row * p.ldr + column]) : value;
}

TB_DEVICE void store_output(const Problem& p, i64 row, i64 column, float sum, float up_sum = 0.0F) {
  p.c[row * p.ldc + column] = from_float<Out>(output_value(p, row, column, sum, up_sum));
}

}  // namespace tb::gemm
