// The options as constants, and what a stored weight stands for.
//
// A call is five steps. A pair is a token and one of its `slots`: its top_k experts, then the shared ones.
//
//   route   logits -> an expert and a weight for each pair
//   sort    pairs -> rows, where those of one expert are neighbours, and tiles of such rows
//   up      gated[row] = function(x[token] * gate^T) * (x[token] * up^T)
//   down    parts[row] = gated[row] * down^T
//   sum     y[token] = the weighted sum of its parts, in the order of its slots
#pragma once

#include "primitives/activations.h"
#include "primitives/int4_layout.h"
#include "tunebook/arguments.h"

namespace tb::moe {

using Value = DTYPE;
using Weight = W_DTYPE;

enum class Scale { none, tensor, channel, block, group };
enum class Function { silu, gelu };

inline constexpr Scale scale = Scale::SCALE;
inline constexpr int scale_block = 128;
using WeightScale = WEIGHT_SCALE_TYPE;

TB_DEVICE float gate(float gate_sum, float up_sum) {
  return (Function::FUNCTION == Function::silu ? silu(gate_sum) : gelu(gate_sum)) * up_sum;
}

// A weight is (stored - zero) * factor, rounded once to Value. An aligned run of 32 along k has one Scaling.
struct Scaling {
  WeightScale factor;
  i8 zero;

  TB_DEVICE float operator()(float stored) const {
    if constexpr (ZERO_POINTS) stored -= to_float(zero);
    return stored * to_float(factor);
  }
};

// One projection of every expert: [experts, rows, k].
struct Experts {
  const Weight* weights;
  const WeightScale* scales;
  const i8* zeros;
  i64 rows, k;

  TB_DEVICE const Weight* row_of(i64 expert, i64 row) const {
    return weights + (expert * rows + row) * k / (is_same<Weight, i4> ? 2 : 1);
  }

  // Where the scale of element `at` of a row is, and its zero point.
  template <class Index>
  TB_DEVICE Index scale_index(Index expert, Index row, Index at) const {
    const auto height = static_cast<Index>(rows), width = static_cast<Index>(k);
    if constexpr (scale == Scale::channel) return expert * height + row;
    if constexpr (scale == Scale::group)
      return (expert * (width / GROUP_SIZE) + at / GROUP_SIZE) * height + row;
    if constexpr (scale == Scale::block) {
      return (expert * ceil_div(height, scale_block) + row / scale_block) * ceil_div(width, scale_block) +
             at / scale_block;
    }
    return expert;
  }

  template <class Index>
  TB_DEVICE Scaling scaling(Index expert, Index row, Index at) const {
    if constexpr (scale == Scale::none) return {};
    const Index index = scale_index(expert, row, at);
    return {scales[index], ZERO_POINTS ? zeros[index] : i8{0}};
  }
};

// The way up, from the tokens to `gated`, or the way down, from there to `parts`.
template <bool Up>
struct Way {
  Experts experts;
  const Value* in;
  Value* out;
  i64 n, ld_in;  // the columns of `out`, and the stride of `in`

  TB_DEVICE explicit Way(const Arguments& p)
      : experts(Up ? Experts{p.gate_up, p.gate_up_scale, p.gate_up_zero, 2 * p.inner, p.hidden}
                   : Experts{p.down, p.down_scale, p.down_zero, p.hidden, p.inner}),
        in(Up ? p.x : p.gated),
        out(Up ? p.gated : p.parts),
        n(Up ? p.inner : p.hidden),
        ld_in(Up ? p.ldx : p.inner) {}
};

}  // namespace tb::moe
