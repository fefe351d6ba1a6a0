// The small kernels before and after the two walks of a tiled backward variant.
#pragma once

#include "gradients.h"
#include "primitives/block.h"

namespace tb::attention {

// Eight lanes take a row.
TB_DEVICE void find_query_terms(const Gradients& p) {
  const u32 row = blockIdx.x * (blockDim.x / 8) + threadIdx.x / 8;
  const int token = row / p.heads, head = row % p.heads;
  float delta = 0;
  for (int column = threadIdx.x % 8 * 8; token < p.tokens && column < VALUE_DIM; column += 64) {
    const Chunk output = *reinterpret_cast<const Chunk*>(p.o.row(token, head) + column);
    const Chunk gradient = *reinterpret_cast<const Chunk*>(p.d_o.row(token, head) + column);
    TB_UNROLL for (int i = 0; i < 8; ++i) {
      delta +=
          to_float(Element{packed_element<2>(output, i)}) * to_float(Element{packed_element<2>(gradient, i)});
    }
  }
  TB_UNROLL for (int mask = 4; mask > 0; mask /= 2)
    delta += shuffle_xor(delta, mask);
  if (token >= p.tokens || threadIdx.x % 8 != 0) return;
  const i64 index = p.lse_index(token, head);
  p.terms[index] = {p.lse[index] == minus_infinity() ? 0 : p.lse[index] * log2_e, delta};
}

// A thread takes four columns.
TB_DEVICE void add_splits(const Gradients& p) {
  constexpr int fours = (HEAD_DIM + VALUE_DIM) / 4;
  const u32 index = blockIdx.x * blockDim.x + threadIdx.x;
  const int column = index % fours * 4, kv_head = index / fours % p.kv_heads,
            key = index / fours / p.kv_heads;
  if (key >= p.keys) return;
  float sum[4] = {};
  for (int split = 0; split < p.splits; ++split) {
    const auto part = *reinterpret_cast<const Vector<float, 4>*>(p.partial(split, key, kv_head) + column);
    TB_UNROLL for (int i = 0; i < 4; ++i)
      sum[i] += part[i];
  }
  Element* to =
      column < HEAD_DIM ? p.dk.row(key, kv_head) + column : p.dv.row(key, kv_head) + column - HEAD_DIM;
  *reinterpret_cast<Vector<u32, 2>*>(to) = {pack_pair<Element>(sum[0], sum[1]),
                                            pack_pair<Element>(sum[2], sum[3])};
}

}  // namespace tb::attention
