// Decode on Hopper. A block walks one range of tiles (see hopper_ranges.h) for one key head and GROUPS x ROWS
// of its rows (see problem.h). One warp copies the tiles from their pages into STAGES buffers, and each of
// GROUPS warpgroups attends from its ROWS rows (see hopper_products.h). Neighbouring blocks walk the same
// range, so they read a page at the same time.
//
// Shared memory is | stages: keys, values unless latent | queries | weights | notes | barriers |.
// A second kernel joins the parts of split sequences in a fixed order.
#include "hopper_products.h"

using namespace tb;
using namespace tb::decode;
using hopper::Barrier, hopper::shared_at, hopper::TensorMap, hopper::warpgroup_threads;

namespace {

// What a warpgroup's threads tell each other.
struct Notes {
  Four<float> by_warp[ROWS];
  float query_scales[ROWS];
};

constexpr int stage_bytes = (latent ? 1 : 2) * tile_bytes, query_bytes = key_dim / 64 * row_slab_bytes;
constexpr int first_query = STAGES * stage_bytes, first_weight = first_query + GROUPS * query_bytes;
constexpr int first_note = first_weight + GROUPS * row_slab_bytes;
constexpr int first_barrier = first_note + GROUPS * sizeof(Notes);
static_assert(first_barrier + 16 * STAGES == SHARED_BYTES);

// The loader and the warpgroups each go round the stages with one of these.
struct Stage {
  int index = 0;
  u32 parity = 0;

  TB_DEVICE SharedAddress keys() const { return hopper::dynamic_shared() + index * stage_bytes; }
  TB_DEVICE SharedAddress values() const { return keys() + stage_bytes - tile_bytes; }
  TB_DEVICE Barrier full() const { return {hopper::dynamic_shared() + first_barrier + 16 * index}; }
  TB_DEVICE Barrier empty() const { return {full().address + 8}; }
  TB_DEVICE void advance() {
    if (++index < STAGES) return;
    index = 0;
    parity ^= 1;
  }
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
  template <bool Early>
  TB_DEVICE void walk(Range<Early> range, int most_tiles = 0) const {
    Stage stage;
    while (range.has_more()) {
      const Segment segment = range.next();
      Box own = look_up<Early>(segment, segment.first_key);
      for (int tile = 0, lane = 0; tile < segment.tiles; ++tile, stage.advance()) {
        if (Early && tile == most_tiles) return;
        if constexpr (!Early) {
          stage.empty().wait(stage.parity ^ 1);
          if (hopper::elect_one()) stage.full().arrive_expecting(stage_bytes);
        }
        _Pragma("unroll 1") for (int key = 0; key < tile_keys; key += box_keys) {
          const Box box{__shfl_sync(all_lanes, own.page, lane), __shfl_sync(all_lanes, own.slot, lane)};
          if ((!Early || box.page >= 0) && hopper::elect_one()) copy<Early>(stage, key, box);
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
  TB_DEVICE void copy(const Stage& stage, int key, Box box) const {
    TB_UNROLL for (int slab = 0; slab < stage_bytes / slab_bytes; ++slab) {
      const TensorMap* map = slab < slabs ? &k_map : &v_map;
      const int column = slab % slabs * (SLAB_BYTES / sizeof(Stored));
      if constexpr (Early) {
        asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(map),
                     "r"(column), "r"(box.slot), "r"(kv_head), "r"(box.page));
      } else {
        asm volatile(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
            " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(stage.keys() + slab * slab_bytes +
                                                             key * SLAB_BYTES),
            "l"(map), "r"(column), "r"(box.slot), "r"(kv_head), "r"(box.page), "r"(stage.full().address),
            "l"(policy.bits)
            : "memory");
      }
    }
  }
};

// One warpgroup's attention to one segment.
class Attention {
 public:
  TB_DEVICE Attention(const Problem& p, const Place& place, const Segment& segment, int warpgroup)
      : p_(p), place_(place), segment_(segment), warpgroup_(warpgroup) {
    const float factor = p.score_factor();
    load_queries();
    hopper::publish_to_copies();
    sync();
    TB_UNROLL for (int row = 0; row < lane_rows; ++row) factors_[row] =
        rescales_queries ? factor * notes().query_scales[tile_row(row)] : factor;
  }

  TB_DEVICE void add(const Stage& stage, int first_key) {
    Sums scores;
    find_scores(scores, stage.keys(), queries());
    TB_UNROLL for (int e = 0; e < lane_sums; ++e) scores[e] *= factors_[own_row_of_sum(e)];
    if (first_key < p_.first_key(segment_.length, p_.query_tokens - 1) ||
        first_key + tile_keys > p_.end_key(segment_.length, 0)) {
      mask(scores, stage, first_key);
    }
    // `largest` may lag behind by 8, which spares most tiles the search for it.
    bool too_large = false;
    TB_UNROLL for (int e = 0; e < lane_sums; ++e) too_large |=
        scores[e] > weights_[own_row_of_sum(e)].largest + 8;
    if (sync_any(too_large)) rescale(scores);
    TB_UNROLL for (int e = 0; e < lane_sums; ++e) {
      Weights& row = weights_[own_row_of_sum(e)];
      scores[e] = fast_exp2(scores[e] - row.largest);
      row.total += scores[e];
    }
    const SharedAddress weights = hopper::dynamic_shared() + first_weight + warpgroup_ * row_slab_bytes;
    store_weights(weights, scores);
    hopper::publish_to_copies();
    sync();
    add_values(sums_, stage.values(), weights);
  }

  TB_DEVICE void store(float* part_sums, Weights* part_weights) {
    const float factor = p_.value_factor();
    float totals[lane_rows];
    TB_UNROLL for (int row = 0; row < lane_rows; ++row) totals[row] = weights_[row].total;
    across_keys(totals, [](float a, float b) { return a + b; });
    TB_UNROLL for (int row = 0; row < lane_rows; ++row) {
      const int token = place_.token(tile_row(row)), head = place_.head(tile_row(row));
      if (token >= p_.query_tokens) continue;
      if (segment_.is_first && segment_.parts == 1) {
        T* const to = p_.out + (segment_.sequence * p_.query_tokens + token) * p_.out_token_stride +
                      head * p_.out_head_stride;
        const float share = factor * inverse_or_zero(totals[row]);
        for_row(row, [&](int column, float sum) { to[column] = from_float<T>(sum * share); });
        continue;
      }
      const i64 part =
          (place_of_part(place_.range, segment_.is_first) * p_.query_tokens + token) * p_.heads + head;
      if (own_key(0) == 0) part_weights[part] = {weights_[row].largest, totals[row]};
      for_row(row, [&](int column, float sum) { part_sums[part * value_dim + column] = sum * factor; });
    }
  }

 private:
  static constexpr bool rescales_queries = !is_same<Factor, T>;

  TB_DEVICE SharedAddress queries() const {
    return hopper::dynamic_shared() + first_query + warpgroup_ * query_bytes;
  }
  TB_DEVICE Notes& notes() const {
    return shared_at<Notes>(hopper::dynamic_shared() + first_note + warpgroup_ * sizeof(Notes));
  }
  TB_DEVICE void sync() const { hopper::sync_named(1 + warpgroup_, warpgroup_threads); }
  TB_DEVICE bool sync_any(bool own) const {
    u32 any;
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0; bar.red.or.pred p, %2, 128, p; selp.u32 %0, 1, 0, p; }"
        : "=r"(any)
        : "r"(u32{own}), "r"(1 + warpgroup_)
        : "memory");
    return any != 0;
  }

  // In pieces of 16 elements.
  TB_DEVICE void load_queries() const {
    constexpr int row_lanes = warpgroup_threads / ROWS, pieces = key_dim / 16,
                  passes = ceil_div(pieces, row_lanes);
    const int row = threadIdx.x % warpgroup_threads / row_lanes, token = place_.token(row),
              first = threadIdx.x % row_lanes;
    const auto* from = reinterpret_cast<const Four<u32>*>(
        p_.q + (segment_.sequence * p_.query_tokens + token) * p_.q_token_stride +
        place_.head(row) * p_.q_head_stride);
    u32 words[passes * 8];
    TB_UNROLL for (int i = 0; i < 2 * passes; ++i) {
      const int piece = first + i / 2 * row_lanes;
      const Four<u32> four =
          token < p_.query_tokens && piece < pieces ? from[2 * piece + i % 2] : Four<u32>{};
      TB_UNROLL for (int word = 0; word < 4; ++word) words[4 * i + word] = four.at[word];
    }
    if constexpr (rescales_queries) notes().query_scales[row] = narrow<row_lanes>(words);
    TB_UNROLL for (int i = 0; i < 2 * passes; ++i) {
      const int piece = first + i / 2 * row_lanes;
      Four<u32> four;
      TB_UNROLL for (int word = 0; word < 4; ++word) four.at[word] =
          words[i / 2 * 8 + query_word(i % 2 * 4 + word)];
      if (piece < pieces)
        shared_at<Four<u32>>(queries() + piece / 4 * row_slab_bytes +
                             hopper::swizzled<128>(row, piece % 4 * 32 + i % 2 * 16)) = four;
    }
  }

  // Turns a row of bf16 into f16 times the power of two that it returns. That is exact for every element
  // above 2^-31 of the largest.
  template <int RowLanes, int Count>
  static TB_DEVICE float narrow(u32 (&words)[Count]) {
    u32 exponents = 0;
    TB_UNROLL for (int i = 0; i < Count; ++i) exponents = __vmaxu2(exponents, words[i] & 0x7f807f80);
    u32 exponent = max(max(exponents >> 23, exponents >> 7 & 0xff), 15U);
    TB_UNROLL for (int mask = 1; mask < RowLanes; mask *= 2) exponent =
        max(exponent, __shfl_xor_sync(all_lanes, exponent, mask));
    const float inverse = bit_cast<float>((254 + 14 - exponent) << 23);
    TB_UNROLL for (int i = 0; i < Count; ++i) {
      words[i] = pack_pair<f16>(bit_cast<float>(words[i] << 16) * inverse,
                                bit_cast<float>(words[i] & 0xffff0000) * inverse);
    }
    return bit_cast<float>((exponent - 14) << 23);
  }

  // Keys that no query sees get no weight, but zero times NaN would still spoil the sums, so their values are
  // cleared too.
  TB_DEVICE void mask(Sums& scores, const Stage& stage, int first_key) const {
    TB_UNROLL for (int e = 0; e < lane_sums; ++e) {
      const int token = place_.token(tile_row(own_row_of_sum(e))), key = first_key + own_key(e / 2 % 2);
      if (key < p_.first_key(segment_.length, token) || key >= p_.end_key(segment_.length, token))
        scores[e] = bit_cast<float>(0xff800000);
    }
    constexpr int row_lanes = SLAB_BYTES / 16;
    for (int chunk = threadIdx.x % warpgroup_threads; chunk < slab_bytes / 16; chunk += warpgroup_threads) {
      const int key = first_key + chunk / row_lanes;
      if (key >= p_.first_key(segment_.length, 0) && key < segment_.length) continue;
      TB_UNROLL for (int slab = 0; slab < slabs; ++slab)
          shared_at<Four<u32>>(stage.values() + slab * slab_bytes + 16 * chunk) = {};
    }
  }

  TB_DEVICE void rescale(const Sums& scores) {
    float largest[lane_rows];
    TB_UNROLL for (int row = 0; row < lane_rows; ++row) {
      largest[row] = fmaxf(weights_[row].largest, fmaxf(scores[sum_of(row, 0)], scores[sum_of(row, 1)]));
    }
    across_keys(largest, [](float a, float b) { return fmaxf(a, b); });
    TB_UNROLL for (int row = 0; row < lane_rows; ++row) {
      const float decay = fast_exp2(weights_[row].largest - largest[row]);
      weights_[row] = {largest[row], weights_[row].total * decay};
      TB_UNROLL for (int i = 0; i < value_dim / 32; ++i) sums_[i / 2][sum_of(row, i % 2)] *= decay;
    }
  }

  // Joins each row's values over the 32 threads that share the row.
  TB_DEVICE void across_keys(float (&values)[lane_rows], auto join) const {
    TB_UNROLL for (int row = 0; row < lane_rows; ++row) {
      TB_UNROLL for (int mask = 4; mask < 32; mask *= 2) values[row] =
          join(values[row], __shfl_xor_sync(all_lanes, values[row], mask));
      if (hopper::lane_index() < 4) notes().by_warp[tile_row(row)].at[warp_in_group()] = values[row];
    }
    sync();
    TB_UNROLL for (int row = 0; row < lane_rows; ++row) {
      const Four<float> all = notes().by_warp[tile_row(row)];
      values[row] = join(join(all.at[0], all.at[1]), join(all.at[2], all.at[3]));
    }
  }

  // Calls store(column, sum).
  TB_DEVICE void for_row(int row, auto store) const {
    TB_UNROLL for (int i = 0; i < value_dim / 32; ++i)
        store(i / 2 * 64 + own_column(i % 2), sums_[i / 2][sum_of(row, i % 2)]);
  }

  const Problem& p_;
  const Place& place_;
  const Segment& segment_;
  int warpgroup_;
  float factors_[lane_rows];
  Weights weights_[lane_rows];  // `total` is this thread's share
  Sums sums_[value_dim / 64] = {};
};

// Four columns of a query's attention to some of its keys.
struct Part {
  Four<float> sums{};
  Weights weights;

  TB_DEVICE void add(const Part& other) {
    const float largest = fmaxf(weights.largest, other.weights.largest);
    const float decay = fast_exp2(weights.largest - largest),
                share = fast_exp2(other.weights.largest - largest);
    weights = {largest, weights.total * decay + other.weights.total * share};
    TB_UNROLL for (int i = 0; i < 4; ++i) sums.at[i] = sums.at[i] * decay + other.sums.at[i] * share;
  }

  // That of the lane whose index differs by `mask`.
  TB_DEVICE Part of_lane(int mask) const {
    const auto other = [&](float own) { return __shfl_xor_sync(all_lanes, own, mask); };
    return {{other(sums.at[0]), other(sums.at[1]), other(sums.at[2]), other(sums.at[3])},
            {other(weights.largest), other(weights.total)}};
  }
};

}  // namespace

// `splits` has an entry for each sequence or for each range, whichever are fewer.
extern "C" __global__ void __launch_bounds__(GROUPS == 1 ? 160 : 384, FILL)
    decode_hopper(const __grid_constant__ TensorMap k_map, const __grid_constant__ TensorMap v_map,
                  DECODE_PARAMETERS, Split* splits, float* part_sums, Weights* part_weights, int ranges,
                  int each, int least_tiles, int gap, int box_keys, int prefetched_tiles) {
  const Problem p{DECODE_ARGUMENTS};
  const Place place(p);
  const Deal deal{ranges, each, least_tiles, gap};
  const int warp = hopper::warp_index();
  if (threadIdx.x < STAGES) {
    const Stage own{static_cast<int>(threadIdx.x)};
    own.full().init(1);
    own.empty().init(4 * GROUPS);
    hopper::publish_barriers();
  }
  __syncthreads();

  if (warp >= 4 * GROUPS) {
    if constexpr (GROUPS > 1) hopper::shrink_registers<56>();
    if (warp > 4 * GROUPS) return;
    const Loader loader{p, k_map, v_map, place.kv_head, box_keys, hopper::cache_policy(/*read_once=*/true)};
    hopper::prefetch_map(k_map);
    hopper::prefetch_map(v_map);
    if (prefetched_tiles > 0) loader.walk(Range<true>(p, place.range, deal), prefetched_tiles);
    hopper::wait_for_predecessor();
    hopper::let_successor_start();
    loader.walk(Range<false>(p, place.range, deal));
  } else {
    if constexpr (GROUPS > 1) hopper::grow_registers<224>();
    hopper::wait_for_predecessor();
    hopper::let_successor_start();
    const bool tells = ranges > 1 && threadIdx.x == 0 && place.first_row == 0 && place.kv_head == 0;
    if (tells && batch > ranges) splits[place.range] = {};
    Stage stage;
    for (Range<false> range(p, place.range, deal); range.has_more();) {
      const Segment segment = range.next();
      if (tells && segment.is_first)
        splits[batch > ranges ? place.range : segment.sequence] = {segment.sequence, place.range,
                                                                   segment.parts};
      Attention attention(p, place, segment, warp / 4);
      _Pragma("unroll 1") for (int tile = 0; tile < segment.tiles; ++tile, stage.advance()) {
        stage.full().wait(stage.parity);
        attention.add(stage, segment.first_key + tile * tile_keys);
        stage.empty().arrive_if(hopper::lane_index() == 0);
      }
      attention.store(part_sums, part_weights);
    }
  }
}

// A row of the grid for each entry of `splits`. Four columns of a query have `sharers` neighbouring threads,
// which take the parts in turn.
extern "C" __global__ void __launch_bounds__(256, 5)
    decode_join(T* out, const Split* splits, const float* part_sums, const Weights* part_weights, u32 sharers,
                u32 query_tokens, u32 heads, i64 out_token_stride, i64 out_head_stride) {
  constexpr int at_once = 4, fours = value_dim / 4;
  const u32 queries = query_tokens * heads, sharer = threadIdx.x % sharers, block_fours = 256 / sharers;
  const u32 first_four = blockIdx.x * block_fours + threadIdx.x / sharers;
  hopper::let_successor_start();
  hopper::wait_for_predecessor();
  const Split split = splits[blockIdx.y];
  if (split.parts < 2) return;

  for (u32 four = first_four; four < queries * fours; four += gridDim.x * block_fours) {
    const u32 query = four / fours;
    Part all;
    for (int first = sharer; first < split.parts; first += at_once * sharers) {
      Part parts[at_once];
      TB_UNROLL for (int i = 0; i < at_once; ++i) {
        const int index = first + i * sharers;
        const i64 place = i64{place_of_part(split.first_range + index, index == 0)} * queries;
        if (index < split.parts)
          parts[i] = {reinterpret_cast<const Four<float>*>(part_sums)[place * fours + four],
                      part_weights[place + query]};
      }
      TB_UNROLL for (int i = 0; i < at_once; ++i) all.add(parts[i]);
    }
    for (int mask = 1; mask < sharers; mask *= 2) all.add(all.of_lane(mask));
    T* const to = out + (i64{split.sequence} * query_tokens + query / heads) * out_token_stride +
                  query % heads * out_head_stride + four % fours * 4;
    const float share = inverse_or_zero(all.weights.total);
    TB_UNROLL for (int i = 0; i < 4; ++i) {
      if (sharer == 0) to[i] = from_float<T>(all.sums.at[i] * share);
    }
  }
}
