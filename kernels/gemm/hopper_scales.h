// The block scales of fp8 operands, for a warp's rows of the left operand.
//
// A load would take longer than the slab that it serves, so scales are read well ahead. The four lanes that
// share a row each hold the scale of another slab, and hand it round when its turn comes.
#pragma once

#include "hopper_tile.h"

namespace tb::gemm {

// Those of one slab and one block of rows. Without SWAP, each part of the tile lies within one block of B.
struct BlockScales {
  static constexpr int columns = SWAP ? wgmma_columns / 4 : parts;
  float row[2], column[columns];

  TB_DEVICE float of_sum(int j) const {
    if constexpr (scale != Scale::block) return 1.0F;
    return row[j / 2 % 2] * column[SWAP ? j / 4 * 2 + j % 2 : j / (part_n / 2)];
  }
};

class ScaleReader {
 public:
  TB_DEVICE ScaleReader(const Problem& p, const Tile& tile, int warp_row, int first_slab)
      : p_(p), tile_(tile), warp_row_(warp_row), slab_(first_slab - 1) {
    if constexpr (scale != Scale::block) return;
    read_fours(first_slab & -4);
    if (first_slab % 4 != 0) take_fours((first_slab & -4) + 4);
    read_tokens(first_slab);
  }

  // Before each slab.
  TB_DEVICE void advance() {
    if constexpr (scale != Scale::block) return;
    if (++slab_ % 4 == 0) take_fours(slab_ + 4);
    TB_UNROLL for (int i = 0; SWAP && i < token_words; ++i)
      tokens_[i] = next_tokens_[i];
    read_tokens(slab_ + 1);
  }

  TB_DEVICE BlockScales of_block(int block) const {
    BlockScales scales;
    if constexpr (scale != Scale::block) return scales;
    const auto of_slab = [&](int i) { return __shfl_sync(~0U, fours_[i], slab_, 4); };
    TB_UNROLL for (int half = 0; half < 2; ++half)
      scales.row[half] = of_slab(2 * block + half);
    TB_UNROLL for (int j = 0; j < BlockScales::columns; ++j) {
      scales.column[j] = SWAP ? __shfl_sync(~0U, tokens_[j / 8], j / 2 * 8 + lane_index() % 4 * 2 + j % 2)
                              : of_slab(2 * row_blocks + j);
    }
    return scales;
  }

 private:
  // A lane's rows, and without SWAP the parts of B. With SWAP the columns are tokens, one for each lane.
  static constexpr int count = 2 * row_blocks + (SWAP ? 0 : parts), token_words = ceil_div(TILE_M, 32);

  // Past the edges these give the last ones.
  TB_DEVICE u32 k_blocks() const { return ceil_div(static_cast<u32>(p_.k), scale_block); }
  TB_DEVICE float of_a(int index, u32 slab) const {
    const u32 token = min(tile_.m + index, static_cast<int>(p_.m) - 1);
    return p_.a_scale[u64{token} * k_blocks() + min(slab, k_blocks() - 1)];
  }
  TB_DEVICE float of_b(int index, u32 slab) const {
    const u32 block = static_cast<u32>(b_row(p_, tile_, index)) / scale_block;
    return to_float(p_.b_scale[u64{block} * k_blocks() + min(slab, k_blocks() - 1)]);
  }

  TB_DEVICE void read_fours(int first_slab) {
    const int slab = first_slab + lane_index() % 4;
    TB_UNROLL for (int i = 0; i < count; ++i) {
      const int row = warp_row_ + i / 2 * wgmma_rows + i % 2 * 8 + lane_index() / 4;
      next_fours_[i] = i >= 2 * row_blocks ? of_b((i - 2 * row_blocks) * part_n, slab)
                       : SWAP              ? of_b(row, slab)
                                           : of_a(row, slab);
    }
  }

  TB_DEVICE void take_fours(int next_slab) {
    TB_UNROLL for (int i = 0; i < count; ++i)
      fours_[i] = next_fours_[i];
    read_fours(next_slab);
  }

  TB_DEVICE void read_tokens(int slab) {
    TB_UNROLL for (int i = 0; SWAP && i < token_words; ++i)
      next_tokens_[i] = of_a(min(32 * i + lane_index(), TILE_M - 1), slab);
  }

  const Problem& p_;
  const Tile& tile_;
  int warp_row_, slab_;
  float fours_[count], next_fours_[count], tokens_[token_words], next_tokens_[token_words];
};

}  // namespace tb::gemm
