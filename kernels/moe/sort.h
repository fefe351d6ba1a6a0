// One block sorts the pairs by expert, and cuts each expert's rows into tiles of up to TILE_M.
//
// The order within an expert is that of atomic additions, and varies. The result does not: a row's sums are
// the same wherever it lies.
#pragma once

#include "experts.h"
#include "primitives/vectors.h"
#include "quantize.h"
#include "route.h"

namespace tb::moe {

inline constexpr int sort_threads = 1024;  // at least one for each expert

// The tiles in use come first, and the rest have no rows.
struct alignas(16) Tile {
  u32 expert, first_row, rows, unused;
};

struct Prefix {
  u32 before, total;
};

TB_DEVICE Prefix wave_prefix_sum(u32 value) {
  Prefix sums{0, value};
  TB_UNROLL for (int mask = 1; mask < wave_size; mask *= 2) {
    const u32 other = shuffle_xor(sums.total, mask);
    if (lane_index() & mask) sums.before += other;
    sums.total += other;
  }
  return sums;
}

// Sums over the block. `wave_totals` is shared memory that nothing else uses.
TB_DEVICE Prefix prefix_sum(u32 value, u32* wave_totals) {
  const Prefix within = wave_prefix_sum(value);
  if (lane_index() == 0) wave_totals[wave_index()] = within.total;
  __syncthreads();
  const u32 of_wave = lane_index() < sort_threads / wave_size ? wave_totals[lane_index()] : 0;
  return {within.before + wave_sum(lane_index() < wave_index() ? of_wave : 0), wave_sum(of_wave)};
}

}  // namespace tb::moe

// For few tokens it saves two launches: with `sort_routes` it first does moe_route's work, and any blocks
// after the first do moe_quantize_x's.
extern "C" __global__ void __launch_bounds__(tb::moe::sort_threads) moe_sort(TB_PARAMETERS(moe_sort)) {
  using namespace tb;
  using namespace tb::moe;
  if (quantizes_inputs && blockIdx.x > 0)
    return quantize(TB_ARGUMENTS, blockIdx.x - 1, x, ldx, tokens, hidden);
  __shared__ u32 counts[sort_threads], wave_totals[2][sort_threads / wave_size];
  const u32 own = threadIdx.x, pairs = tokens * slots;
  counts[own] = 0;
  await_predecessor();
  for (int token = wave_index(); sort_routes && token < tokens; token += sort_threads / wave_size)
    Router{TB_ARGUMENTS}.route<8>(token);
  __syncthreads();
#pragma unroll 4
  for (u32 pair = own; pair < pairs; pair += sort_threads) {
    if (!GIVEN || chosen[pair] >= 0) atomicAdd(&counts[chosen[pair]], 1U);
  }
  __syncthreads();

  Tile* const all = static_cast<Tile*>(tiles);
  const u32 rows = counts[own];
  const u32 first_row = counts[own] = prefix_sum(rows, wave_totals[0]).before;
  const Prefix tile = prefix_sum(ceil_div(rows, TILE_M), wave_totals[1]);
  for (u32 done = 0; done < rows; done += TILE_M)
    all[tile.before + done / TILE_M] = {own, first_row + done, smaller<u32>(rows - done, TILE_M), 0};
  for (u32 index = tile.total + own; index < most_tiles; index += sort_threads) all[index] = {};
#pragma unroll 4
  for (u32 pair = own; pair < pairs; pair += sort_threads) {
    if (GIVEN && chosen[pair] < 0) continue;
    const u32 token = pair / static_cast<u32>(slots), row = atomicAdd(&counts[chosen[pair]], 1U);
    row_of_pair[pair] = row;
    token_of_row[row] = token;
    if constexpr (weighs_input || weighs_parts)
      weight_of_row[row] = weight_of(TB_ARGUMENTS, token, pair - token * slots);
  }
}
