// The matrix-instruction GEMM for every GPU. A block has a BLOCK_M x BLOCK_N tile (block_tile.h), and all of
// its waves work on the same slice of k while later slices are on their way:
//
//   through registers   PREFETCH slices are in flight. With one stage a slice costs two barriers, and
//                       with two it costs one, as a wave may fill one stage while others read the other.
//   DIRECT              STAGES - 1 slices are in flight, straight into shared memory.
//
// The loops are unrolled until stages and registers repeat, so that each has a fixed address or name. They
// run on into slices of zeros, because an exit in the middle makes AMD's compiler wait for every load in
// flight.
#include "block_tile.h"

using namespace tb;
using namespace tb::gemm;

TB_DEVICE void multiply_stage(BlockTile& tile, int stage, const BlockTile::BlockScales& scales) {
  TB_UNROLL for (int step = 0; step < BlockTile::steps; ++step)
    tile.multiply(tile.read(stage, step), scales);
}

#if DIRECT
TB_DEVICE void main_loop(BlockTile& tile) {
  TB_UNROLL for (int slice = 0; slice < STAGES - 1; ++slice)
    tile.copy(slice, slice);
  for (int slice = 0; slice < tile.slices();) {
    TB_UNROLL for (int stage = 0; stage < STAGES; ++stage, ++slice) {
      const auto scales = tile.block_scales(slice);
      tile.wait_for_copies_except<STAGES - 2>();
      shared_barrier();  // this slice has arrived, and everyone has finished the one before
      tile.copy(slice + STAGES - 1, (stage + STAGES - 1) % STAGES);
      if constexpr (STAGES == 2) scheduling_fence();  // the only copy in flight must not start late
      multiply_stage(tile, stage, scales);
    }
  }
  tile.wait_for_copies_except<0>();
}
#else
TB_DEVICE void main_loop(BlockTile& tile) {
  BlockTile::Fetched fetched[PREFETCH];
  TB_UNROLL for (int slice = 0; slice < PREFETCH; ++slice)
    tile.fetch(fetched[slice], slice);
  for (int slice = 0; slice < tile.slices();) {
    TB_UNROLL for (int turn = 0; turn < (STAGES > PREFETCH ? STAGES : PREFETCH); ++turn, ++slice) {
      const auto scales = tile.block_scales(slice);
      if constexpr (STAGES == 1) shared_barrier();
      tile.commit(fetched[turn % PREFETCH], turn % STAGES);
      shared_barrier();  // the stage is whole
      tile.fetch(fetched[turn % PREFETCH], slice + PREFETCH);
      scheduling_fence();  // the loads are issued before the multiplication, and awaited after it
      multiply_stage(tile, turn % STAGES, scales);
      scheduling_fence();
    }
  }
}
#endif

extern "C" __global__ void __launch_bounds__(block_threads) gemm_tiled(TB_PARAMETERS(gemm_tiled)) {
  const Problem p = Problem{TB_ARGUMENTS}.batch_entry(blockIdx.z);
  BlockTile tile(p);
  main_loop(tile);
  tile.store();
}
