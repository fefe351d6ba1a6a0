// Block scales for ping_pong.hip, where a wave that multiplies must neither wait for a load nor pause. So a
// slice's scales are loaded during the slice before, and each product is scaled beside the matrix
// instructions of a later one.
#pragma once

#include "block_tile.h"
#include "primitives/cdna.h"

namespace tb::gemm {

class ScaledProducts {
  using Sums = BlockTile::Sums;
  static constexpr int rows = BLOCK_M / WAVES_M / MMA_SIZE, columns = BLOCK_N / WAVES_N / MMA_SIZE;

 public:
  TB_DEVICE ScaledProducts(const Problem& p, const BlockTile& tile) : p_(p) {
    const u32 row_bytes = ceil_div(static_cast<int>(p.k), scale_block) * sizeof(f32);
    a_scales_ = reinterpret_cast<const char*>(p.a_scale) + tile.sums().first_row() * row_bytes;
    const int last_row = static_cast<int>(smaller<i64>(p.m - 1 - tile.sums().first_row(), rows * MMA_SIZE));
    TB_UNROLL for (int i = 0; i < rows; ++i) {
      const int row = i * MMA_SIZE + lane_index() % MMA_SIZE;
      a_offsets_[i] = row <= last_row ? row * row_bytes : 1U << 31;
    }
    b_offset_ = tile.sums().b_row_of(lane_index() % columns) / scale_block * row_bytes;
    if constexpr (scale == Scale::block) fetch(tile.k0(0));
  }

  // Takes up the scales that were fetched, and fetches those of the slice at `k`.
  TB_DEVICE void advance(int k) {
    TB_UNROLL for (int i = 0; i < rows; ++i)
      a_[i] = fetched_a_[i];
    TB_UNROLL for (int j = 0; j < columns; ++j)
      b_[j] = bit_cast<float>(__builtin_amdgcn_readlane(fetched_b_, j));
    fetch(k);
  }

  TB_DEVICE void add(Sums& wave, const Sums::Fragments& fragments) const {
    constexpr int lag = MMA_SIZE == 16 ? 2 : 1;
    Instruction::Sums products[lag + 1];
    TB_UNROLL for (int next = 0; next < rows * columns + lag; ++next) {
      if (next < rows * columns) {
        products[next % (lag + 1)] = Instruction::Sums{};
        Instruction::multiply(products[next % (lag + 1)], fragments.a[next / columns].chunks,
                              fragments.b[next % columns].chunks);
      }
      if (const int done = next - lag; done >= 0) {
        Instruction::Sums& sums = wave.sums[done / columns][done % columns];
        const float factor = a_[done / columns] * b_[done % columns];
        TB_UNROLL for (int e = 0; e < Instruction::count; ++e)
          sums[e] += products[done % (lag + 1)][e] * factor;
        compute_now(sums);
      }
      cdna::interleave<2, Instruction::count / 2 + 1>();
      scheduling_fence();
    }
  }

 private:
  TB_DEVICE void fetch(int k) {
    const u32 block = static_cast<u32>(smaller(k, static_cast<int>(p_.k) - 1)) / scale_block;
    TB_UNROLL for (int i = 0; i < rows; ++i)
      fetched_a_[i] = Window(a_scales_ + block * sizeof(f32)).load<f32>(a_offsets_[i], true);
    fetched_b_ = Window(p_.b_scale + block).load<i32>(b_offset_, true);
  }

  const Problem& p_;
  const char* a_scales_;
  u32 a_offsets_[rows], b_offset_;  // one of 2^31 is past the window's end
  float fetched_a_[rows], a_[rows], b_[columns];
  i32 fetched_b_;  // lane j has the scale of fragment j
};

}  // namespace tb::gemm
