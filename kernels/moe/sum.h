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
  weights += token * (top_k + 1);
  float sums[SUM_VECTOR] = {};
  constexpr int together = SUM_VECTOR > 1 ? 5 : 1;  // loads in flight
  for (i64 first = 0; first < slots; first += together) {
    Columns part[together];
    float weight[together];
    TB_UNROLL for (int i = 0; i < together; ++i) {
      const i64 slot = first + i < slots ? first + i : first, pair = token * slots + slot;
      const i64 row = SUM_VECTOR > 1 ? row_of_pair[pair] : pair;
      part[i] = *reinterpret_cast<const Columns*>(parts + row * hidden + column);
      const float routed = weights[slot < top_k ? slot : 0] * weights[top_k];
      weight[i] = slot < top_k ? routed : 1.0F;
    }
    TB_UNROLL for (int i = 0; i < together; ++i) {
      if (first + i >= slots) break;
      TB_UNROLL for (int j = 0; j < SUM_VECTOR; ++j)
        sums[j] += weight[i] * to_float(part[i].at[j]);
    }
  }
  Columns out;
  TB_UNROLL for (int j = 0; j < SUM_VECTOR; ++j)
    out.at[j] = from_float<Value>(sums[j]);
  *reinterpret_cast<Columns*>(y + token * ldy + column) = out;
}
