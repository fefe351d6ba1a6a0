// What the Hopper variants share: a block's tile, the ring of stages that feeds it, and its place in C.
//
// A block multiplies TILE_M tokens by TILE_N rows of B, one step of k at a time. A step fills one stage:
//
//   | A: SLABS x [TILE_M][128 bytes] | B: SLABS x [TILE_N][128 bytes] | group scales | zero points |
//
// Gated, B's tile has two parts: the gate's rows, then as many up rows. A B that is narrower than A is a
// single slab with rows of `packed_row_bytes`. The wgmma's left operand, in blocks of 64 rows, is A; with
// SWAP it is B, so that few tokens lie along the side that can be as short as 8.
//
// Only what shapes registers is a macro. Stages, clusters and the order of tiles arrive in a Schedule, so one
// code object serves many configs.
#pragma once

#include "primitives/hopper/ring.h"
#include "primitives/hopper/tma.h"
#include "primitives/hopper/wgmma.h"
#include "problem.h"

namespace tb::gemm {

using namespace tb::hopper;

inline constexpr int slab_bytes = 128;
inline constexpr int slab_k = slab_bytes / sizeof(A);
inline constexpr int slices = slab_bytes / wgmma_bytes;
inline constexpr int step_k = SLABS * slab_k;

inline constexpr int parts = gated ? 2 : 1;
inline constexpr int part_n = TILE_N / parts;  // also the tile's width in C

// A team is the warpgroups that work on one tile.
inline constexpr int team_size = PING_PONG ? 1 : WARPGROUPS;
inline constexpr int row_blocks = (SWAP ? TILE_N : TILE_M) / wgmma_rows / team_size;  // of one warpgroup
inline constexpr int wgmma_columns = SWAP ? TILE_M : TILE_N;
using Sums = Sum[row_blocks][wgmma_columns / 2];

inline constexpr int packed_row_bytes = step_k * bits_of<B> / 8;

// Scales that vary along k come through the stages. But where the copy engine cannot bring them, each lane
// READS_SCALES for itself.
inline constexpr bool copies_scales = int4_weights && !READS_SCALES;
inline constexpr int step_groups = copies_scales ? step_k / group_size : 0;
inline constexpr int scale_part_bytes = step_groups * part_n * sizeof(A);
inline constexpr int zero_part_bytes = has_zero_points ? step_groups * part_n : 0;
inline constexpr int scale_part_pitch = (scale_part_bytes + 127) / 128 * 128;  // as copies must be aligned
inline constexpr int zero_part_pitch = (zero_part_bytes + 127) / 128 * 128;

inline constexpr int b_offset = SLABS * TILE_M * slab_bytes;
inline constexpr int scale_offset = b_offset + TILE_N * packed_row_bytes;
inline constexpr int zero_offset = scale_offset + parts * scale_part_pitch;
inline constexpr int step_bytes = scale_offset + parts * (scale_part_bytes + zero_part_bytes);
static_assert(zero_offset + parts * zero_part_pitch <= STAGE_BYTES && STAGE_BYTES % 1024 == 0);

// The arguments that say how blocks share the work; spaces/operators/gemm/hopper.json describes each.
struct Schedule : Arguments {
  TB_DEVICE int peers() const { return cluster_m * cluster_n; }
};

// A block's place in its cluster of cluster_m x cluster_n x splits. The clusters lie in a row along x.
struct Place {
  int cluster, m, n, split;
  int first_peer;  // the first rank with the same split

  TB_DEVICE explicit Place(const Schedule& schedule)
      : cluster(blockIdx.x >> (__ffs(schedule.cluster_m) - 1)),
        m(blockIdx.x & (schedule.cluster_m - 1)),
        n(blockIdx.y),
        split(blockIdx.z),
        first_peer(split * schedule.peers()) {}
};

// A tile's first token, first column of C, and entry of the batch. It may lie past the edge, to fill a
// cluster.
struct Tile {
  int m, n, batch;
};

// Numbers the clusters' tiles in bands, back and forth along n. A short kernel feels each division before its
// first load, so the trivial ones are skipped.
TB_DEVICE Tile tile_at(u32 index, const Schedule& schedule, const Place& place) {
  const auto take = [&](u32 size) {
    const u32 quotient = index < size ? 0 : size == 1 ? index : index / size;
    index -= quotient * size;
    return static_cast<int>(quotient);
  };
  const int batch = take(schedule.along_m * schedule.along_n);
  const int band = take(schedule.band * schedule.along_n);
  const int column = take(min(schedule.band, schedule.along_m - band * schedule.band));
  const int m = band * schedule.band + index;
  const int n = band % 2 == 0 ? column : schedule.along_n - 1 - column;
  return {(m * schedule.cluster_m + place.m) * TILE_M, (n * schedule.cluster_n + place.n) * part_n, batch};
}

// The first of eight rows of the left operand: the `half` of a warp's 16 that start at `warp_row`. Unpacked
// weights can come from anywhere, so there a lane gets a gate row together with its up row.
TB_DEVICE int half_row(int warp_row, int half) {
  return gated && widens_weights ? half * part_n + warp_row / 2 : warp_row + 8 * half;
}

// The row of B that is row `index` of a tile, or some valid row where that is past the edge.
TB_DEVICE int b_row(const Problem& p, const Tile& tile, int index) {
  const int out_n = p.out_n();
  return index / part_n * out_n + min(tile.n + index % part_n, out_n - 1);
}

// Shared memory starts with the barriers of the stages, three lines of scratch for each team, and two more
// barriers. That leaves room for 39 stages, or 15 with two teams.
class Ring : public ClusterRing {
 public:
  static constexpr int barrier_bytes = 1024;

  TB_DEVICE Ring(const Schedule& schedule, const Place& place)
      : ClusterRing(dynamic_shared(), schedule.stages, schedule.peers(), place.first_peer) {}

  // The multiplying warps make the barriers, while the loader works out its first copy.
  TB_DEVICE void init() const {
    if (threadIdx.x == 32 * (4 * WARPGROUPS - 1)) {
      spare().init(1);
      if constexpr (CONSTANT_B) inputs_ready().init(1);
      publish_barriers();
    }
    __syncwarp();
    ClusterRing::init(4 * team_size, 4 * WARPGROUPS);
  }

  static TB_DEVICE SharedAddress memory(int stage) {
    return dynamic_shared() + barrier_bytes + stage * STAGE_BYTES;
  }
  static TB_DEVICE Barrier spare() { return {dynamic_shared() + barrier_bytes - 8}; }
  static TB_DEVICE SharedAddress scratch(int line) { return inputs_ready().address - 128 * (line + 1); }
  // Tells the loader, which cannot ask without waiting, that the previous kernel has ended.
  static TB_DEVICE Barrier inputs_ready() { return {spare().address - 8}; }
  static TB_DEVICE void tell_inputs_are_ready() {
    if (CONSTANT_B && threadIdx.x == 0) inputs_ready().arrive_expecting(0);
  }

  // Hands the next stages back unread.
  TB_DEVICE void discard(int steps) {
#pragma unroll 1
    for (; steps > 0; --steps, advance()) {
      wait_until_full();
      __syncwarp();
      release(stage());
    }
  }
};

// Waits for the previous kernel, and returns the problem in a form that cannot be read before that.
TB_DEVICE Problem once_inputs_are_ready(Problem p) {
  wait_for_predecessor();
  if constexpr (scale != Scale::none && !widens_weights) p.a_scale = not_read_earlier(p.a_scale);
  if constexpr (scale != Scale::none && !copies_scales) p.b_scale = not_read_earlier(p.b_scale);
  if constexpr (has_zero_points && !copies_scales) p.b_zero = not_read_earlier(p.b_zero);
  if constexpr (has_bias) p.bias = not_read_earlier(p.bias);
  if constexpr (has_residual) p.residual = not_read_earlier(p.residual);
  return p;
}

}  // namespace tb::gemm
