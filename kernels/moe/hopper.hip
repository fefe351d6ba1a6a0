// Both grouped GEMMs on Hopper. Blocks stay, and take turns at the products of a tile of up to TILE_M rows
// and TILE_N rows of its expert's weights. The weights are wgmma's left operand, so that the tokens lie along
// the side that can be short, and quantized weights can come from registers.
//
// WARPGROUPS warpgroups multiply. Of the last one, a warp has the copy engine fetch weights, and three gather
// the rows. A step of k fills one stage of a ring (hopper_stage.h):
//
//   | barriers | stages | a buffer for each warpgroup | routes (hopper_route.h) |
//
// Rows that a tile lacks are not fetched. What the stage holds there reaches only sums that are never stored.
// Going up with a gate, the tensor map makes gate rows and up rows alternate.
#include "hopper_route.h"
#include "hopper_stage.h"
#include "primitives/hopper/ring.h"
#include "primitives/hopper/tma.h"
#include "sum.h"

using namespace tb;
using namespace tb::moe;
using hopper::TensorMap;

constexpr int row_blocks = TILE_N / hopper::wgmma_rows / WARPGROUPS;  // of one warpgroup
constexpr int threads = (WARPGROUPS + 1) * hopper::warpgroup_threads, gatherers = 96;
constexpr int buffer_rows = smaller(TILE_M, 64), buffer_pitch = 144;  // padded, so that banks differ

struct Ring : hopper::BasicRing<hopper::WrappingPosition, is_quantized> {  // lanes read the scales
  TB_DEVICE explicit Ring(int stages) : BasicRing(hopper::dynamic_shared(), stages) {}

  static TB_DEVICE SharedAddress memory(int stage) {
    return hopper::dynamic_shared() + 1024 + stage * STAGE_BYTES;
  }
  TB_DEVICE SharedAddress end() const { return memory(stages()); }
};

template <bool Up>
struct Projection {
  static constexpr bool is_gated = Way<Up>::is_gated;
  static constexpr int tile_columns = is_gated ? TILE_N / 2 : TILE_N;

  const Arguments& p;
  const TensorMap& weights;
  Routes* routes = nullptr;  // if this kernel finds them
  Way<Up> way{p};
  u32 n = way.n, k = way.experts.k, ld_in = way.ld_in;

  TB_DEVICE void run(int stages, bool read_once) const {
    if (threadIdx.x == 0) hopper::prefetch_map(weights);
    Ring ring(stages);
    ring.init(1 + gatherers, 4 * WARPGROUPS);
    __syncthreads();
    const int warp = hopper::warp_index();
    // The way down starts only when the tiles are ready, so its weights can be on their way while it waits
    // for its rows.
    if constexpr (Up) {
      hopper::wait_for_predecessor();
      if (routes != nullptr) routes->find(p);
      if (warp == 0) hopper::let_successor_start();
    }
    if (warp < 4 * WARPGROUPS) {
      multiply(ring, warp / 4);
    } else if (warp > 4 * WARPGROUPS) {
      if constexpr (!Up) await_predecessor();
      gather(ring, threadIdx.x - (threads - gatherers));
    } else if (hopper::elect_one()) {
      fetch_weights(ring, hopper::cache_policy(read_once));
    }
  }

 private:
  // Calls visit(tile, first column) for this block's products. Each tile is asked for a turn ahead.
  template <class Visit>
  TB_DEVICE void for_products(Visit visit) const {
    const u32 along_n = ceil_div(n, tile_columns);
    const auto tile_of = [&](u32 index) {
      Tile tile{};
      if (index / along_n >= p.most_tiles) return tile;
      if (routes != nullptr) return routes->tiles[index / along_n];
      asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(tile.expert), "=r"(tile.first_row), "=r"(tile.rows), "=r"(tile.unused)
                   : "l"(__cvta_generic_to_global(static_cast<const Tile*>(p.tiles) + index / along_n))
                   : "memory");
      return tile;
    };
    Tile tile = tile_of(blockIdx.x);
    for (u32 index = blockIdx.x; tile.rows > 0; index += gridDim.x) {
      const Tile next = tile_of(index + gridDim.x);
      visit(tile, index % along_n * tile_columns);
      tile = next;
    }
  }

  TB_DEVICE void fetch_weights(Ring& ring, hopper::CachePolicy policy) const {
    for_products([&](const Tile& tile, u32 column) {
      const int row = tile.expert * (is_gated ? 2 * n : n) + column;
#pragma unroll 1
      for (int at = 0; at < k; at += step_k, ring.advance()) {
        const hopper::Barrier full = ring.claim(rows_offset);
        TB_UNROLL for (int slab = 0; slab < W_SLABS; ++slab) {
          const hopper::Corner corner{at / weight_slab_k * 128 + slab * 128, is_gated ? 0 : row,
                                      is_gated ? row : 0};
          hopper::load_box(Ring::memory(ring.stage()) + slab * TILE_N * 128, weights, corner, full, policy);
        }
      }
    });
  }

  // Eight neighbouring threads take the 128 bytes of a row. As in CUTLASS's cp.async main loop, the stage's
  // barrier alone orders these copies before wgmma: a proxy fence would wait for the last product's stores.
  TB_DEVICE void gather(Ring& ring, u32 thread) const {
    constexpr int rows_a_round = gatherers / 8, rounds = ceil_div(TILE_M, rows_a_round);
    constexpr int scale_rounds = ceil_div(TILE_M, gatherers);
    for_products([&](const Tile& tile, u32 column) {
      const auto source_of = [&](u32 tile_row) -> u32 {
        const u32 row = tile.first_row + smaller(tile_row, tile.rows - 1);
        return !Up ? row : routes != nullptr ? routes->token_of_row[row] : __ldcg(p.token_of_row + row);
      };
      u32 offsets[rounds], scaled_rows[scale_rounds];
      TB_UNROLL for (int round = 0; round < rounds; ++round)
        offsets[round] = source_of(round * rows_a_round + thread / 8) * ld_in;
      TB_UNROLL for (int round = 0; quantizes_inputs && round < scale_rounds; ++round)
        scaled_rows[round] = source_of(round * gatherers + thread);
#pragma unroll 1
      for (u32 first = 0; first < k; first += step_k, ring.advance()) {
        const int stage = ring.wait_until_empty();
        TB_UNROLL for (int slab = 0; slab < SLABS; ++slab) {
          const u32 at = first + slab * slab_k + thread % 8 * (slab_k / 8);
          const Input* from = way.in + (at < k ? at : 0);
          const SharedAddress to = Ring::memory(stage) + rows_offset + slab * TILE_M * 128;
          TB_UNROLL for (int round = 0; round < rounds; ++round) {
            const u32 row = round * rows_a_round + thread / 8;
            asm volatile(
                "{ .reg .pred p; setp.lt.u32 p, %3, %4; @p cp.async.cg.shared.global [%0], [%1], 16, %2; }" ::
                    "r"(to + hopper::swizzled<128>(row, thread % 8 * 16)),
                "l"(from + offsets[round]), "r"(at < k ? 16 : 0), "r"(row), "r"(tile.rows)
                : "memory");
          }
        }
        if constexpr (is_quantized)
          copy_scales<is_gated, gatherers>(Ring::memory(stage), way.experts, tile.expert, column, first,
                                           thread);
        TB_UNROLL for (int i = 0; quantizes_inputs && i < step_groups * scale_rounds; ++i) {
          const u32 group = i / scale_rounds, row = i % scale_rounds * gatherers + thread;
          if (row >= TILE_M) continue;
          copy_async<4>(
              Ring::memory(stage) + in_scales_offset + 4 * (group * TILE_M + row),
              &way.in_scale(scaled_rows[i % scale_rounds], smaller(first + group * group_k, k - 1)));
        }
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(ring.full().address)
                     : "memory");
      }
    });
    hopper::wait_for_async_copies();
  }

  static TB_DEVICE void issue_step(float (&sums)[row_blocks][TILE_M / 2], int stage, int first_block,
                                   bool add) {
    const hopper::SharedOperand<false> left(Ring::memory(0) + first_block * hopper::wgmma_rows * 128);
    const hopper::SharedOperand<false> right(Ring::memory(0) + rows_offset);
    const auto rows = [&](int slab, int slice) {
      return right.at(stage * STAGE_BYTES + slab * TILE_M * 128, slice);
    };
    if constexpr (quantizes_inputs) {
      // The tensor cores keep about 14 bits of an fp8 sum, so they sum only one slab.
      TB_UNROLL for (int i = 0; i < SLABS * row_blocks; ++i) {
        const int slab = i / row_blocks, block = i % row_blocks;
        const u32 offset = stage * STAGE_BYTES + (slab * TILE_N + block * hopper::wgmma_rows) * 128;
        float partial[TILE_M / 2];
        hopper::wgmma_begin();
        TB_UNROLL for (int slice = 0; slice < 4; ++slice)
          hopper::wgmma<Input>(partial, left.at(offset, slice), rows(slab, slice), slice > 0);
        hopper::wgmma_commit();
        hopper::wgmma_wait<0>();
        hopper::pin(partial);
        add_scaled<is_gated>(sums[block], partial, Ring::memory(stage),
                             (first_block + block) * hopper::wgmma_rows + threadIdx.x / 32 % 4 * 16, slab);
        hopper::pin(sums[block]);
      }
    } else if constexpr (is_quantized) {
      // Each slab is unpacked while the one before it is multiplied.
      TB_UNROLL for (int i = 0; i < SLABS * row_blocks; ++i) {
        const int slab = i / row_blocks, block = i % row_blocks;
        hopper::Four<u32> operands[4];
        if (i >= 2) hopper::wgmma_wait<1>();
        unpack<is_gated>(operands, Ring::memory(stage),
                         (first_block + block) * hopper::wgmma_rows + threadIdx.x / 32 % 4 * 16, slab);
        TB_UNROLL for (auto& operand : operands)
          hopper::pin(operand.at);
        hopper::wgmma_begin();
        TB_UNROLL for (int slice = 0; slice < 4; ++slice)
          hopper::wgmma<Value>(sums[block], operands[slice], rows(slab, slice), add || slab + slice > 0);
        hopper::wgmma_commit();
      }
    } else {
      hopper::wgmma_begin();
      TB_UNROLL for (int i = 0; i < 4 * SLABS; ++i) {
        TB_UNROLL for (int block = 0; block < row_blocks; ++block) {
          const u32 offset = stage * STAGE_BYTES + (i / 4 * TILE_N + block * hopper::wgmma_rows) * 128;
          hopper::wgmma<Value>(sums[block], left.at(offset, i % 4), rows(i / 4, i % 4), add || i > 0);
        }
      }
      hopper::wgmma_commit();
    }
  }

  // So that the store does not wait for memory.
  TB_DEVICE void prefetch_biases(u32 expert, u32 column) const {
    const u32 row =
        is_gated * (lane_index() % 2) * n + smaller(column + lane_index() / 2 * 16 % tile_columns, n - 1);
    asm volatile("prefetch.global.L1 [%0];" ::"l"(
        __cvta_generic_to_global(p.gate_up_bias + expert * way.experts.rows + row)));
  }

  TB_DEVICE void multiply(Ring& ring, int warpgroup) const {
    const int first_block = warpgroup * row_blocks;
    for_products([&](const Tile& tile, u32 column) {
      if constexpr (Up && BIASES) prefetch_biases(tile.expert, column);
      // Leaving a step in flight keeps the tensor cores busy, but holds its stage a step longer.
      constexpr bool in_flight = TILE_M > 32 && !is_quantized;
      float sums[row_blocks][TILE_M / 2];
      TB_UNROLL for (int i = 0; quantizes_inputs && i < row_blocks * TILE_M / 2; ++i)
        sums[i / (TILE_M / 2)][i % (TILE_M / 2)] = 0;
      int previous = 0;
#pragma unroll 1
      for (u32 at = 0; at < k; at += step_k, ring.advance()) {
        const int stage = ring.wait_until_full();
        issue_step(sums, stage, first_block, at > 0);
        hopper::wgmma_wait<in_flight ? 1 : 0>();
        if (!in_flight || at > 0) ring.release(in_flight ? previous : stage);
        previous = stage;
      }
      if constexpr (in_flight) {
        hopper::wgmma_wait<0>();
        ring.release(previous);
      }
      TB_UNROLL for (int block = 0; block < row_blocks; ++block) {
        hopper::pin(sums[block]);
        store(sums[block], tile, column + (first_block + block) * block_columns, warpgroup,
              ring.end() + warpgroup * buffer_rows * buffer_pitch);
      }
    });
  }

  static constexpr int block_columns = hopper::wgmma_rows / (is_gated ? 2 : 1);

  // The sums are transposed. They turn round in the buffer, and leave as whole chunks.
  TB_DEVICE void store(const float (&sums)[TILE_M / 2], const Tile& tile, u32 first_column, int warpgroup,
                       SharedAddress buffer) const {
    constexpr int row_chunks = block_columns / 8, rows_a_round = hopper::warpgroup_threads / row_chunks;
    const u32 thread = threadIdx.x % hopper::warpgroup_threads, lane = lane_index();
    const bool has_up_rows = lane / 4 % 2 == 1;
    const u32 own_column =
        is_gated ? thread / 32 * 8 + has_up_rows * 4 + lane / 8 : thread / 32 * 16 + lane / 4;
    const SharedAddress own = buffer + lane % 4 * 2 * buffer_pitch + own_column * sizeof(Value);
    const auto finish = [&](u32 row, u32 next, float sum, float up) {
      row = tile.first_row + smaller(row + lane % 4 * 2, tile.rows - 1);
      const float weight = !Way<Up>::needs_weight ? 1.0F
                           : routes != nullptr    ? routes->weight_of_row[row]
                                                  : __ldcg(p.weight_of_row + row);
      return from_float<Value>(way.finish(p, tile.expert, first_column + own_column + next, weight,
                                          sum * unpacked_unit, up * unpacked_unit));
    };
    const u32 column = first_column + thread % row_chunks * 8;
    TB_UNROLL for (int first = 0; first < TILE_M; first += buffer_rows) {
      if (first >= tile.rows) continue;
      hopper::sync_named(1 + warpgroup, hopper::warpgroup_threads);
      TB_UNROLL for (int i = 0; i < buffer_rows / 4; ++i) {
        if (first + 4 * i >= TILE_M) continue;
        const float low = sums[first / 2 + i / 2 * 4 + i % 2], high = sums[first / 2 + i / 2 * 4 + i % 2 + 2];
        const SharedAddress to = own + (i / 2 * 8 + i % 2) * buffer_pitch;
        const u32 row = first + i / 2 * 8 + i % 2;
        if constexpr (is_gated) {
          const float other = shuffle_xor(has_up_rows ? low : high, 4);
          hopper::shared_at<Value>(to) =
              finish(row, 0, has_up_rows ? other : low, has_up_rows ? high : other);
        } else {
          hopper::shared_at<Value>(to) = finish(row, 0, low, 0);
          hopper::shared_at<Value>(to + 8 * sizeof(Value)) = finish(row, 8, high, 0);
        }
      }
      hopper::sync_named(1 + warpgroup, hopper::warpgroup_threads);
      TB_UNROLL for (int round = 0; round < ceil_div(buffer_rows, rows_a_round); ++round) {
        const u32 row = round * rows_a_round + thread / row_chunks;
        if (first + row >= tile.rows || column >= n) continue;
        *reinterpret_cast<uint4*>(way.out + i64{tile.first_row + first + row} * n + column) =
            hopper::shared_at<uint4>(buffer + row * buffer_pitch + thread % row_chunks * chunk_bytes);
      }
    }
  }
};

constexpr int resident = TILE_M * row_blocks > (is_quantized ? 32 : 64) ? 1
                         : WARPGROUPS == 1 && TILE_M <= 16              ? 3
                                                                        : 2;

extern "C" __global__ void __launch_bounds__(threads, resident) moe_up(TB_PARAMETERS(moe_up)) {
  static_assert(sizeof(Routes) == 1152);
  Routes& routes = hopper::shared_at<Routes>(Ring::memory(stages) + WARPGROUPS * buffer_rows * buffer_pitch);
  const bool finds_routes = TILE_M <= 16 && !quantizes_inputs && up_routes;
  Projection<true>{TB_ARGUMENTS, gate_up_map, finds_routes ? &routes : nullptr}.run(stages, read_once);
}

extern "C" __global__ void __launch_bounds__(threads, resident) moe_down(TB_PARAMETERS(moe_down)) {
  Projection<false>{TB_ARGUMENTS, down_map}.run(stages, read_once);
}
