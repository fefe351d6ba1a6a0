// Latent decode on Hopper for many heads, where the products take as long as the loads. Blocks share the keys
// as in hopper.hip, but a block's 64 rows lie along wgmma's long side, and each warpgroup has one job:
//
//   0 and 1   sums[64 rows, 256 columns] += weights * their half of the values
//   2         scores[64 rows, 64 keys] = queries * keys^T, and from those the weights
//   3         its first warp loads
//
// So one tile's softmax runs while the tensor cores weigh the values of the tile before.
#include "hopper_join.h"
#include "hopper_loader.h"
#include "primitives/hopper/weights.h"

using namespace tb;
using namespace tb::decode;

namespace {

using hopper::half_of, hopper::lane_column, hopper::lane_index, hopper::lane_row;

constexpr int own_columns = value_dim / 2;

// What the scoring warpgroup gives the other two for each tile. It is a ring of one stage.
struct Handover : hopper::BasicRing<hopper::CountingPosition<1>, true> {
  struct Row {
    float decay;  // of the sums so far
    float share;  // of the finished sums, after a segment's last tile
  };
  static_assert(ROWS * sizeof(Row) + stage_barrier_bytes <= sizeof(Notes));

  TB_DEVICE Handover() : BasicRing(hopper::dynamic_shared() + first_note + ROWS * sizeof(Row)) {}

  static TB_DEVICE SharedAddress weights() { return hopper::dynamic_shared() + first_weight; }
  static TB_DEVICE Row& row(int index) {
    return shared_at<Row>(hopper::dynamic_shared() + first_note + index * sizeof(Row));
  }
};

TB_DEVICE int own_row(int half) { return 16 * warp_in_group() + lane_row(half); }
TB_DEVICE SharedAddress queries() { return hopper::dynamic_shared() + first_query; }

TB_DEVICE void load_queries(const Problem& p, const Place& place, const Segment& segment) {
  const int thread = threadIdx.x % warpgroup_threads;
  hopper::sync_named(1, warpgroup_threads);  // no warp still reads the last segment's
  TB_UNROLL for (int first = 0; first < ROWS; first += warpgroup_threads / 8) {
    const int row = first + thread / 8, token = place.token(row);
    const bool exists = token < p.query_tokens;
    const T* const from = p.q +
                          (segment.sequence * p.query_tokens + (exists ? token : 0)) * p.q_token_stride +
                          place.head(row) * p.q_head_stride + thread % 8 * 8;
    TB_UNROLL for (int slab = 0; slab < slabs; ++slab) {
      const SharedAddress to =
          queries() + slab * row_slab_bytes + hopper::swizzled<128>(row, thread % 8 * 16);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
                   "l"(__cvta_generic_to_global(from + 64 * slab)), "r"(exists ? 16 : 0)
                   : "memory");
    }
  }
  hopper::wait_for_async_copies();
  hopper::publish_to_copies();
  hopper::sync_named(1, warpgroup_threads);
}

TB_DEVICE void mask(Sums& scores, const Problem& p, const Place& place, int length, int first_key) {
  TB_UNROLL for (int half = 0; half < 2; ++half) {
    const int end = p.end_key(length, place.token(own_row(half))) - first_key;
    TB_UNROLL for (int e = 0; e < lane_sums; ++e) {
      if (half_of(e) == half && lane_column(e) >= end) scores[e] = minus_infinity();
    }
  }
}

TB_DEVICE void hand_over(const Sums& weights) {
  const int row = 16 * warp_in_group() + lane_index() % 16;
  TB_UNROLL for (int e = 0; e < lane_sums; e += 8) {
    Four<u32> words;
    TB_UNROLL for (int i = 0; i < 4; ++i)
      words.at[i] = pack_pair<T>(weights[e + 2 * i], weights[e + 2 * i + 1]);
    hopper::store_matrices(Handover::weights() + hopper::swizzled<128>(row, 4 * e + lane_index() / 16 * 16),
                           words);
  }
}

TB_DEVICE void score(const Problem& p, const Place& place, const Segment& segment, Stages& stages,
                     Handover& handover, Softmax* part_weights) {
  load_queries(p, place, segment);
  const Scoring scoring = p.scoring();
  Softmax rows[2];
  _Pragma("unroll 1") for (int tile = 0; tile < segment.tiles; ++tile, stages.advance(), handover.advance()) {
    const int first_key = segment.first_key + tile * tile_keys;
    stages.wait_until_full();
    Sums scores;
    find_scores(scores, queries(), stages.keys());  // with the operands changed round
    if (first_key + tile_keys > p.end_key(segment.length, 0)) {
      mask(scores, p, place, segment.length, first_key);
      stages.clear_unseen_values(p, segment.length, first_key);
    }
    float decays[2] = {1, 1};
    hopper::weigh<true>(scores, rows, decays, scoring);
    handover.wait_until_empty();
    hand_over(scores);
    TB_UNROLL for (int half = 0; half < 2; ++half) {
      if (tile + 1 == segment.tiles) rows[half] = hopper::whole_row(rows[half]);
      if (lane_column(0) == 0)
        Handover::row(own_row(half)) = {decays[half], segment.is_whole() ? rows[half].normalizer() : 1};
    }
    hopper::publish_to_copies();
    handover.full().arrive();
  }
  TB_UNROLL for (int half = 0; half < 2; ++half) {
    if (!segment.is_whole() && place.token(own_row(half)) < p.query_tokens && lane_column(0) == 0)
      part_weights[place.part(p, segment, own_row(half))] = rows[half];
  }
}

// Neighbouring lanes trade pairs, so that a store fills whole sectors of 32 bytes.
TB_DEVICE void store_row(T* to, bool exists, const float (&sums)[own_columns / 2], int half, float share) {
  const bool is_odd = lane_index() % 2 != 0;
  to += is_odd ? 6 + lane_column(0) : lane_column(0);
  TB_UNROLL for (int e = 2 * half; e < own_columns / 2; e += 8) {
    const u32 low = pack_pair<T>(sums[e] * share, sums[e + 1] * share);
    const u32 high = pack_pair<T>(sums[e + 4] * share, sums[e + 5] * share);
    const u32 other = __shfl_xor_sync(all_lanes, is_odd ? low : high, 1);
    if (exists) *reinterpret_cast<uint2*>(to + e / 8 * 16) = is_odd ? uint2{other, high} : uint2{low, other};
  }
}

TB_DEVICE void sum_values(const Problem& p, const Place& place, const Segment& segment, Stages& stages,
                          Handover& handover, int first_column, float* part_sums) {
  float sums[own_columns / 2] = {};
  Handover::Row rows[2];
  _Pragma("unroll 1") for (int tile = 0; tile < segment.tiles; ++tile, stages.advance(), handover.advance()) {
    handover.wait_until_full();  // and so is the stage
    TB_UNROLL for (int half = 0; half < 2; ++half)
      rows[half] = Handover::row(own_row(half));
    if (__any_sync(all_lanes, tile > 0 && (rows[0].decay != 1 || rows[1].decay != 1))) {
      TB_UNROLL for (int e = 0; e < own_columns / 2; ++e)
        sums[e] *= rows[half_of(e)].decay;
    }
    const SharedOperand<false> weights(Handover::weights());
    const SharedOperand<true> values(stages.values() + first_column / 64 * slab_bytes);
    pin(sums);
    hopper::wgmma_begin();
    TB_UNROLL for (int i = 0; i < 8; ++i) {
      // In halves, since no instruction may name more registers than the block starts with.
      auto& half = reinterpret_cast<float (*)[own_columns / 4]>(sums)[i % 2];
      hopper::wgmma<T>(half, weights.at(0, i / 2), values.at(i % 2 * 2 * slab_bytes, i / 2), true);
    }
    hopper::wgmma_commit();
    hopper::wgmma_wait<0>();
    pin(sums);
    stages.release(stages.stage());
    handover.release(0);
  }
  TB_UNROLL for (int half = 0; half < 2; ++half) {
    const int token = place.token(own_row(half));
    if (segment.is_whole()) {
      T* const row = p.out + (segment.sequence * p.query_tokens + token) * p.out_token_stride +
                     place.head(own_row(half)) * p.out_head_stride;
      store_row(row + first_column, token < p.query_tokens, sums, half, rows[half].share);
    } else if (token < p.query_tokens) {
      float* const row = part_sums + place.part(p, segment, own_row(half)) * value_dim + first_column;
      TB_UNROLL for (int e = 2 * half; e < own_columns / 2; e += 4)
        *reinterpret_cast<float2*>(row + lane_column(e)) = {sums[e], sums[e + 1]};
    }
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(4 * warpgroup_threads, 1)
    decode_hopper(TB_PARAMETERS(decode_hopper)) {
  const Problem p{TB_ARGUMENTS};
  const Place place(p);
  const Deal deal{ranges, each, least_tiles, gap};
  const int warp = hopper::warp_index();
  Stages stages;
  Handover handover;
  handover.init(warpgroup_threads, 8);
  stages.init(1, 8);
  __syncthreads();

  if (warp >= 12) {
    hopper::shrink_registers<56>();
    if (warp == 12) load_range(p, place, k_map, v_map, box_keys, prefetched_tiles, deal);
  } else if (warp >= 8) {
    hopper::shrink_registers<120>();
    for_my_segments(p, place, deal, splits, 8 * 32, [&](const Segment& segment) {
      score(p, place, segment, stages, handover, static_cast<Softmax*>(part_weights));
    });
  } else {
    hopper::grow_registers<168>();
    hopper::wait_for_predecessor();
    for (Range<false> range(p, place.range, deal); range.has_more();)
      sum_values(p, place, range.next(), stages, handover, warp / 4 * own_columns, part_sums);
  }
}
