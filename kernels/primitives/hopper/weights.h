// The online softmax of scores that lie in a wgmma's sums, with the queries along its rows.
#pragma once

#include "primitives/hopper/sync.h"
#include "primitives/softmax.h"

namespace tb::hopper {

// Which of a lane's two rows sum e belongs to, that row among the warp's 16, and the sum's column.
TB_CONSTEXPR int half_of(int e) { return e / 2 % 2; }
TB_DEVICE int lane_row(int half) { return lane_index() / 4 + 8 * half; }
TB_DEVICE int lane_column(int e) { return e / 4 * 8 + lane_index() % 4 * 2 + e % 2; }

// Turns scores into weights, and sets the factors by which the sums so far shrink. If `Lazy`, a peak may lag
// behind by 8, and then it sets none.
template <bool Lazy, int Count>
TB_DEVICE void weigh(float (&scores)[Count], Softmax (&rows)[2], float (&factors)[2], Scoring scoring) {
  float peaks[4] = {scores[0], scores[1], scores[2], scores[3]};
  TB_UNROLL for (int e = 4; e < Count; ++e)
    peaks[e % 4] = greater(peaks[e % 4], scores[e]);
  const float own[2] = {greater(peaks[0], peaks[1]), greater(peaks[2], peaks[3])};
  const bool rises =
      !Lazy || __any_sync(~0U, scoring(own[0]) > rows[0].peak + 8 || scoring(own[1]) > rows[1].peak + 8);
  if (rises) {
    TB_UNROLL for (int half = 0; half < 2; ++half) {
      const float peak = greater(own[half], __shfl_xor_sync(~0U, own[half], 1));
      factors[half] = rows[half].raise(scoring(greater(peak, __shfl_xor_sync(~0U, peak, 2))));
    }
  }
  TB_UNROLL for (int e = 0; e < Count; ++e)
    scores[e] = rows[half_of(e)].add(scoring(scores[e]));
}

// Turns scores into weights under the peaks so far, without looking for higher ones. That does no harm while
// the weights stay well within T's range. If they do not, it gives false and leaves the rows as they were,
// but the scores are lost.
template <class T, int Count>
TB_DEVICE bool weigh_by_old_peaks(float (&scores)[Count], Softmax (&rows)[2], Scoring scoring) {
  constexpr float most = is_same<T, f16> ? 0x1p15F : 0x1p24F;
  Softmax step[2] = {{rows[0].peak, -0.0F}, {rows[1].peak, -0.0F}};  // adding to -0 is no instruction
  TB_UNROLL for (int e = 0; e < Count; ++e)
    scores[e] = step[half_of(e)].add(scoring(scores[e]));
  if (__any_sync(~0U, greater(step[0].sum, step[1].sum) > most)) return false;
  TB_UNROLL for (int half = 0; half < 2; ++half)
    rows[half].sum += step[half].sum;
  return true;
}

// A whole row's softmax, from the shares of the four lanes that hold it.
TB_DEVICE Softmax whole_row(Softmax share) {
  share.sum += __shfl_xor_sync(~0U, share.sum, 1);
  share.sum += __shfl_xor_sync(~0U, share.sum, 2);
  return share;
}

}  // namespace tb::hopper
