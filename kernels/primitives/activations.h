// Activation functions, good to about 2^-21, from the two fast instructions that every GPU has. They need no
// device math library.
#pragma once

#include "primitives/numbers.h"

namespace tb {

TB_DEVICE float fast_exp2(float x) {
#if TUNEBOOK_CUDA
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#elif TUNEBOOK_HIP
  return __builtin_amdgcn_exp2f(x);
#else
  return __builtin_exp2f(x);
#endif
}

TB_DEVICE float fast_reciprocal(float x) {
#if TUNEBOOK_CUDA
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#elif TUNEBOOK_HIP
  return __builtin_amdgcn_rcpf(x);
#else
  return 1.0F / x;
#endif
}

inline constexpr float log2_e = 1.44269504F;

TB_DEVICE float relu(float x) { return x < 0.0F ? 0.0F : x; }

TB_DEVICE float sigmoid(float x) { return fast_reciprocal(1.0F + fast_exp2(-log2_e * x)); }

TB_DEVICE float silu(float x) { return x * sigmoid(x); }

// The tanh approximation of gelu, as x * sigmoid(x * (linear + cubic * x^2)).
inline constexpr float gelu_linear = 1.59576912F, gelu_cubic = 0.044715F * gelu_linear;
TB_DEVICE float gelu_tanh(float x) { return x * sigmoid(x * (gelu_linear + gelu_cubic * x * x)); }

// x * Phi(x), not the tanh approximation. The normal tail is formula 26.2.17 of Abramowitz and Stegun.
TB_DEVICE float gelu(float x) {
  const float t = fast_reciprocal(1.0F + 0.2316419F * (x < 0.0F ? -x : x));
  const float series =
      t * (0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  const float tail = 0.39894228F * fast_exp2(-0.5F * log2_e * x * x) * series;
  return x * (x < 0.0F ? tail : 1.0F - tail);
}

}  // namespace tb
