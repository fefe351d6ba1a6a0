// The packed layout of 4-bit weights, "pairs32". Also compiles as host C++.
//
// Rows stay rows, so any n and any row stride work. Within a row, each run of 32 weights is shuffled inside
// its 16 bytes, so that `(word >> 4 * j) & 0x000f000f` yields two neighbours along k, one in each half of a
// register, ready to become a pair of 16-bit floats:
//
//   nibble of 32-bit word t    0    1      2       3       4      5      6       7
//   weight of the run          2t   2t+8   2t+16   2t+24   2t+1   2t+9   2t+17   2t+25
//
// Word t is then all that lane t of a quad feeds to two 16-deep matrix instructions. Values are two's
// complement, -8 to 7, and stand for (value - zero) * scale, rounded to the activations' type.
#pragma once

#if defined(__CUDACC__) || defined(__HIP__)
#define TB_INT4_FUNCTION __device__ constexpr
#else
#define TB_INT4_FUNCTION constexpr
#endif

namespace tb {

constexpr int int4_run = 32;

// Which nibble of its row holds weight `k`. Nibble i is in byte i / 2, the even one in the low half.
TB_INT4_FUNCTION long long int4_position(long long k) {
  return (k & ~31LL) | (k & 6) << 2 | (k & 1) << 2 | (k & 24) >> 3;
}

}  // namespace tb
