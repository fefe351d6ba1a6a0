// Stream-K for the last wave. The tiles that would not fill it are laid end to end along k, and cut into one
// equal range of steps for each cluster:
//
//   last tiles   | 0             | 1             | 2             |
//   clusters     | 0      | 1      | 2      | 3      | 4         |
//
// A range meets at most two tiles, and leaves its sums for each in the workspace. A second kernel adds those
// up in a fixed order and writes C, so no block waits for another.
#pragma once

#include "epilogue.h"
#include "hopper_tile.h"

namespace tb::gemm {

// Some steps of one cluster's tile.
struct Segment {
  u32 tile;
  int first_step, end_step;
};

struct LastWave {
  u32 first_tile, tiles, steps, range;  // `range` is no longer than a tile

  TB_DEVICE LastWave(const Schedule& schedule, int last_tiles, int range_steps)
      : first_tile(schedule.along_m * schedule.along_n * schedule.batch - last_tiles),
        tiles(last_tiles),
        steps(ceil_div(static_cast<u32>(schedule.k), step_k)),
        range(range_steps) {}

  // The first or second segment of a cluster's range. It may be empty.
  TB_DEVICE Segment segment(u32 cluster, u32 second) const {
    const u32 begin = cluster * range, end = min(begin + range, tiles * steps);
    const u32 tile = begin / steps + second, origin = tile * steps;
    return {first_tile + tile, static_cast<int>(max(begin, origin) - origin),
            end > origin ? static_cast<int>(min(end - origin, steps)) : 0};
  }
};

inline constexpr int team_fours = TILE_M * TILE_N / 4, team_threads = team_size * warpgroup_threads;

// A thread's fours lie `team_threads` apart, in the order of its registers.
TB_DEVICE Four<Sum>* parts_of(Sum* workspace, const Schedule& schedule, const Place& place, u32 cluster,
                              u32 second) {
  const u32 block = (2 * cluster + second) * schedule.peers() + place.n * schedule.cluster_m + place.m;
  return reinterpret_cast<Four<Sum>*>(workspace) + block * team_fours;
}

TB_DEVICE void store_part(Four<Sum>* parts, const Sums& sums) {
  TB_UNROLL for (int four = 0; four < team_fours / team_threads; ++four) {
    const Sum* own = sums[4 * four / (TILE_N / 2)] + 4 * four % (TILE_N / 2);
    parts[four * team_threads + threadIdx.x] = {own[0], own[1], own[2], own[3]};
  }
}

// The grid is that of the last tiles, times the fours of C that a thread of the first kernel had.
TB_DEVICE void join_parts(const Problem& problem, const Schedule& schedule, const LastWave& wave,
                          Sum* workspace) {
  const Place place(schedule);
  const Tile tile = tile_at(wave.first_tile + place.cluster, schedule, place);
  const int block = blockIdx.z / (part_n / 8), eight = blockIdx.z % (part_n / 8), lane = lane_index();
  const int row = tile.m + (threadIdx.x / warpgroup_threads * row_blocks + block) * wgmma_rows +
                  threadIdx.x / 32 % 4 * 16 + lane / 4;
  const int column = tile.n + 8 * eight + lane % 4 * 2;
  const Problem p = once_inputs_are_ready(problem).batch_entry(tile.batch);
  if (row >= p.m || column >= p.out_n()) return;

  Four<Sum> sums[parts] = {};
  const u32 origin = place.cluster * wave.steps;
#pragma unroll 4
  for (u32 cluster = origin / wave.range; cluster * wave.range < origin + wave.steps; ++cluster) {
    const Four<Sum>* terms = parts_of(workspace, schedule, place, cluster, cluster * wave.range < origin);
    TB_UNROLL for (int part = 0; part < parts; ++part) {
      const Four<Sum> term =
          terms[((block * TILE_N + part * part_n) / 8 + eight) * team_threads + threadIdx.x];
      TB_UNROLL for (int i = 0; i < 4; ++i)
        sums[part].at[i] += term.at[i];
    }
  }
  TB_UNROLL for (int i = 0; i < 4; i += 2) {
    if (row + 4 * i >= p.m) return;
    struct alignas(2 * sizeof(Out)) Pair {
      Out at[2];
    } pair;
    TB_UNROLL for (int e = 0; e < 2; ++e) {
      pair.at[e] = from_float<Out>(
          output_value(p, row + 4 * i, column + e, sums[0].at[i + e], sums[parts - 1].at[i + e]));
    }
    *reinterpret_cast<Pair*>(p.c + (row + 4 * i) * p.ldc + column) = pair;
  }
}

}  // namespace tb::gemm
