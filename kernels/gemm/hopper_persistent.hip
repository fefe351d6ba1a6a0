// gemm for many tokens on Hopper. One block stays on each multiprocessor and works through tiles of
// TILE_M x TILE_N (see hopper_tile.h). Its last warpgroup only loads, and runs ahead into the next tile. The
// others multiply: together, each taking TILE_M / WARPGROUPS rows; or, with PING_PONG, each taking whole
// tiles in turn, so that one stores its tile while the other has the tensor cores.
//
// Weights that are narrower than A need SWAP, and then the warpgroups divide TILE_N. With STREAM_K, the
// blocks share the last wave's tiles; see hopper_stream.h.
#include "hopper_load.h"
#include "hopper_multiply.h"
#include "hopper_store.h"
#include "hopper_stream.h"

using namespace tb;
using namespace tb::gemm;

namespace {

// The whole tiles of this block's cluster are first, first + stride, and so on.
struct Work {
  u32 first, stride, end;
  int steps;
  LastWave last_wave;
  Sum* part_sums;

  // With STREAM_K, two segments of the last wave follow the whole tiles, which are whole waves.
  TB_DEVICE u32 end_of_segments() const { return STREAM_K ? end + 2 * stride : end; }
  TB_DEVICE bool is_part(u32 index) const { return STREAM_K && index >= end; }
  TB_DEVICE bool is_second(u32 index) const { return index >= end + stride; }
  TB_DEVICE Segment segment(u32 index) const {
    return is_part(index) ? last_wave.segment(first, is_second(index)) : Segment{index, 0, steps};
  }
};

TB_DEVICE void load_tiles(const Loader& loader, Ring ring, const Work& work, const Schedule& schedule,
                          const Place& place) {
  u32 index = work.first;
  Segment segment = work.segment(index);
  Tile tile = tile_at(segment.tile, schedule, place);
  loader.wait_until_made(ring, tile);
  if (!elect_one()) return;
  if (STREAM_K && segment.first_step >= segment.end_step) return Loader::finish(ring);
  segment.first_step = loader.begin(ring, tile, segment.first_step, segment.end_step);
  while (true) {
    loader.load(ring, tile, segment.first_step, segment.end_step);
    if constexpr (SWAP) {  // a stage for TileStore
      ring.claim(0);
      ring.advance();
    }
    if ((index += work.stride) >= work.end_of_segments()) break;
    segment = work.segment(index);
    if (STREAM_K && segment.first_step >= segment.end_step) break;
    tile = tile_at(segment.tile, schedule, place);
  }
  Loader::finish(ring);
}

TB_DEVICE void multiply_tiles(const Problem& problem, const TensorMap& c_map, Ring ring, const Work& work,
                              const Schedule& schedule, const Place& place, int warp) {
  constexpr int teams = WARPGROUPS / team_size;
  constexpr int both_teams = 2 * warpgroup_threads;
  const int team = PING_PONG ? warp / 4 : 0;
  Ring::tell_inputs_are_ready();
  TileStore output(c_map, schedule, warp);
  if (team == 1) ring.skip(work.steps);
  // A tile's first block scales load while the tile before it is stored.
  const auto scales_of = [&](u32 index) {
    const Segment segment = work.segment(index);
    Tile tile = tile_at(segment.tile, schedule, place);
    tile.batch = min(tile.batch, static_cast<int>(problem.batch) - 1);
    return ScaleReader(problem.batch_entry(tile.batch), tile, warp % (4 * team_size), segment.first_step);
  };
  ScaleReader scales = scales_of(work.first);
  for (u32 index = work.first + team * work.stride; index < work.end_of_segments();
       index += teams * work.stride) {
    const Segment segment = work.segment(index);
    if (STREAM_K && segment.first_step >= segment.end_step) break;
    const Tile tile = tile_at(segment.tile, schedule, place);
    const Problem p = problem.batch_entry(tile.batch);
    const Multiplier multiplier(p, tile, warp % (4 * team_size));
    prefetch_epilogue(p, tile);
    if (PING_PONG && index != work.first) sync_named(1 + team, both_teams);
    const auto hand_over = [&] {
      if (PING_PONG && index + work.stride < work.end) arrive_named(2 - team, both_teams);
    };
    if (!SWAP && (tile.m >= p.m || tile.n >= p.out_n())) {  // it only fills its cluster
      ring.discard(segment.end_step - segment.first_step);
      hand_over();
      scales = scales_of(index + work.stride);
    } else {
      Sums sums;
      multiplier.run(sums, ring, scales, segment.first_step, segment.end_step, hand_over);
      scales = scales_of(index + work.stride);
      if (work.is_part(index)) {
        store_part(parts_of(work.part_sums, schedule, place, work.first, work.is_second(index)), sums);
        continue;
      }
      TB_UNROLL for (int block = 0; block < row_blocks; ++block)
        output.store(p, tile, ring, multiplier.warp_row(block), sums[block]);
    }
    if constexpr (PING_PONG) ring.skip(work.steps);
  }
  if (lane_index() == 0) wait_for_stores<0>();
}

TB_DEVICE void send_tiles(const TensorMap& c_map, Ring ring, const Work& work, const Schedule& schedule,
                          const Place& place) {
#if SWAP
  for (u32 index = work.first; index < work.end; index += work.stride) {
    ring.skip(work.steps);
    TileStore(c_map, schedule, 0).send(tile_at(index, schedule, place), ring);
  }
#endif
}

}  // namespace

extern "C" __global__ void __launch_bounds__((WARPGROUPS + 1) * warpgroup_threads, 1)
    gemm_hopper_persistent(TB_PARAMETERS(gemm_hopper_persistent)) {
  const Problem problem{TB_ARGUMENTS};
  const Schedule schedule{TB_ARGUMENTS};
#if !SWAP
  const TensorMap &scale_map = b_map, &zero_map = b_map;
#endif
  const InputMaps maps{a_map, a_edge_map, b_map, b_edge_map, scale_map, zero_map};
  if (threadIdx.x == (WARPGROUPS + 1) * warpgroup_threads - 1) maps.prefetch(schedule);
  const Place place(schedule);
#if !STREAM_K
  constexpr int last_tiles = 0, range = 0;
  Sum* const part_sums = nullptr;
#endif
  const LastWave last_wave(schedule, last_tiles, range);
  const Work work{static_cast<u32>(place.cluster),
                  gridDim.x >> (__ffs(cluster_m) - 1),
                  last_wave.first_tile,
                  static_cast<int>(last_wave.steps),
                  last_wave,
                  part_sums};
  const Ring ring(schedule, place);
  const int warp = warp_index();
  if (warp >= 4 * WARPGROUPS) {
    if constexpr (WARPGROUPS > 1) shrink_registers<WARPGROUPS == 2 ? 40 : 56>();
    if (warp > 4 * WARPGROUPS) {
      const u32 thread = threadIdx.x % warpgroup_threads - 32;
      if (!STREAM_K) prefetch_first_lines<96>(problem, tile_at(work.first, schedule, place), 0, thread);
      ring.wait_until_made();
      if (warp == 4 * WARPGROUPS + 1) send_tiles(c_map, ring, work, schedule, place);
      return;
    }
    load_tiles(Loader(maps, problem, schedule, place), ring, work, schedule, place);
  } else {
    ring.init();
    ring.wait_until_made();
    if (threadIdx.x == 0) prefetch_map(c_map);
    if constexpr (WARPGROUPS > 1) grow_registers<WARPGROUPS == 2 ? 232 : 152>();
    multiply_tiles(once_inputs_are_ready(problem), c_map, ring, work, schedule, place, warp);
  }
}

#if STREAM_K
extern "C" __global__ void __launch_bounds__(team_threads) gemm_hopper_join(TB_PARAMETERS(gemm_hopper_join)) {
  const Schedule schedule{TB_ARGUMENTS};
  let_successor_start();
  join_parts({TB_ARGUMENTS}, schedule, {schedule, last_tiles, range}, part_sums);
}
#endif
