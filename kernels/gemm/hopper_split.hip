// gemm for few tokens or few tiles on Hopper, and for weights narrower than A. A block takes one tile of
// TILE_M tokens by TILE_N rows of B (see hopper_tile.h), with the operands swapped unless block scales are
// cheaper without, and one of `splits` ranges of k. WARPGROUPS warpgroups multiply, and the next warp loads.
// Where the sums need more registers, that warp has a whole warpgroup, which gives up its own.
//
// The ring's memory then holds the block's sums as [TILE_M][TILE_N + 4]. The blocks that share a tile are in
// one cluster, and each owns some of its tokens. They copy their sums to the owners, behind the owners' own,
// and an owner adds them up in a fixed order and writes C.
#include "epilogue.h"
#include "hopper_load.h"
#include "hopper_multiply.h"

using namespace tb;
using namespace tb::gemm;

namespace {

constexpr int team_threads = WARPGROUPS * warpgroup_threads;
constexpr int token_bytes = (TILE_N + 4) * sizeof(Sum);  // the padding spreads a warp's tokens over all banks

TB_DEVICE SharedAddress sum_address(int token, int row) {
  return Ring::memory(0) + token * token_bytes + row * sizeof(Sum);
}

TB_DEVICE void spill(const Sums& sums, const Multiplier& multiplier) {
  TB_UNROLL for (int block = 0; block < row_blocks; ++block) {
    const auto address = [](int row, int column) {
      return SWAP ? sum_address(column, row) : sum_address(row, column);
    };
    const SharedAddress first =
        address(half_row(multiplier.warp_row(block), 0) + lane_index() / 4, lane_index() % 4 * 2);
    TB_UNROLL for (int j = 0; j < wgmma_columns / 2; ++j)
      shared_at<Sum>(first + (address(half_row(0, j / 2 % 2), j / 4 * 8 + j % 2) - address(0, 0))) =
          sums[block][j];
  }
}

// Which of a tile's tokens each split owns, and where it receives the others' sums for them.
struct Owners {
  int tokens, each;

  TB_DEVICE int first(int split) const { return split * each; }
  TB_DEVICE int count(int split) const { return max(0, min(each, tokens - first(split))); }
  TB_DEVICE int inbox(int sender) const { return TILE_M + sender * each; }
};

TB_DEVICE void exchange(const Owners& owners, const Schedule& schedule, const Place& place) {
  const int others = schedule.splits - 1;
  if (threadIdx.x == 0) Ring::spare().arrive_expecting(others * owners.count(place.split) * token_bytes);
  if (threadIdx.x < others) {
    const int next = place.split + 1 + threadIdx.x;
    const int owner = next > others ? next - schedule.splits : next;
    if (owners.count(owner) > 0) {
      send(owner * schedule.peers() + place.n * schedule.cluster_m + place.m,
           sum_address(owners.inbox(threadIdx.x), 0), sum_address(owners.first(owner), 0),
           owners.count(owner) * token_bytes, Ring::spare());
    }
  }
  Ring::spare().wait(0);
}

// A thread takes four columns of several tokens at once, since each alone would mostly wait for shared
// memory.
TB_DEVICE void write_output(const Problem& p, const Tile& tile, const Owners& owners, int split, int splits) {
  constexpr int fours = part_n / 4, stride = team_threads / fours;
  constexpr int at_once = TILE_M >= 8 * stride ? 4 : TILE_M >= 4 * stride ? 2 : 1;
  const int out_n = p.out_n(), count = owners.count(split);
  const int row = threadIdx.x % fours * 4, column = tile.n + row;
  const bool is_whole =
      p.ldc % 4 == 0 && reinterpret_cast<u64>(p.c) % sizeof(Four<Out>) == 0 && column + 4 <= out_n;
#pragma unroll 1
  for (int first = threadIdx.x / fours; first < count; first += at_once * stride) {
    const auto owned = [&](int i) { return min(first + i * stride, count - 1); };
    Four<Sum> sums[at_once][parts] = {};
#pragma unroll 2
    for (int sender = -1; sender < splits - 1; ++sender) {
      const int origin = sender < 0 ? owners.first(split) : owners.inbox(sender);
      TB_UNROLL for (int i = 0; i < at_once * parts; ++i) {
        const Four<Sum> terms =
            shared_at<Four<Sum>>(sum_address(origin + owned(i / parts), i % parts * part_n + row));
        TB_UNROLL for (int e = 0; e < 4; ++e)
          sums[i / parts][i % parts].at[e] += terms.at[e];
      }
    }
    Four<Out> values[at_once];
    TB_UNROLL for (int i = 0; i < 4 * at_once; ++i) {
      values[i / 4].at[i % 4] = from_float<Out>(
          output_value(p, tile.m + owners.first(split) + owned(i / 4), min(column + i % 4, out_n - 1),
                       sums[i / 4][0].at[i % 4], sums[i / 4][parts - 1].at[i % 4]));
    }
    TB_UNROLL for (int i = 0; i < at_once; ++i) {
      if (first + i * stride >= count) break;
      Out* const to = p.c + (tile.m + owners.first(split) + first + i * stride) * p.ldc + column;
      if (is_whole) {
        *reinterpret_cast<Four<Out>*>(to) = values[i];
        continue;
      }
      TB_UNROLL for (int e = 0; e < 4; ++e) {
        if (column + e < out_n) to[e] = values[i].at[e];
      }
    }
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(team_threads + 32 * LOADER_WARPS, RESIDENT_BLOCKS)
    gemm_hopper_split(TB_PARAMETERS(gemm_hopper_split)) {
  const Problem problem{TB_ARGUMENTS};
  const Schedule schedule{TB_ARGUMENTS};
  const InputMaps maps{a_map, a_edge_map, b_map, b_edge_map, scale_map, zero_map};
  if (threadIdx.x == team_threads) maps.prefetch(schedule);
  const Place place(schedule);
  const int warp = warp_index();
  Ring ring(schedule, place);
  const Tile tile = tile_at(place.cluster, schedule, place);
  const u32 steps = ceil_div(static_cast<u32>(k), step_k);
  const int first_step = splits == 1 ? 0 : steps * place.split / splits;
  const int end_step = splits == 1 ? steps : steps * (place.split + 1) / splits;
  // The cluster meets twice: when every ring is free to receive sums, and when all copies have arrived.
  if (warp >= 4 * WARPGROUPS) {
    if constexpr (LOADER_WARPS == 4) shrink_registers<40>();
    const Loader loader(maps, problem, schedule, place);
    loader.wait_until_made(ring, tile);
    if (warp == 4 * WARPGROUPS && elect_one()) {
      loader.load(ring, tile, loader.begin(ring, tile, first_step, end_step), end_step);
      Loader::finish(ring);
    }
    __syncwarp();
    if (splits > 1) {
      meet_cluster();
      meet_cluster();
    }
  } else {
    prefetch_first_lines<warpgroup_threads>(problem, tile, first_step, threadIdx.x);
    ring.init();
    ring.wait_until_made();
    if constexpr (LOADER_WARPS == 4) grow_registers<232>();
    const int tokens = min(TILE_M, static_cast<int>(m) - tile.m);
    const Owners owners{tokens, ceil_div(tokens, splits)};
    const Problem p = once_inputs_are_ready(problem).batch_entry(tile.batch);
    Ring::tell_inputs_are_ready();
    const Multiplier multiplier(p, tile, warp);
    prefetch_epilogue(p, tile);
    Sums sums;
    multiplier.run(sums, ring, {p, tile, warp, first_step}, first_step, end_step, [] {});
    if (splits > 1) arrive_cluster();
    sync_named(1, team_threads);  // every warp has finished with the ring
    spill(sums, multiplier);
    if (splits > 1) publish_to_copies();
    sync_named(1, team_threads);
    if (splits > 1) {
      wait_cluster();
      prefetch_epilogue(p, tile);  // that wait emptied L1
      exchange(owners, schedule, place);
      arrive_cluster();
    }
    write_output(p, tile, owners, place.split, splits);
    if (splits > 1) wait_cluster();
  }
}
