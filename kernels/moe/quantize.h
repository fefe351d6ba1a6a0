// Quantizes a way's input as the operator `quantize` would: with a scale for each row or, beside weights in
// blocks, for each 128 columns. A team of QUANTIZE_LANES lanes reads such a span twice.
#pragma once

#include "sum.h"
#if QUANTIZE_LANES > 1
#include "primitives/block.h"
#endif

namespace tb::moe {

TB_DEVICE void quantize(const Arguments& p, i64 block, const Value* from, i64 stride, i64 rows, i64 width) {
  await_predecessor();
  if constexpr (!quantizes_inputs) return;
  const i64 thread = block * blockDim.x + threadIdx.x, span = thread / QUANTIZE_LANES;
  const int length = scale == Scale::block ? scale_block : static_cast<int>(width);
  const int spans = ceil_div(static_cast<int>(width), length);
  const i64 row = span / spans;
  const int first = static_cast<int>(span % spans) * length;
  const int end = row >= rows ? 0 : first + length < width ? first + length : static_cast<int>(width);
  const auto for_my_columns = [&](auto visit) {
#if QUANTIZE_LANES > 1
#pragma unroll 4
#endif
    for (int at = first + thread % QUANTIZE_LANES * SUM_VECTOR; at < end; at += QUANTIZE_LANES * SUM_VECTOR)
      visit(at, *reinterpret_cast<const Columns*>(from + row * stride + at));
  };

  u32 largest = 0;  // magnitudes order as their bits do, with NaN above all
  const auto take = [&](u32 bits) { largest = bits > largest ? bits : largest; };
  for_my_columns([&](int, Columns columns) {
    TB_UNROLL for (int i = 0; i < SUM_VECTOR; ++i)
      take(columns.at[i].bits & 0x7fffU);
  });
#if QUANTIZE_LANES > 1
  TB_UNROLL for (int mask = 1; mask < QUANTIZE_LANES; mask *= 2)
    take(shuffle_xor(largest, mask));
#endif
  const float fitting =
      to_float(Value{static_cast<u16>(largest)}) / (is_same<Input, e4m3fnuz> ? 240.0F : 448.0F);
  const float factor = fitting < 0x1p-80F ? 0x1p-80F : fitting, inverse = 1 / factor;
  if (row < rows && thread % QUANTIZE_LANES == 0) p.input_scales[span] = factor;
  for_my_columns([&](int at, Columns columns) {
    struct alignas(SUM_VECTOR * sizeof(Input)) Narrow {
      Input at[SUM_VECTOR];
    } narrow;
    TB_UNROLL for (int i = 0; i < SUM_VECTOR; ++i)
      narrow.at[i] = from_float<Input>(to_float(columns.at[i]) * inverse);
    *reinterpret_cast<Narrow*>(p.inputs + row * width + at) = narrow;
  });
}

}  // namespace tb::moe

extern "C" __global__ void __launch_bounds__(256) moe_quantize_x(TB_PARAMETERS(moe_quantize_x)) {
  tb::moe::quantize(TB_ARGUMENTS, blockIdx.x, x, ldx, tokens, hidden);
}

extern "C" __global__ void __launch_bounds__(256) moe_quantize_gated(TB_PARAMETERS(moe_quantize_gated)) {
  tb::moe::quantize(TB_ARGUMENTS, blockIdx.x, gated, inner, tokens * slots, inner);
}
