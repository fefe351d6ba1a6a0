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
  static constexpr bool rows_hold_both =
      columns == 1;  // so that a product need not wait for a multiplication
  float row[2], column[columns];

  TB_DEVICE float of_sum(int j) const {
    if constexpr (scale != Scale::block) return 1.0F;
    if constexpr (rows_hold_both) return row[j / 2 % 2];
    return row[j / 2 % 2] * column[SWAP ? j / 4 * 2 + j % 2 : j / (part_n / 2)];
  }
};

class ScaleReader {
 public:
  // `warp` counts within the team. Past the edges it reads the last ones.
  TB_DEVICE ScaleReader(const Problem& p, const Tile& tile, int warp, int first_step)
      : k_blocks_(ceil_div(static_cast<u32>(p.k), scale_block)),
        own_slab_(first_step * SLABS + lane_index() % 4) {
    if constexpr (scale != Scale::block) return;
    a_ = not_read_earlier(p.a_scale);  // which also keeps them from being worked out for every load
    b_ = reinterpret_cast<const float*>(not_read_earlier(p.b_scale));
    TB_UNROLL for (int i = 0; i < count; ++i) {
      const int other = i - 2 * row_blocks, row = lane_index() / 4;
      const int index = other < 0
                            ? (warp / 4 * row_blocks + i / 2) * wgmma_rows + warp % 4 * 16 + i % 2 * 8 + row
                        : SWAP ? 8 * other + row
                               : other * part_n;
      rows_[i] = is_of_a(i) ? min(tile.m + index, static_cast<int>(p.m) - 1)
                            : static_cast<u32>(b_row(p, tile, index)) / scale_block;
    }
    read_next();
  }

  // Before each slab. Were the next four read in the same turn as the last are taken, the assembler would
  // load into spare registers, and at once wait to copy those.
  TB_DEVICE void advance() {
    if constexpr (scale != Scale::block) return;
    if (++turn_ % 4 == 0) {
      TB_UNROLL for (int i = 0; i < count; ++i) {
        if constexpr (!BlockScales::rows_hold_both) {
          asm volatile("mov.b32 %0, %1;" : "=f"(held_[i]) : "f"(next_[i]));
        } else if (i < count - 1) {
          asm volatile("mul.f32 %0, %1, %2;" : "=f"(held_[i]) : "f"(next_[i]), "f"(next_[count - 1]));
        }
      }
    } else if (turn_ % 4 == 1) {
      read_next();
    }
  }

  // Tells the compiler how many slabs have passed, but for a multiple of four.
  TB_DEVICE void has_given(int slabs) { turn_ = slabs - 1; }

  TB_DEVICE BlockScales of_block(int block) const {
    BlockScales scales;
    if constexpr (scale != Scale::block) return scales;
    const auto of_slab = [&](int i, int row) { return __shfl_sync(~0U, held_[i], 4 * row + turn_ % 4); };
    TB_UNROLL for (int half = 0; half < 2; ++half)
      scales.row[half] = of_slab(2 * block + half, lane_index() / 4);
    TB_UNROLL for (int j = 0; !BlockScales::rows_hold_both && j < BlockScales::columns; ++j)
      scales.column[j] = of_slab(2 * row_blocks + (SWAP ? j / 2 : j),
                                 SWAP ? lane_index() % 4 * 2 + j % 2 : lane_index() / 4);
    return scales;
  }

 private:
  // One for each eight of the warp's rows. Then one for each eight tokens with SWAP, or else each part of B.
  static constexpr int count = 2 * row_blocks + (SWAP ? TILE_M / 8 : parts);
  static TB_DEVICE bool is_of_a(int i) { return (i < 2 * row_blocks) != SWAP; }

  TB_DEVICE void read_next() {
    const u32 slab = min(own_slab_, k_blocks_ - 1);
    own_slab_ += 4;
    TB_UNROLL for (int i = 0; i < count; ++i) {
      const float* const from = (is_of_a(i) ? a_ : b_) + (rows_[i] * k_blocks_ + slab);
      asm volatile("ld.global.f32 %0, [%1];" : "=f"(next_[i]) : "l"(__cvta_generic_to_global(from)));
    }
  }

  const float *a_, *b_;
  u32 k_blocks_, own_slab_, turn_ = ~0U, rows_[count];
  float held_[count], next_[count];
};

}  // namespace tb::gemm
