// The kernel that joins the parts of split sequences, in a fixed order.
#pragma once

#include "hopper_block.h"
#include "primitives/overlap.h"

// A row of the grid for each entry of `splits`. Four columns of a query have `sharers` neighbouring threads,
// which take the parts in turn.
extern "C" __global__ void __launch_bounds__(256, 5) decode_join(TB_PARAMETERS(decode_join)) {
  using namespace tb;
  using namespace tb::decode;
  constexpr int at_once = 4, fours = value_dim / 4;
  const Problem p{TB_ARGUMENTS};
  const u32 token_queries = heads;
  const u32 queries = query_tokens * heads, sharer = threadIdx.x % sharers, block_fours = 256U / sharers;
  const u32 first_four = blockIdx.x * block_fours + threadIdx.x / sharers;
  await_predecessor();
  const Split split = static_cast<const Split*>(splits)[blockIdx.y];
  if (split.parts < 2) return;

  for (u32 four = first_four; four < queries * fours; four += gridDim.x * block_fours) {
    const u32 query = four / fours;
    Part all;
    for (int first = sharer; first < split.parts; first += at_once * sharers) {
      Part parts[at_once];
      TB_UNROLL for (int i = 0; i < at_once; ++i) {
        const int index = first + i * sharers;
        const i64 place = i64{place_of_part(split.first_range + index, index == 0)} * queries;
        if (index < split.parts)
          parts[i] = {reinterpret_cast<const Four<float>*>(part_sums)[place * fours + four],
                      static_cast<const Softmax*>(part_weights)[place + query]};
      }
      TB_UNROLL for (int i = 0; i < at_once; ++i)
        all.add(parts[i]);
    }
    for (int mask = 1; mask < sharers; mask *= 2) all.add(all.of_lane(mask));
    const i64 token = i64{split.sequence} * query_tokens + query / token_queries;
    const float share = all.softmax.normalizer();
    TB_UNROLL for (int i = 0; i < 4; ++i) {
      if (sharer == 0)
        p.store(token, query % token_queries, four % fours * 4 + i, all.sums.at[i] * share, all.softmax);
    }
  }
}
