// Single elements of A and B as floats, whatever their type and layout, with the scales that vary along k.
// This is the meaning of the inputs, at the speed of one element at a time.
#pragma once

#include "primitives/int4_layout.h"
#include "primitives/widen.h"
#include "problem.h"

namespace tb::gemm {

TB_DEVICE float a_value(const Problem& p, i64 row, i64 k) {
  const float stored = to_float(p.a[trans_a ? k * p.lda + row : row * p.lda + k]);
  return scale == Scale::block ? stored * p.a_block_scale(row, k / scale_block) : stored;
}

// A weight that is scaled on its way to a 16-bit A's type.
TB_DEVICE float rounded_weight(float exact) {
  return to_float(from_float<Select<widens_weights && !fp8_by_mxfp4, A, f32>>(exact));
}

// What four bits, read as a signed integer, stand for in one group of a row of B.
TB_DEVICE float weight_value(const Problem& p, int stored, i64 column, i64 group) {
  const float value = MXFP4 ? e2m1_value(stored) : static_cast<float>(stored - p.group_zero(column, group));
  return rounded_weight(value * p.group_scale(column, group));
}

template <class Weight = B>
TB_DEVICE float b_value(const Problem& p, i64 column, i64 k) {
  const Weight* b = p.b;
  if constexpr (is_same<Weight, i4>) {
    return weight_value(p, i4_at(b, column * p.ldb + int4_position(k)), column, k / group_size);
  } else {
    const float stored = to_float(b[trans_b ? k * p.ldb + column : column * p.ldb + k]);
    if constexpr (scale != Scale::block && scale != Scale::weight_block) return stored;
    return rounded_weight(stored * p.b_block_scale(column, k / scale_block));
  }
}

}  // namespace tb::gemm
