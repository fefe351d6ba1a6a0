// A Hopper block's place in the problem, and its shared memory:
//
//   | stages: keys, values unless latent | queries | weights | notes | barriers |
#pragma once

#include "hopper_products.h"
#include "primitives/hopper/ring.h"

namespace tb::decode {

using hopper::shared_at, hopper::TensorMap, hopper::warpgroup_threads;

// What a warpgroup's threads tell each other.
struct Notes {
  Four<float> by_warp[ROWS];
  float query_scales[ROWS];
};

inline constexpr int stage_bytes = (latent ? 1 : 2) * tile_bytes, query_bytes = key_dim / 64 * row_slab_bytes;
inline constexpr int first_query = STAGES * stage_bytes, first_weight = first_query + GROUPS * query_bytes;
inline constexpr int first_note = first_weight + GROUPS * row_slab_bytes;
inline constexpr int first_barrier = first_note + GROUPS * sizeof(Notes);
static_assert(first_barrier + hopper::BarrierRing::stage_barrier_bytes * STAGES == SHARED_BYTES);

struct Stages : hopper::BarrierRing {
  TB_DEVICE Stages() : BarrierRing(hopper::dynamic_shared() + first_barrier, STAGES) {}

  TB_DEVICE SharedAddress keys() const { return hopper::dynamic_shared() + stage() * stage_bytes; }
  TB_DEVICE SharedAddress values() const { return keys() + stage_bytes - tile_bytes; }

  // Keys that no query sees get no weight, but zero times NaN would still spoil the sums. A warpgroup calls
  // this.
  TB_DEVICE void clear_unseen_values(const Problem& p, int length, int first_key) const {
    constexpr int row_lanes = SLAB_BYTES / 16;
    for (int chunk = threadIdx.x % warpgroup_threads; chunk < slab_bytes / 16; chunk += warpgroup_threads) {
      const int key = first_key + chunk / row_lanes;
      if (key >= p.first_key(length, 0) && key < length) continue;
      TB_UNROLL for (int slab = 0; slab < slabs; ++slab)
        shared_at<Four<u32>>(values() + slab * slab_bytes + 16 * chunk) = {};
    }
  }
};

struct Place {
  int group, first_row, kv_head, range;

  TB_DEVICE explicit Place(const Problem& p) {
    group = static_cast<u32>(p.heads) / static_cast<u32>(p.kv_heads);
    const u32 row_tiles = ceil_div(group * static_cast<int>(p.query_tokens), GROUPS * ROWS);
    first_row = (blockIdx.x % row_tiles * GROUPS + threadIdx.x / warpgroup_threads % GROUPS) * ROWS;
    kv_head = blockIdx.x / row_tiles % static_cast<u32>(p.kv_heads);
    range = blockIdx.x / row_tiles / static_cast<u32>(p.kv_heads);
  }

  // Of a warpgroup's row. The token is `query_tokens` or more if the row does not exist.
  TB_DEVICE int token(int row) const { return static_cast<u32>(first_row + row) / group; }
  TB_DEVICE int head(int row) const { return kv_head * group + static_cast<u32>(first_row + row) % group; }
  // Where its part lies in the workspace, if the segment is not a whole sequence.
  TB_DEVICE i64 part(const Problem& p, const Segment& segment, int row) const {
    return (place_of_part(range, segment.is_first) * p.query_tokens + token(row)) * p.heads + head(row);
  }
};

// Four columns of a query's attention to some of its keys.
struct Part {
  Four<float> sums{};
  Softmax softmax;

  TB_DEVICE void add(const Part& other) {
    const float decay = softmax.raise(other.softmax.peak), share = softmax.add(other.softmax);
    TB_UNROLL for (int i = 0; i < 4; ++i)
      sums.at[i] = sums.at[i] * decay + other.sums.at[i] * share;
  }

  // That of the lane whose index differs by `mask`.
  TB_DEVICE Part of_lane(int mask) const {
    const auto other = [&](float own) { return __shfl_xor_sync(all_lanes, own, mask); };
    return {{other(sums.at[0]), other(sums.at[1]), other(sums.at[2]), other(sums.at[3])},
            {other(softmax.peak), other(softmax.sum)}};
  }
};

// Waits for the previous kernel, and calls visit(segment) for each of the block's. Thread `teller` notes the
// split sequences for the joining kernel. `splits` has an entry for each sequence or for each range,
// whichever are fewer.
TB_DEVICE void for_my_segments(const Problem& p, const Place& place, const Deal& deal, void* splits,
                               int teller, auto visit) {
  hopper::wait_for_predecessor();
  Split* const told = static_cast<Split*>(splits);
  const bool tells = deal.ranges > 1 && threadIdx.x == teller && place.first_row == 0 && place.kv_head == 0;
  if (tells && p.batch > deal.ranges) told[place.range] = {};
  for (Range<false> range(p, place.range, deal); range.has_more();) {
    const Segment segment = range.next();
    if (tells && segment.is_first)
      told[p.batch > deal.ranges ? place.range : segment.sequence] = {segment.sequence, place.range,
                                                                      segment.parts};
    visit(segment);
  }
}

}  // namespace tb::decode
