// A warpgroup's two products. Both are transposed, so that the few queries lie along wgmma's short side:
//
//   scores[64 keys, ROWS]  = keys * queries^T
//   sums[value_dim, ROWS] += values^T * weights^T, 64 of the values' columns at a time
//
// A tile of the cache is swizzled slabs of 64 keys by SLAB_BYTES. wgmma reads a 16-bit one where it lies. fp8
// goes through registers, where it becomes f16, for which there is an instruction; the queries and the
// weights are then f16 too.
#pragma once

#include "hopper_ranges.h"
#include "primitives/hopper/tma.h"
#include "primitives/hopper/wgmma.h"

namespace tb::decode {

using hopper::Four, hopper::pin, hopper::SharedAddress, hopper::SharedOperand;

inline constexpr bool widens = is_fp8<Stored>;
using Factor = Select<widens, f16, T>;

inline constexpr int slab_bytes = tile_keys * SLAB_BYTES, slabs = key_dim * sizeof(Stored) / SLAB_BYTES;
inline constexpr int tile_bytes = slabs * slab_bytes;
// The queries and the weights are slabs of ROWS by 64 elements.
inline constexpr int row_slab_bytes = ROWS * 128;

// A lane has two keys, or two of each 64 columns, for each of `lane_rows` rows.
inline constexpr int lane_rows = ROWS / 4, lane_sums = ROWS / 2;
using Sums = float[lane_sums];
TB_DEVICE int warp_in_group() { return threadIdx.x / 32 % 4; }
TB_CONSTEXPR int own_row_of_sum(int e) { return e / 4 * 2 + e % 2; }
TB_CONSTEXPR int sum_of(int own_row, int half) { return own_row / 2 * 4 + half * 2 + own_row % 2; }
TB_DEVICE int tile_row(int own_row) { return own_row / 2 * 8 + hopper::lane_index() % 4 * 2 + own_row % 2; }
TB_DEVICE int own_key(int half) { return 16 * warp_in_group() + 8 * half + hopper::lane_index() / 4; }
TB_DEVICE int own_column(int half) {
  return widens ? 16 * warp_in_group() + hopper::lane_index() / 4 * 2 + half : own_key(half);
}

TB_DEVICE SharedAddress in_tile(SharedAddress tile, int key, int byte) {
  return tile + byte / SLAB_BYTES * slab_bytes + hopper::swizzled<SLAB_BYTES>(key, byte % SLAB_BYTES);
}

// Bytes `Low` and `High` of a word of fp8.
template <int Low, int High>
TB_DEVICE u32 widened(u32 word) {
  const u16 pair = High == Low + 1 ? word >> 8 * Low : __byte_perm(word, 0, 0x3120) >> 16 * Low;
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  return halves;
}

// Four instructions on fp8 that `load(half)` gives as two halves of 32 along k. They run on while the next
// four are made ready.
template <bool Transposed>
TB_DEVICE void add_widened(Sums& sums, auto load, SharedOperand<false> right, bool add) {
  const Four<u32> halves[2] = {load(0), load(1)};
  Four<u32> left[4];
  TB_UNROLL for (int slice = 0; slice < 4; ++slice) {
    const u32 a = halves[slice / 2].at[slice % 2 * 2], b = halves[slice / 2].at[slice % 2 * 2 + 1];
    left[slice] = Transposed
                      ? Four<u32>{widened<0, 2>(a), widened<1, 3>(a), widened<0, 2>(b), widened<1, 3>(b)}
                      : Four<u32>{widened<0, 1>(a), widened<0, 1>(b), widened<2, 3>(a), widened<2, 3>(b)};
    TB_UNROLL for (int i = 0; i < 4; ++i)
      asm volatile("" : "+r"(left[slice].at[i])::"memory");
  }
  hopper::wgmma_begin();
  TB_UNROLL for (int slice = 0; slice < 4; ++slice)
    hopper::wgmma<f16>(sums, left[slice], right.at(0, slice), add || slice > 0);
  hopper::wgmma_commit();
  hopper::wgmma_wait<1>();
}

// Of 16 fp8 keys' elements, a lane gets four neighbours where wgmma expects two pairs that are 8 apart. The
// queries make up for it: this is the word of theirs that belongs at `word` of 8.
TB_CONSTEXPR int query_word(int word) { return widens ? word % 4 * 2 + word / 4 : word; }

TB_DEVICE void find_scores(Sums& scores, SharedAddress keys, SharedAddress queries) {
  const SharedOperand<false> right(queries);
  const int lane = hopper::lane_index();
  pin(scores);
  if constexpr (!widens) hopper::wgmma_begin();
  TB_UNROLL for (int slab = 0; slab < key_dim / 64; ++slab) {
    if constexpr (widens) {
      const auto load = [&](int half) {
        const int byte = 64 * slab + 32 * half;
        return hopper::load_matrices(in_tile(keys, 16 * warp_in_group() + lane % 16, byte) ^ lane / 16 * 16);
      };
      add_widened<false>(scores, load, right.at(slab * row_slab_bytes, 0), slab > 0);
    } else {
      TB_UNROLL for (int slice = 0; slice < 4; ++slice) {
        hopper::wgmma<Factor>(scores, SharedOperand<false>(keys).at(slab * slab_bytes, slice),
                              right.at(slab * row_slab_bytes, slice), slab + slice > 0);
      }
    }
  }
  if constexpr (!widens) hopper::wgmma_commit();
  hopper::wgmma_wait<0>();
  pin(scores);
}

TB_DEVICE void store_weights(SharedAddress to, const Sums& weights) {
  const int lane = hopper::lane_index();
  TB_UNROLL for (int eight = 0; eight < ROWS / 8; ++eight) {
    const float* own = weights + 4 * eight;
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(
            to + hopper::swizzled<128>(8 * eight + lane % 8, 32 * warp_in_group() + lane / 8 % 2 * 16)),
        "r"(pack_pair<Factor>(own[0], own[1])), "r"(pack_pair<Factor>(own[2], own[3]))
        : "memory");
  }
}

TB_DEVICE void add_values(Sums (&sums)[value_dim / 64], SharedAddress values, SharedAddress weights) {
  const SharedOperand<false> right(weights);
  TB_UNROLL for (int slab = 0; slab < value_dim / 64; ++slab)
    pin(sums[slab]);
  if constexpr (!widens) hopper::wgmma_begin();
  TB_UNROLL for (int slab = 0; slab < value_dim / 64; ++slab) {
    if constexpr (widens) {
      const auto load = [&](int half) {
        Four<u32> words;
        asm volatile(
            "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
            : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
            : "r"(in_tile(values, 32 * half + hopper::lane_index(), 64 * slab) ^ 16 * warp_in_group())
            : "memory");
        return words;
      };
      add_widened<true>(sums[slab], load, right, true);
    } else {
      TB_UNROLL for (int slice = 0; slice < 4; ++slice) {
        hopper::wgmma<Factor>(sums[slab], SharedOperand<!widens>(values).at(slab * slab_bytes, slice),
                              right.at(0, slice), true);
      }
    }
  }
  if constexpr (!widens) hopper::wgmma_commit();
  hopper::wgmma_wait<0>();
  TB_UNROLL for (int slab = 0; slab < value_dim / 64; ++slab)
    pin(sums[slab]);
}

}  // namespace tb::decode
