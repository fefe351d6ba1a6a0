// gemm for few tokens or few tiles on Hopper, and for weights narrower than A. A block takes one tile of
// TILE_M tokens by TILE_N rows of B (see hopper_tile.h), with the operands swapped, and one of `splits`
// ranges of k. Its last warp loads, and WARPGROUPS warpgroups multiply.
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
    const SharedAddress first =
        sum_address(lane_index() % 4 * 2, multiplier.warp_row(block) + lane_index() / 4);
    TB_UNROLL for (int j = 0; j < TILE_M / 2; ++j) {
      shared_at<Sum>(first + (j / 4 * 8 + j % 2) * token_bytes + j / 2 % 2 * 8 * sizeof(Sum)) =
          sums[block][j];
    }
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

TB_DEVICE void write_output(const Problem& p, const Tile& tile, const Owners& owners, int split, int splits) {
  constexpr int fours = part_n / 4;
  const int out_n = p.out_n();
  const bool aligned = p.ldc % 4 == 0 && reinterpret_cast<u64>(p.c) % sizeof(Four<Out>) == 0;
  const int row = threadIdx.x % fours * 4;
#pragma unroll 2
  for (int owned = threadIdx.x / fours; owned < owners.count(split); owned += team_threads / fours) {
    const int token = owners.first(split) + owned;
    const auto total = [&](int at) {
      Four<Sum> sums = shared_at<Four<Sum>>(sum_address(token, at));
#pragma unroll 1
      for (int sender = 0; sender < splits - 1; ++sender) {
        const Four<Sum> terms = shared_at<Four<Sum>>(sum_address(owners.inbox(sender) + owned, at));
        TB_UNROLL for (int i = 0; i < 4; ++i)
          sums.at[i] += terms.at[i];
      }
      return sums;
    };
    const Four<Sum> sums = total(row);
    const Four<Sum> up = gated ? total(part_n + row) : sums;
    const int column = tile.n + row;
    Four<Out> values;
    TB_UNROLL for (int i = 0; i < 4; ++i) {
      values.at[i] =
          from_float<Out>(output_value(p, tile.m + token, min(column + i, out_n - 1), sums.at[i], up.at[i]));
    }
    Out* const to = p.c + (tile.m + token) * p.ldc + column;
    if (aligned && column + 4 <= out_n) {
      *reinterpret_cast<Four<Out>*>(to) = values;
    } else {
      TB_UNROLL for (int i = 0; i < 4; ++i) {
        if (column + i < out_n) to[i] = values.at[i];
      }
    }
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(team_threads + 32, RESIDENT_BLOCKS)
    gemm_hopper_split(TB_PARAMETERS(gemm_hopper_split)) {
  const Problem problem{TB_ARGUMENTS};
  const Schedule schedule{TB_ARGUMENTS};
  const Place place(schedule);
  const InputMaps maps{a_map, a_edge_map, b_map, b_edge_map, scale_map, zero_map};
  if (threadIdx.x == team_threads) maps.prefetch();
  const Tile tile = tile_at(place.cluster, schedule, place);
  const u32 steps = ceil_div(static_cast<u32>(k), step_k);
  const int first_step = steps * place.split / splits;
  const int end_step = steps * (place.split + 1) / splits;
  const int warp = warp_index();
  Ring ring(schedule, place);
  ring.init(warp == 4 * WARPGROUPS);
  // The cluster meets twice: when every ring is free to receive sums, and when all copies have arrived.
  if (warp == 4 * WARPGROUPS) {
    if (elect_one()) {
      const Loader loader(maps, problem, schedule, place);
      loader.load(ring, tile, loader.begin(ring, tile, first_step, end_step), end_step);
      Loader::finish(ring);
    }
    __syncwarp();
    if (splits > 1) {
      meet_cluster();
      arrive_cluster();
    }
  } else {
    const int tokens = min(TILE_M, static_cast<int>(m) - tile.m);
    const Owners owners{tokens, ceil_div(tokens, splits)};
    const Problem p = once_inputs_are_ready(problem).batch_entry(tile.batch);
    Ring::tell_inputs_are_ready();
    const Multiplier multiplier(p, tile, warp);
    prefetch_epilogue(p, tile);
    Sums sums;
    multiplier.run(sums, ring, first_step, end_step, [] {});
    if (splits > 1) arrive_cluster();
    sync_named(1, team_threads);  // every warp has finished with the ring
    spill(sums, multiplier);
    if (splits > 1) publish_to_copies();
    sync_named(1, team_threads);
    if (splits > 1) {
      wait_cluster();
      exchange(owners, schedule, place);
      arrive_cluster();
    }
    write_output(p, tile, owners, place.split, splits);
  }
  if (splits > 1) wait_cluster();
}
