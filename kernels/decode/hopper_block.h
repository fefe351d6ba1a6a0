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
};

struct Place {
  int group, first_row, kv_head, range;

  TB_DEVICE explicit Place(const Problem& p) {
    group = static_cast<u32>(p.heads) / static_cast<u32>(p.kv_heads);
    const u32 row_tiles = ceil_div(group * static_cast<int>(p.query_tokens), GROUPS * ROWS);
    first_row = (blockIdx.x % row_tiles * GROUPS + threadIdx.x / warpgroup_threads) * ROWS;
    kv_head = blockIdx.x / row_tiles % static_cast<u32>(p.kv_heads);
    range = blockIdx.x / row_tiles / static_cast<u32>(p.kv_heads);
  }

  // Of a warpgroup's row. The token is `query_tokens` or more if the row does not exist.
  TB_DEVICE int token(int row) const { return static_cast<u32>(first_row + row) / group; }
  TB_DEVICE int head(int row) const { return kv_head * group + static_cast<u32>(first_row + row) % group; }
};

}  // namespace tb::decode
