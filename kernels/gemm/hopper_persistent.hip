// gemm for many tokens on Hopper. One block stays on each multiprocessor and works through tiles of
// TILE_M x TILE_N (see hopper_tile.h). Its last warpgroup only loads, and runs ahead into the next tile. The
// others multiply: together, each taking TILE_M / WARPGROUPS rows; or, with PING_PONG, each taking whole
// tiles in turn, so that one stores its tile while the other has the tensor cores.
//
// Each warp stores its own 16 rows, STORE_BYTES of each at a time, through STORE_BUFFERS small buffers. With
// STREAM_K, the blocks share the last wave's tiles; see hopper_stream.h.
#include "hopper_load.h"
#include "hopper_multiply.h"
#include "hopper_stream.h"

using namespace tb;
using namespace tb::gemm;

namespace {

class WarpStore {
 public:
  TB_DEVICE WarpStore(const TensorMap& map, const Schedule& schedule, int warp)
      : map_(map), buffers_(Ring::memory(schedule.stages) + warp * STORE_BUFFERS * buffer_bytes) {}

  TB_DEVICE void store(const Problem& p, const Tile& tile, int row, const Sum (&sums)[TILE_N / 2]) {
    constexpr bool reads_by_column = scale == Scale::token_channel || has_bias || has_residual;
    const bool ragged = reads_by_column && tile.n + part_n > p.out_n();
    TB_UNROLL for (int first = 0; first < part_n; first += columns) {
      float values[columns / 2];
      if (ragged) {
        finish<true>(values, p, tile, row, first, sums);
      } else {
        finish<false>(values, p, tile, row, first, sums);
      }
      if (lane_index() == 0) wait_for_stores<STORE_BUFFERS - 1>();
      __syncwarp();
      const SharedAddress buffer = buffers_ + next_++ % STORE_BUFFERS * buffer_bytes;
      write<Out>(buffer, values);
      publish_to_copies();
      __syncwarp();
      if (lane_index() == 0) store_box(map_, {tile.n + first, tile.m + row, tile.batch}, buffer);
    }
  }

 private:
  static constexpr int columns = STORE_BYTES / sizeof(Out);
  static constexpr int buffer_bytes = 16 * STORE_BYTES;

  // Past the edge of C, it reads the scales of valid elements, and the copy drops the result.
  template <bool Ragged>
  static TB_DEVICE void finish(float (&values)[columns / 2], const Problem& p, const Tile& tile, int row,
                               int first, const Sum (&sums)[TILE_N / 2]) {
    const i64 lane_column = tile.n + lane_index() % 4 * 2;
    TB_UNROLL for (int j = 0; j < columns / 2; ++j) {
      const int token = min(tile.m + row + j / 2 % 2 * 8 + lane_index() / 4, static_cast<int>(p.m) - 1);
      const i64 column = lane_column + (first + j / 4 * 8 + j % 2);
      const int sum = first / 2 + j;
      values[j] = output_value(p, token, Ragged && column >= p.out_n() ? 0 : column, sums[sum],
                               sums[gated ? sum + part_n / 2 : sum]);
    }
  }

  template <class T>
  static TB_DEVICE void write(SharedAddress buffer, const float (&values)[columns / 2]) {
    const int lane = lane_index();
    if constexpr (sizeof(T) == 2) {
      TB_UNROLL for (int j = 0; j < columns / 2; j += 8) {
        Four<u32> words;
        TB_UNROLL for (int i = 0; i < 4; ++i)
          words.at[i] = pack_pair<T>(values[j + 2 * i], values[j + 2 * i + 1]);
        store_matrices(buffer + swizzled<STORE_BYTES>(lane % 16, 4 * j + lane / 16 * 16), words);
      }
    } else {
      TB_UNROLL for (int j = 0; j < columns / 2; j += 2) {
        const u32 offset = swizzled<STORE_BYTES>(j / 2 % 2 * 8 + lane / 4, j / 4 * 32 + lane % 4 * 8);
        shared_at<float2>(buffer + offset) = {values[j], values[j + 1]};
      }
    }
  }

  const TensorMap& map_;
  SharedAddress buffers_;
  u32 next_ = 0;
};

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
  WarpStore output(c_map, schedule, warp);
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
    if (tile.m >= p.m || tile.n >= p.out_n()) {  // it only fills its cluster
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
        output.store(p, tile, multiplier.warp_row(block), sums[block]);
    }
    if constexpr (PING_PONG) ring.skip(work.steps);
  }
  if (lane_index() == 0) wait_for_stores<0>();
}

}  // namespace

extern "C" __global__ void __launch_bounds__((WARPGROUPS + 1) * warpgroup_threads, 1)
    gemm_hopper_persistent(TB_PARAMETERS(gemm_hopper_persistent)) {
  const Problem problem{TB_ARGUMENTS};
  const Schedule schedule{TB_ARGUMENTS};
  const InputMaps maps{a_map, a_edge_map, b_map, b_edge_map, b_map, b_map};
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
      return ring.wait_until_made();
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
