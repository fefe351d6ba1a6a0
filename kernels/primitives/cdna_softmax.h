// The online softmax of 16 rows whose scores are a wave's Squares. Four lanes share a row: they agree on its
// peak, and each has a share of its sum.
#pragma once

#include "primitives/cdna.h"
#include "primitives/softmax.h"

namespace tb::cdna {

// Of a lane's row. The whole wave calls it.
template <int Count>
TB_DEVICE float highest_of(const Square (&scores)[Count]) {
  float highest = scores[0][0];
  TB_UNROLL for (int i = 1; i < 4 * Count; ++i)
    highest = greater(highest, scores[i / 4][i % 4]);
  // Three exchanges at once take less time than two in a row.
  return greater(greater(highest, shuffle_xor(highest, 16)),
                 greater(shuffle_xor(highest, 32), shuffle_xor(highest, 48)));
}

// Makes room for a row's highest score. Shrinking the sums costs more than all the rest, so the peaks stay
// until some weight would pass 2^6, which is rare after a row's first keys.
template <int Count>
TB_DEVICE void make_room(Softmax& row, Square (&sums)[Count], float highest) {
  if (__builtin_expect(!any_lane(highest - row.peak > 6), 1)) return;
  const float factor = row.raise(highest);
  TB_UNROLL for (Square& square : sums) {
    square *= factor;
    compute_now(square);
  }
}

// The weights of four scores, as an operand. Before gfx950 no instruction rounds to bf16, so ties go up. That
// may lose a NaN, which the row's sum keeps.
template <class T>
TB_DEVICE Quad weights_of(Softmax& row, Square scores) {
  Quad weights;
  TB_UNROLL for (int word = 0; word < 2; ++word) {
    const float low = row.add(scores[2 * word]), high = row.add(scores[2 * word + 1]);
    weights[word] = pack_pair<T>(low, high);
#ifndef __gfx950__
    if constexpr (is_same<T, bf16>)
      weights[word] = halves(bit_cast<u32>(low) + 0x8000, bit_cast<u32>(high) + 0x8000, 1);
#endif
  }
  return weights;
}

// After the last key: every lane gets its row's whole sum.
TB_DEVICE void gather_sum(Softmax& row) {
  row.sum += shuffle_xor(row.sum, 16);
  row.sum += shuffle_xor(row.sum, 32);
}

}  // namespace tb::cdna
