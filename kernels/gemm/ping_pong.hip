// Large shapes on CDNA3 and CDNA4: eight waves on a BLOCK_M x BLOCK_N tile (block_tile.h), two on each SIMD.
// Waves 0-3 and 4-7 take turns: while one multiplies from registers, its partner on the SIMD moves data. Both
// run the same code, and the second four start one barrier late:
//
//   waves 0-3    | move 0 | multiply 0 | move 1     | multiply 1 | ...
//   waves 4-7    |        | move 0     | multiply 0 | move 1     | ...
//
// A move reads the fragments of TURN_STEPS steps. A slice's moves also bring a later slice into the stage
// that the slice before has left, which the late waves finished reading one barrier before the early ones
// begin.
#include "ping_pong_scales.h"

using namespace tb;
using namespace tb::gemm;
using cdna::change_turns;

static_assert(WAVES_M * WAVES_N == 8 && STAGES >= 2 && BlockTile::steps % TURN_STEPS == 0);
constexpr int turns = BlockTile::steps / TURN_STEPS;  // of one slice
constexpr bool is_scaled = gemm::scale == Scale::block;

// Keeps the stages filled. When `end_moves` returns, this wave's share of the next slice is on its way to
// shared memory, and the barrier that follows completes it.
#if DIRECT
struct Supply {
  TB_DEVICE explicit Supply(const BlockTile& tile) {
    TB_UNROLL for (int slice = 0; slice < STAGES - 1; ++slice)
      tile.copy(slice, slice);
    tile.wait_for_copies_except<STAGES - 2>();
  }
  TB_DEVICE void begin_moves(const BlockTile& tile, int slice, int stage) {
    tile.copy(slice + STAGES - 1, (stage + STAGES - 1) % STAGES);
  }
  TB_DEVICE void end_moves(const BlockTile& tile, int, int) { tile.wait_for_copies_except<STAGES - 2>(); }
  TB_DEVICE void drain(const BlockTile& tile) { tile.wait_for_copies_except<0>(); }
};
#else
struct Supply {
  static_assert(STAGES % PREFETCH == 0);
  BlockTile::Fetched fetched[PREFETCH];

  TB_DEVICE explicit Supply(const BlockTile& tile) {
    TB_UNROLL for (int slice = 0; slice < PREFETCH; ++slice)
      tile.fetch(fetched[slice], slice);
    end_moves(tile, -1, -1);
  }
  TB_DEVICE void begin_moves(const BlockTile&, int, int) {}
  TB_DEVICE void end_moves(const BlockTile& tile, int slice, int stage) {
    tile.commit(fetched[(stage + 1) % PREFETCH], (stage + 1) % STAGES);
    tile.fetch(fetched[(stage + 1) % PREFETCH], slice + 1 + PREFETCH);
  }
  TB_DEVICE void drain(const BlockTile&) {}
};
#endif

TB_DEVICE void multiply_slice(BlockTile& tile, Supply& supply, ScaledProducts& scaled, int slice, int stage) {
  TB_UNROLL for (int turn = 0; turn < turns; ++turn) {
    BlockTile::Fragments fragments[TURN_STEPS];
    TB_UNROLL for (int i = 0; i < TURN_STEPS; ++i)
      fragments[i] = tile.read(stage, turn * TURN_STEPS + i);
    if (turn == 0 && is_scaled) scaled.advance(tile.k0(slice + 1));
    if (turn == 0) supply.begin_moves(tile, slice, stage);
    if (turn == turns - 1) supply.end_moves(tile, slice, stage);
    change_turns();
    __builtin_amdgcn_s_setprio(1);  // the partner's address arithmetic must not delay a matrix instruction
    TB_UNROLL for (int i = 0; i < TURN_STEPS; ++i) {
      if constexpr (is_scaled) {
        scaled.add(tile.sums(), fragments[i]);
      } else {
        tile.multiply(fragments[i], {});
      }
    }
    __builtin_amdgcn_s_setprio(0);
    change_turns();
  }
}

extern "C" __global__ void __launch_bounds__(block_threads) gemm_ping_pong(TB_PARAMETERS(gemm_ping_pong)) {
  const Problem p = Problem{TB_ARGUMENTS}.batch_entry(blockIdx.z);
  BlockTile tile(p);
  ScaledProducts scaled(p, tile);
  Supply supply(tile);
  const bool late = tile.wave() >= 4;
  change_turns();
  if (late) change_turns();
  for (int slice = 0; slice < tile.slices();) {
    TB_UNROLL for (int stage = 0; stage < STAGES; ++stage)
      multiply_slice(tile, supply, scaled, slice++, stage);
  }
  supply.drain(tile);
  if (!late) change_turns();
  tile.store();
}
