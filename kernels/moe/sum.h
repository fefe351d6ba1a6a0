// The weighted sum of each token's parts. A thread has SUM_VECTOR columns.
#pragma once

#include "experts.h"
#include "primitives/overlap.h"

namespace tb::moe {

struct alignas(SUM_VECTOR * sizeof(Value)) Columns {
  Value at[SUM_VECTOR];
};

}  // namespace tb::moe

// `plain`, whose SUM_VECTOR is 1, sorts nothing: its rows are the pairs.
extern "C" __global__ void __launch_bounds__(128) moe_sum(TB_PARAMETERS(moe_sum)) {
  using namespace tb;
  using namespace tb::moe;
  await_predecessor();
  const i64 token = blockIdx.x, column = (i64{blockIdx.y} * blockDim.x + threadIdx.x) * SUM_VECTOR;
  if (column >= hidden) return;
  float sums[SUM_VECTOR] = {};
  constexpr int together = SUM_VECTOR > 1 ? 5 : 1;  // loads in flight
  for (i64 first = 0; first < slots; first += together) {
    Columns part[together], biases[together];
    float weight[together];
    bool counts[together];
    TB_UNROLL for (int i = 0; i < together; ++i) {
      const i64 slot = first + i < slots ? first + i : first, pair = token * slots + slot;
      const i64 row = SUM_VECTOR > 1 ? row_of_pair[pair] : pair, expert = GIVEN || BIASES ? chosen[pair] : 0;
      counts[i] = first + i < slots && expert >= 0;
      part[i] = *reinterpret_cast<const Columns*>(parts + (expert < 0 ? 0 : row) * hidden + column);
      if constexpr (BIASES)
        biases[i] =
            *reinterpret_cast<const Columns*>(down_bias + (expert < 0 ? 0 : expert) * hidden + column);
      weight[i] = weighs_input ? 1.0F : weight_of(TB_ARGUMENTS, token, slot);
    }
    TB_UNROLL for (int i = 0; i < together; ++i) {
      if (!counts[i]) continue;
      TB_UNROLL for (int j = 0; j < SUM_VECTOR; ++j) {
        sums[j] += (weighs_parts ? 1.0F : weight[i]) * to_float(part[i].at[j]);
        if constexpr (BIASES) sums[j] += weight[i] * to_float(biases[i].at[j]);
      }
    }
  }
  Columns out;
  TB_UNROLL for (int j = 0; j < SUM_VECTOR; ++j)
    out.at[j] = from_float<Value>(sums[j]);
  *reinterpret_cast<Columns*>(y + token * ldy + column) = out;
}
