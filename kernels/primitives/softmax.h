// The online softmax of every attention kernel: a row's weights are summed while its scores arrive, and what
// has been summed shrinks whenever a higher score turns up. Scores are in base 2.
#pragma once

#include "primitives/activations.h"

namespace tb {

TB_DEVICE float minus_infinity() { return bit_cast<float>(0xff800000U); }

TB_DEVICE float greater(float a, float b) {
#if TUNEBOOK_CUDA
  return fmaxf(a, b);
#else
  return __builtin_fmaxf(a, b);
#endif
}

// From the product of a query and a key to their score. Every kernel goes through this, so it is the place
// for a change to the scores, such as the soft cap of an operator whose option `capped` is on. Attention's
// kernels mask products and find the highest first, so the function must increase, and must keep minus
// infinity.
struct Scoring {
#if CAPPED
  static constexpr bool is_capped = true;
#else
  static constexpr bool is_capped = false;
#endif
  float factor, cap;

  static TB_DEVICE Scoring with_scale(float scale, float soft_cap = 0) {
    return {scale * log2_e * (is_capped ? 2 / soft_cap : 1), soft_cap * log2_e};
  }
  // For products that lack a factor, such as a quantized operand's scale.
  TB_DEVICE Scoring times(float missing) const { return {factor * missing, cap}; }

  TB_DEVICE float operator()(float product) const {
    if constexpr (!is_capped) return product * factor;
    const float capped = cap - 2 * cap * fast_reciprocal(1 + fast_exp2(product * factor));  // cap * tanh
    return product == minus_infinity() ? product : capped;
  }
};

struct alignas(8) Softmax {
  float peak = -3e38F;  // finite even before the first score, so that differences from it are never NaN
  float sum = 0;

  // A row that starts with a sink: a score, in base e, whose value is zero. Of the threads that share the
  // row's sum, one `counts` it.
  static TB_DEVICE Softmax with_sink(float sink, bool counts) {
    Softmax row;
    row.raise(sink * log2_e);
    if (counts) row.add(sink * log2_e);
    return row;
  }

  // Gives the factor by which the weights so far shrink.
  TB_DEVICE float raise(float score) {
    const float before = peak;
    peak = greater(peak, score);
    const float factor = fast_exp2(before - peak);
    sum *= factor;
    return factor;
  }

  // Gives a score's weight. The peak may lag behind it by a little.
  TB_DEVICE float add(float score) {
    const float weight = fast_exp2(score - peak);
    sum += weight;
    return weight;
  }

  // Takes in the row's other scores, once it is raised to their peak. Gives the factor by which their weights
  // shrink.
  TB_DEVICE float add(const Softmax& other) {
    const float factor = fast_exp2(other.peak - peak);
    sum += factor * other.sum;
    return factor;
  }

  // A row that has no score gives zeros.
  TB_DEVICE float normalizer() const { return sum == 0 ? 0 : fast_reciprocal(sum); }

  // In base e.
  TB_DEVICE float log_sum_exp() const {
#if TUNEBOOK_HIP
    return (peak + __builtin_amdgcn_logf(sum)) / log2_e;
#else
    return (peak + log2f(sum)) / log2_e;
#endif
  }
};

}  // namespace tb
