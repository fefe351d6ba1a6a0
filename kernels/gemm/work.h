// Which part of the problem a block computes, and where its sums go.
//
// The grid is tiles x splits of k x batch. With several splits, each block leaves its sums in the workspace,
// and gemm_reduce adds them in a fixed order, so that results repeat bit for bit.
#pragma once

#include "epilogue.h"
#include "primitives/block.h"
#include "primitives/vectors.h"

namespace tb::gemm {

struct Work {
  i64 row, column;  // the tile's corner in C
  int k_begin, k_end;
  int slices, first_slice;  // k is cut into slices, which are taken in a circle
  Sum* partials;            // this split's m x n sums; null if there is one split

  // Where the `turn`th slice begins; from `slices` on, past the end.
  TB_DEVICE int k_of(int turn, int slice_k) const {
    const int slice = first_slice + turn;
    return k_begin + slice_k * (turn < slices && slice >= slices ? slice - slices : slice);
  }
};

// Blocks are dealt to the dies in turn, and each die has an L2 cache of its own. This gives a die's blocks
// consecutive tiles instead.
TB_DEVICE u32 gather_by_die(u32 block, u32 blocks, u32 dies) {
  const u32 die = block % dies;
  return die * (blocks / dies) + smaller(die, blocks % dies) + block / dies;
}

// Consecutive tiles run down `group_m` rows of tiles before they move right, so that the blocks in flight
// cover a patch of C and share rows of both operands. `TileN` counts rows of B.
//
// Rows whose stride is a multiple of 512 bytes fall on a few of AMD's memory channels, as long as all blocks
// read the same k. With `stagger`, neighbouring columns of tiles start at least 256 bytes apart.
template <int TileM, int TileN, int SliceK>
TB_DEVICE Work find_work(const Problem& p) {
  constexpr int columns = gated ? TileN / 2 : TileN;
  const u32 tiles_m = static_cast<u32>(ceil_div(p.m, TileM));
  const u32 tiles_n = static_cast<u32>(ceil_div(p.out_n(), columns));
  const u32 tile = gather_by_die(blockIdx.x, tiles_m * tiles_n, p.dies);
  const u32 first_m = tile / (p.group_m * tiles_n) * p.group_m;
  const u32 height = smaller<u32>(p.group_m, tiles_m - first_m);
  const u32 in_group = tile - first_m * tiles_n;
  const int k_begin = static_cast<int>(blockIdx.y) * p.split_length;
  const int k_end = smaller(k_begin + p.split_length, static_cast<int>(p.k));
  const int slices = ceil_div(k_end - k_begin, SliceK);
  const u32 tile_n = wave_uniform(in_group / height);
  const u32 first_slice = p.stagger * (tile_n % 32) * ceil_div(256 * 8, SliceK * bits_of<B>) % slices;
  return {i64{wave_uniform(first_m + in_group % height)} * TileM,
          i64{tile_n} * columns,
          k_begin,
          k_end,
          slices,
          static_cast<int>(wave_uniform(first_slice)),
          p.split_length < p.k ? p.partials + (blockIdx.y * p.batch + blockIdx.z) * p.m * p.n : nullptr};
}

}  // namespace tb::gemm

// One thread an element of C; the grid is elements x 1 x batch.
extern "C" __global__ void __launch_bounds__(256) gemm_reduce(TB_PARAMETERS(gemm_reduce)) {
  using namespace tb;
  const gemm::Problem p = gemm::Problem{TB_ARGUMENTS}.batch_entry(blockIdx.z);
  const u32 element = blockIdx.x * 256 + threadIdx.x;
  const i64 row = element / static_cast<u32>(p.out_n());
  const i64 column = element % static_cast<u32>(p.out_n());
  if (row >= m) return;
  gemm::Sum sum = 0;
  gemm::Sum up_sum = 0;
#pragma unroll 4
  for (int split = 0; split < splits; ++split) {
    const gemm::Sum* sums = partials + ((split * batch + blockIdx.z) * m + row) * n;
    sum += sums[column];
    if constexpr (gemm::gated) up_sum += sums[p.out_n() + column];
  }
  gemm::store_output(p, row, column, to_float(sum), to_float(up_sum));
}
