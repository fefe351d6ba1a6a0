// A warpgroup's main loop: takes stages from the ring, multiplies them, and hands them back.
#pragma once

#include "hopper_scales.h"
#include "hopper_unpack.h"

namespace tb::gemm {

class Multiplier {
 public:
  // `warp` counts within the team.
  TB_DEVICE Multiplier(const Problem& p, const Tile& tile, int warp)
      : p_(p), tile_(tile), first_row_(warp / 4 * row_blocks * wgmma_rows), warp_row_(warp % 4 * 16) {}

  // The first of this warp's 16 rows of the left operand.
  TB_DEVICE int warp_row(int block) const { return first_row_ + block * wgmma_rows + warp_row_; }

  // Sums at least one step. `issued` is called as soon as the tensor cores have been given all their work.
  template <class Issued>
  TB_DEVICE void run(Sums& sums, Ring& ring, ScaleReader reader, int first_step, int end_step,
                     Issued issued) const {
    if constexpr (is_fp8<A>) {
      clear(sums);
      if constexpr (PARTIALS == 2) {
        pipelined_steps(sums[0], ring, reader, first_step, end_step);
      } else {
        promoted_steps(sums, ring, reader, end_step - first_step);
      }
      issued();
    } else {
      // Leaving a step in flight keeps the tensor cores busy, but holds its stage a step longer, which a tile
      // that only waits for memory cannot afford.
      constexpr bool in_flight = !widens_weights && TILE_M > 32;
      int previous = 0;
      LaneScales next = lane_scales(first_step);
#pragma unroll 1
      for (int step = first_step; step < end_step; ++step, ring.advance()) {
        const LaneScales scales = next;
        if constexpr (GROUP_SIZE > 0) next = lane_scales(step + 1);
        const int stage = ring.wait_until_full();
        if constexpr (widens_weights) {
          unpacking_step(sums, stage, step > first_step, scales);
        } else {
          direct_step(sums, stage, step > first_step);
        }
        wgmma_wait<in_flight ? 1 : 0>();
        if (!in_flight || step > first_step) ring.release(in_flight ? previous : stage);
        previous = stage;
      }
      issued();
      if constexpr (in_flight) {
        wgmma_wait<0>();
        ring.release(previous);
      }
    }
    TB_UNROLL for (auto& block : sums) {
      pin(block);
      TB_UNROLL for (Sum& sum : block)
        sum *= static_cast<Sum>(unpacked_unit);
    }
  }

 private:
  using BlockSums = Sum[wgmma_columns / 2];
  static constexpr int left_rows = SWAP ? TILE_N : TILE_M;

  static TB_DEVICE void clear(Sums& sums) {
    TB_UNROLL for (auto& block : sums) {
      TB_UNROLL for (Sum& sum : block)
        sum = 0;
    }
  }

  TB_DEVICE auto left(int stage, int slab, int block, int slice) const {
    const SharedOperand<SWAP ? trans_b : trans_a> first(Ring::memory(0) + (SWAP ? b_offset : 0) +
                                                        first_row_ * slab_bytes);
    return first.at(stage * STAGE_BYTES + (slab * left_rows + block * wgmma_rows) * slab_bytes, slice);
  }

  static TB_DEVICE auto right(int stage, int slab, int slice) {
    const SharedOperand<SWAP ? trans_a : trans_b> first(Ring::memory(0) + (SWAP ? 0 : b_offset));
    return first.at(stage * STAGE_BYTES + slab * wgmma_columns * slab_bytes, slice);
  }

  TB_DEVICE void direct_step(Sums& sums, int stage, bool add) const {
    wgmma_begin();
    TB_UNROLL for (int i = 0; i < SLABS * slices; ++i) {
      TB_UNROLL for (int block = 0; block < row_blocks; ++block) {
        wgmma<A>(sums[block], left(stage, i / slices, block, i % slices),
                 right(stage, i / slices, i % slices), add || i > 0);
      }
    }
    wgmma_commit();
  }

  struct LaneScales {
    StepScales of_block[row_blocks];
  };

  TB_DEVICE LaneScales lane_scales(int step) const {
    LaneScales scales{};
    TB_UNROLL for (int block = 0; block < row_blocks; ++block)
      scales.of_block[block].read(p_, tile_, warp_row(block), step);
    return scales;
  }

  // Each slab is unpacked while the one before it is multiplied.
  template <class Floats>
  TB_DEVICE void unpacking_step(Floats (&sums)[row_blocks], int stage, bool add,
                                const LaneScales& scales) const {
    Unpacker unpackers[row_blocks];
    TB_UNROLL for (int i = 0; i < SLABS * row_blocks; ++i) {
      const int slab = i / row_blocks;
      Four<u32> weights[slices];
      if (i >= 2) wgmma_wait<1>();
      unpackers[i % row_blocks].unpack(weights, Ring::memory(stage), warp_row(i % row_blocks), slab,
                                       scales.of_block[i % row_blocks]);
      TB_UNROLL for (Four<u32>& operand : weights)
        pin(operand.at);
      wgmma_begin();
      TB_UNROLL for (int slice = 0; slice < slices; ++slice) {
        wgmma<A>(sums[i % row_blocks], weights[slice], right(stage, slab, slice), add || slab + slice > 0);
      }
      wgmma_commit();
    }
  }

  // The tensor cores keep about 14 bits of an fp8 sum. So they sum only one slab, 128 of k, and ordinary
  // arithmetic adds that up, which is also where block scales apply. Those are made ready a step ahead, and
  // with four slabs unrolled their reader needs no branch.
  //
  // A warpgroup has only the other's product in which to add up its own and start the next. Shared memory
  // answers slowly meanwhile, so it is asked about the next stage before the adding.
  TB_DEVICE void promoted_steps(Sums& sums, Ring& ring, ScaleReader& reader, int steps) const {
    constexpr int products = SLABS * row_blocks;
    const auto next_scales = [&](int product) {
      if (product % row_blocks == 0) reader.advance();
      return reader.of_block(product % row_blocks);
    };
    BlockScales scales[products];
    TB_UNROLL for (int i = 0; i < products; ++i)
      scales[i] = next_scales(i);
    bool is_full = false;
#pragma unroll 1
    while (true) {
      reader.has_given(SLABS);
      TB_UNROLL for (int step = 0; step < (scale == Scale::block ? 4 / SLABS : 1); ++step) {
        if (!is_full) ring.wait_until_full();
        const int stage = ring.stage();
        TB_UNROLL for (int i = 0; i < products; ++i) {
          BlockSums partial;
          start_partial(partial, stage, i / row_blocks, i % row_blocks);
          const BlockScales own = scales[i];
          scales[i] = next_scales(i);
          if (i == products - 1) {
            ring.advance();
            is_full = ring.is_full();
          }
          wgmma_wait<0>();
          if (i == products - 1) ring.release(stage);
          add_partial(sums[i % row_blocks], partial, own);
        }
        if (--steps == 0) return;
      }
    }
  }

  // The same for one slab and one block a step, adding each partial sum while the next is multiplied.
  TB_DEVICE void pipelined_steps(BlockSums& sums, Ring& ring, ScaleReader& reader, int step,
                                 int end_step) const {
    static_assert(PARTIALS == 1 || SLABS * row_blocks == 1);
    BlockSums even, odd;
    BlockScales scales;  // of the latest
    const auto start = [&](BlockSums& partial) {
      start_partial(partial, ring.wait_until_full(), 0, 0);
      reader.advance();
      scales = reader.of_block(0);
    };
    const auto finish = [&](BlockSums& partial, BlockSums* next) {
      const int stage = ring.stage();
      const BlockScales own = scales;
      ring.advance();
      ++step;
      if (next != nullptr) start(*next);
      next != nullptr ? wgmma_wait<1>() : wgmma_wait<0>();
      ring.release(stage);
      add_partial(sums, partial, own);
    };
    start(even);
#pragma unroll 1
    while (step + 2 < end_step) {
      finish(even, &odd);
      finish(odd, &even);
    }
    if (step + 1 < end_step) {
      finish(even, &odd);
      finish(odd, nullptr);
    } else {
      finish(even, nullptr);
    }
  }

  TB_DEVICE void start_partial(BlockSums& partial, int stage, int slab, int block) const {
    wgmma_begin();
    TB_UNROLL for (int slice = 0; slice < slices; ++slice) {
      wgmma<A>(partial, left(stage, slab, block, slice), right(stage, slab, slice), slice > 0);
    }
    wgmma_commit();
  }

  template <class Scales>
  static TB_DEVICE void add_partial(BlockSums& sums, BlockSums& partial, const Scales& scales) {
    pin(partial);
    TB_UNROLL for (int j = 0; j < wgmma_columns / 2; ++j)
      sums[j] += partial[j] * scales.of_sum(j);
    pin(sums);
  }

  const Problem& p_;
  Tile tile_;
  int first_row_, warp_row_;
};

// Brings what the epilogue reads for every tile into L1, so that it does not wait for memory there. The
// prefetch instruction stops at L2, so a team's first warp copies words that nothing reads.
TB_DEVICE void prefetch_epilogue(const Problem& p, const Tile& tile) {
  constexpr bool by_channel = scale == Scale::token_channel || scale == Scale::channel;
  if (!(scale == Scale::tensor || by_channel || has_bias) || threadIdx.x / 32 % (4 * team_size) != 0) return;
  wait_for_async_copies();  // of the same words, for an earlier tile
  int line = 3 * (threadIdx.x / warpgroup_threads);
  const auto prefetch = [&](const void* global) {
    copy_async<4>(Ring::scratch(line++) + 4 * lane_index(),
                  __cvta_global_to_generic(__cvta_generic_to_global(global) & -4));
  };
  const int index = 8 * lane_index();
  if constexpr (scale == Scale::tensor)
    prefetch(lane_index() == 0 && !widens_weights ? static_cast<const void*>(p.a_scale) : p.b_scale);
  if constexpr (scale == Scale::token_channel)
    prefetch(p.a_scale + min(tile.m + index % TILE_M, static_cast<int>(p.m) - 1));
  if constexpr (by_channel) prefetch(p.b_scale + b_row(p, tile, index % TILE_N));
  if constexpr (has_bias) prefetch(p.bias + b_row(p, tile, index % TILE_N));
}

}  // namespace tb::gemm
