// The activation that FUNCTION names, and its derivative.
#pragma once

#include "primitives/activations.h"

namespace tb::activation {

enum class Function { silu, gelu, gelu_tanh };
inline constexpr Function function = Function::FUNCTION;

TB_DEVICE float value_at(float x) {
  if constexpr (function == Function::gelu_tanh) return gelu_tanh(x);
  return function == Function::gelu ? gelu(x) : silu(x);
}

TB_DEVICE float slope_at(float x) {
  x = x > 100.0F ? 100.0F : x < -100.0F ? -100.0F : x;  // flat from there on, where powers would overflow
  if constexpr (function == Function::gelu) {
    constexpr float peak = 0.39894228F;
    const float below = x * x < 1e-6F ? 0.5F + peak * x : gelu(x) * fast_reciprocal(x);
    return below + x * peak * fast_exp2(-0.5F * log2_e * x * x);
  }
  constexpr bool is_silu = function == Function::silu;
  const float s = sigmoid(is_silu ? x : x * (gelu_linear + gelu_cubic * x * x));
  return s + x * s * (1.0F - s) * (is_silu ? 1.0F : gelu_linear + 3 * gelu_cubic * x * x);
}

}  // namespace tb::activation
