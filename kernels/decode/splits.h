// A block takes a tile of rows (see problem.h) and one of `splits` ranges of their keys. With several splits,
// a second kernel joins their sums in a fixed order.
#pragma once

#include "primitives/overlap.h"
#include "primitives/vectors.h"
#include "problem.h"

namespace tb::decode {

template <int Rows>
struct Place {
  int group, first_row, kv_head, split, sequence;

  TB_DEVICE Place(const Problem& p, int splits) {
    u32 index = blockIdx.x;
    const auto take = [&](u32 size) {
      const u32 rest = index % size;
      index /= size;
      return static_cast<int>(rest);
    };
    group = static_cast<u32>(p.heads) / static_cast<u32>(p.kv_heads);
    first_row = Rows * take(ceil_div(group * static_cast<int>(p.query_tokens), Rows));
    kv_head = take(p.kv_heads);
    split = take(splits);
    sequence = index;
  }

  // Of a row of the tile. The token is `query_tokens` or more if the row does not exist.
  TB_DEVICE int token(int row) const { return (first_row + row) / group; }
  TB_DEVICE int head(int row) const { return kv_head * group + (first_row + row) % group; }
};

}  // namespace tb::decode

// One block for each query, and one thread for each of its columns.
extern "C" __global__ void __launch_bounds__(VALUE_DIM) decode_join(TB_PARAMETERS(decode_join)) {
  using namespace tb;
  using namespace tb::decode;
  constexpr int at_once = 16;
  await_predecessor();
  Softmax all;
  float sum = 0;
  for (int first = 0; first < splits; first += at_once) {
    Softmax parts[at_once];
    float sums[at_once], peak = all.peak;
    TB_UNROLL for (int i = 0; i < at_once; ++i) {
      const i64 part = static_cast<i64>(blockIdx.x) * splits + smaller(first + i, splits - 1);
      parts[i] = static_cast<const Softmax*>(split_weights)[part];
      sums[i] = split_sums[part * value_dim + threadIdx.x];
      peak = greater(parts[i].peak, peak);
    }
    sum *= all.raise(peak);
    TB_UNROLL for (int i = 0; i < at_once; ++i)
      sum += all.add(first + i < splits ? parts[i] : Softmax{minus_infinity()}) * sums[i];
  }
  const u32 token_queries = heads;
  Problem{TB_ARGUMENTS}.store(blockIdx.x / token_queries, blockIdx.x % token_queries, threadIdx.x,
                              sum * all.normalizer(), all);
}
