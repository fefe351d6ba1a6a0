// Decode on Hopper. A block walks one range of tiles (see hopper_ranges.h) for one key head and GROUPS x ROWS
// of its rows (see problem.h). One warp copies the tiles from their pages into STAGES buffers, and each of
// GROUPS warpgroups attends from its ROWS rows (see hopper_products.h). Neighbouring blocks walk the same
// range, so they read a page at the same time.
#include "hopper_attention.h"
#include "hopper_join.h"
#include "hopper_loader.h"

using namespace tb;
using namespace tb::decode;

extern "C" __global__ void __launch_bounds__(GROUPS == 1 ? 160 : 384, FILL)
    decode_hopper(TB_PARAMETERS(decode_hopper)) {
  const Problem p{TB_ARGUMENTS};
  const Place place(p);
  const Deal deal{ranges, each, least_tiles, gap};
  const int warp = hopper::warp_index();
  Stages stages;
  stages.init(1, 4 * GROUPS);
  __syncthreads();

  if (warp >= 4 * GROUPS) {
    if constexpr (GROUPS > 1) hopper::shrink_registers<56>();
    if (warp == 4 * GROUPS) load_range(p, place, k_map, v_map, box_keys, prefetched_tiles, deal);
  } else {
    if constexpr (GROUPS > 1) hopper::grow_registers<224>();
    for_my_segments(p, place, deal, splits, 0, [&](const Segment& segment) {
      Attention attention(p, place, segment, warp / 4);
      attention.add_tiles(stages);
      attention.store([&](int row) {
        const i64 part = place.part(p, segment, row);
        return PartPlace{part_sums + part * value_dim, static_cast<Softmax*>(part_weights) + part};
      });
    });
  }
}
