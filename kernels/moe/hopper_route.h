// With up to 32 pairs, the way up routes and sorts for itself, which saves the launch before it. Every block
// finds the same result in its shared memory, and the first also stores it for the later steps.
#pragma once

#include "primitives/hopper/sync.h"
#include "sort.h"

namespace tb::moe {

struct Routes {
  Tile tiles[wave_size];
  i32 chosen[wave_size], token_of_row[wave_size];
  f32 weights[2 * wave_size], weight_of_row[wave_size];

  // The whole block calls this. The next kernel may start once it returns in the first warp.
  TB_DEVICE void find(const Arguments& p) {
    Arguments own = p;
    own.chosen = chosen, own.weights = weights;
    for (int token = wave_index(); token < p.tokens; token += blockDim.x / wave_size)
      Router{own}.route<8>(token);
    __syncthreads();
    if (wave_index() == 0) sort(p, own);
    __syncthreads();
    if (wave_index() == 0 && blockIdx.x == 0) store(p);
  }

 private:
  // A lane for each pair. The experts come in the order of their first pairs.
  TB_DEVICE void sort(const Arguments& p, const Arguments& own) {
    const u32 pair = lane_index(), earlier = (1U << pair) - 1, slots = p.slots;
    const i32 expert = pair < p.tokens * slots ? chosen[pair] : -1;
    const u32 alike = __match_any_sync(~0U, expert);
    const u32 place = __popc(alike & earlier), rows = expert < 0 ? 0 : __popc(alike);
    const u32 row = __shfl_sync(~0U, wave_prefix_sum(place == 0 ? rows : 0).before, __ffs(alike) - 1) + place;
    const bool opens_tile = expert >= 0 && place % TILE_M == 0;
    const u32 openers = __ballot_sync(~0U, opens_tile);
    if (pair >= __popc(openers)) tiles[pair] = {};
    if (opens_tile)
      tiles[__popc(openers & earlier)] = {static_cast<u32>(expert), row, smaller<u32>(rows - place, TILE_M),
                                          0};
    if (expert < 0) return;
    token_of_row[row] = pair / slots;
    if constexpr (weighs_input || weighs_parts)
      weight_of_row[row] = weight_of(own, pair / slots, pair % slots);
    if (blockIdx.x == 0) p.row_of_pair[pair] = row;
  }

  TB_DEVICE void store(const Arguments& p) const {
    const int lane = lane_index();
    if (lane < p.most_tiles) static_cast<Tile*>(p.tiles)[lane] = tiles[lane];
    for (int at = lane; at < p.tokens * (p.top_k + 1); at += wave_size) p.weights[at] = weights[at];
    if (lane < p.tokens * p.slots) {
      p.chosen[lane] = chosen[lane];
      if constexpr (weighs_parts) p.weight_of_row[lane] = weight_of_row[lane];
    }
    __threadfence();
    __syncwarp();
  }
};

}  // namespace tb::moe
