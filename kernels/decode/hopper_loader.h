// The one warp of a Hopper block that copies tiles of keys and values from their pages into the stages.
#pragma once

#include "hopper_block.h"
#include "primitives/overlap.h"

namespace tb::decode {

struct Box {
  int page, slot;
};

// Copies a tile in boxes of `box_keys` keys, none of which crosses a page.
struct Loader {
  const Problem& p;
  const TensorMap &k_map, &v_map;
  int kv_head, box_keys;
  hopper::CachePolicy policy;

  // Early, it only brings up to `most_tiles` tiles into L2.
  template <bool Early, template <bool> class Segments>
  TB_DEVICE void walk(Segments<Early> range, int most_tiles = 0) const {
    Stages stages;
    while (range.has_more()) {
      const Segment segment = range.next();
      Box own = look_up<Early>(segment, segment.first_key);
      for (int tile = 0, lane = 0; tile < segment.tiles; ++tile, stages.advance()) {
        if (Early && tile == most_tiles) return;
        if constexpr (!Early) {
          stages.wait_until_empty();
          if (hopper::elect_one()) stages.full().arrive_expecting(stage_bytes);
        }
        _Pragma("unroll 1") for (int key = 0; key < tile_keys; key += box_keys) {
          const Box box{__shfl_sync(all_lanes, own.page, lane), __shfl_sync(all_lanes, own.slot, lane)};
          if ((!Early || box.page >= 0) && hopper::elect_one()) copy<Early>(stages, key, box);
          lane = (lane + 1) % 32;
          if (lane == 0) own = look_up<Early>(segment, segment.first_key + tile * tile_keys + key + box_keys);
        }
      }
      most_tiles -= segment.tiles;
    }
  }

  // Each lane finds one of the next 32 boxes. One that no query sees lies outside the tensor, and reads as
  // zeros.
  template <bool Early>
  TB_DEVICE Box look_up(const Segment& segment, int first_key) const {
    const int key = first_key + hopper::lane_index() * box_keys;
    const bool seen = key < segment.length && key + box_keys > p.first_key(segment.length, 0);
    return {seen ? p.page(read<Early>(p.table_entry(segment.sequence, key))) : -1,
            static_cast<int>(p.slot(key))};
  }

  template <bool Early>
  TB_DEVICE void copy(const Stages& stages, int key, Box box) const {
    TB_UNROLL for (int slab = 0; slab < stage_bytes / slab_bytes; ++slab) {
      const TensorMap* map = slab < slabs ? &k_map : &v_map;
      const int column = slab % slabs * (SLAB_BYTES / sizeof(Stored));
      if constexpr (Early) {
        asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(map),
                     "r"(column), "r"(box.slot), "r"(kv_head), "r"(box.page));
      } else {
        hopper::load_box_of_page(stages.keys() + slab * slab_bytes + key * SLAB_BYTES, *map,
                                 {column, box.slot, kv_head}, box.page, stages.full(), policy);
      }
    }
  }
};

template <template <bool> class Segments = Range>
TB_DEVICE void load_range(const Problem& p, const Place& place, const TensorMap& k_map,
                          const TensorMap& v_map, int box_keys, int prefetched_tiles, const auto&... deal) {
  const Loader loader{p, k_map, v_map, place.kv_head, box_keys, hopper::cache_policy(/*read_once=*/true)};
  hopper::prefetch_map(k_map);
  if constexpr (!latent) hopper::prefetch_map(v_map);
  if (prefetched_tiles > 0) loader.walk(Segments<true>(p, place.range, deal...), prefetched_tiles);
  await_predecessor();
  loader.walk(Segments<false>(p, place.range, deal...));
}

}  // namespace tb::decode
