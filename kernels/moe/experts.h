// The options as constants, and what a stored weight stands for.
//
// A call is five steps. A pair is a token and one of its `slots`: its top_k experts, then the shared ones.
//
//   route   logits or given ids -> an expert, or -1 for none, and a weight for each pair
//   sort    pairs -> rows, where those of one expert are neighbours, and tiles of such rows
//   up      gated[row] = function(x[token] * gate^T) * (x[token] * up^T)
//   down    parts[row] = gated[row] * down^T
//   sum     y[token] = the weighted sum of its parts, in the order of its slots
//
// With an 8-bit A_DTYPE, a further step before each way quantizes its input; see quantize.h.
#pragma once

#include "primitives/activations.h"
#include "primitives/int4_layout.h"
#include "primitives/widen.h"
#include "tunebook/arguments.h"

namespace tb::moe {

using Value = DTYPE;
using Input = A_DTYPE;       // what meets the weights
using Weight = WEIGHT_TYPE;  // i4 holds the nibbles of mxfp4 too

enum class Scale { none, tensor, channel, block, group };
enum class Function { silu, gelu, gelu_tanh, relu2, clamped_swiglu };

inline constexpr Scale scale = Scale::SCALE;
inline constexpr int scale_block = 128, group_size = GROUP_SIZE > 0 ? GROUP_SIZE : 1 << 30;
inline constexpr bool quantizes_inputs = is_fp8<Input>;
using WeightScale = WEIGHT_SCALE_TYPE;

// The router's weight is applied to the input; or in f16 to an expert's output before that is rounded, since
// it may fit only then; or else in the sum.
inline constexpr bool weighs_input = WEIGHTS_ON_INPUT, weighs_parts = !weighs_input && is_same<Value, f16>;

TB_DEVICE float weight_of(const Arguments& p, i64 token, i64 slot) {
  const f32* own = p.weights + token * (p.top_k + 1);
  const float routed = own[slot < p.top_k ? slot : 0] * own[p.top_k];
  return slot < p.top_k ? routed : 1.0F;
}

TB_DEVICE float value_of_nibble(u32 bits) {
  if constexpr (MXFP4) return e2m1_value(bits);
  // Under the exponent of 2^23 a nibble's unit is 1, which is quicker than a conversion.
  return bit_cast<float>((bits & 15) ^ 0x4b000008) - 8388616.0F;
}

// A weight is (stored - zero) * factor, rounded once to Value. With 8-bit inputs the factor may go on the
// sums instead. An aligned run of 32 along k has one Scaling.
struct Scaling {
  WeightScale factor;
  i8 zero;

  TB_DEVICE float operator()(float stored) const {
    if constexpr (ZERO_POINTS) stored -= to_float(zero);
    return stored * (quantizes_inputs && MXFP4 ? power_of_two(factor) : to_float(factor));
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
    if constexpr (scale == Scale::channel || GROUP_SIZE == 0) return expert * height + row;
    if constexpr (scale == Scale::group)
      return (expert * (width / group_size) + at / group_size) * height + row;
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
  static constexpr bool is_gated = Up && GATED, needs_weight = Up ? weighs_input : weighs_parts;

  Experts experts;
  const Input* in;
  const f32* in_scales;
  Value* out;
  i64 n, ld_in;  // the columns of `out`, and the stride of `in`

  TB_DEVICE explicit Way(const Arguments& p)
      : experts(Up ? Experts{p.gate_up, p.gate_up_scale, p.gate_up_zero, (GATED ? 2 : 1) * p.inner, p.hidden}
                   : Experts{p.down, p.down_scale, p.down_zero, p.hidden, p.inner}),
        in(quantizes_inputs ? p.inputs : reinterpret_cast<const Input*>(Up ? p.x : p.gated)),
        in_scales(p.input_scales),
        out(Up ? p.gated : p.parts),
        n(Up ? p.inner : p.hidden),
        ld_in(!Up                ? p.inner
              : quantizes_inputs ? p.hidden
                                 : p.ldx) {}

  // The scale of element `at` of a quantized row of `in`.
  template <class Index>
  TB_DEVICE const f32& in_scale(Index row, Index at) const {
    if constexpr (scale != Scale::block) return in_scales[row];
    return in_scales[row * ceil_div(static_cast<Index>(experts.k), scale_block) + at / scale_block];
  }

  // An output, from its sum and, if it is gated, that of its up row. `weight` is the router's.
  TB_DEVICE float finish(const Arguments& p, u32 expert, u32 column, float weight, float sum,
                         float up) const {
    if constexpr (needs_weight) sum *= weight, up *= weight;
    if constexpr (!Up) return sum;
    if constexpr (BIASES) {
      const Value* bias = p.gate_up_bias + expert * experts.rows + (column < n ? column : 0);
      sum += to_float(bias[0]);
      if constexpr (is_gated) up += to_float(bias[n]);
    }
    constexpr Function function = Function::FUNCTION;
    if constexpr (function == Function::relu2) return relu(sum) * relu(sum);
    if constexpr (function == Function::clamped_swiglu) {
      const float limit = p.swiglu_limit, gate = sum > limit ? limit : sum;
      return gate * sigmoid(p.swiglu_alpha * gate) * ((up > limit ? limit : up < -limit ? -limit : up) + 1);
    }
    return (function == Function::silu   ? silu(sum)
            : function == Function::gelu ? gelu(sum)
                                         : gelu_tanh(sum)) *
           up;
  }
};

}  // namespace tb::moe
