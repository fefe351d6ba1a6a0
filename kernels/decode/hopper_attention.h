// One warpgroup's attention to one segment, a tile at a time.
#pragma once

#include "hopper_block.h"

namespace tb::decode {

struct PartPlace {
  float* sums;
  Softmax* softmax;
};

class Attention {
 public:
  TB_DEVICE Attention(const Problem& p, const Place& place, const Segment& segment, int warpgroup)
      : p_(p), place_(place), segment_(segment), warpgroup_(warpgroup) {
    const Scoring scoring = p.scoring();
    TB_UNROLL for (int row = 0; row < lane_rows; ++row)
      rows_[row] = p.start(place.head(tile_row(row)), segment.is_first, own_key(0) == 0);
    load_queries();
    hopper::publish_to_copies();
    sync();
    TB_UNROLL for (int row = 0; row < lane_rows; ++row)
      scoring_[row] = rescales_queries ? scoring.times(notes().query_scales[tile_row(row)]) : scoring;
  }

  TB_DEVICE void add_tiles(Stages& stages) {
    _Pragma("unroll 1") for (int tile = 0; tile < segment_.tiles; ++tile, stages.advance()) {
      stages.wait_until_full();
      add(stages, segment_.first_key + tile * tile_keys);
      stages.release(stages.stage());
    }
  }

  // A segment that is not a whole sequence leaves each row's part at place_of(row).
  TB_DEVICE void store(auto place_of) {
    const float factor = p_.value_factor();
    float totals[lane_rows];
    TB_UNROLL for (int row = 0; row < lane_rows; ++row)
      totals[row] = rows_[row].sum;
    across_keys(totals, [](float a, float b) { return a + b; });
    TB_UNROLL for (int row = 0; row < lane_rows; ++row) {
      const int token = place_.token(tile_row(row)), head = place_.head(tile_row(row));
      if (token >= p_.query_tokens) continue;
      const Softmax whole{rows_[row].peak, totals[row]};
      if (segment_.is_whole()) {
        const auto to = p_.column_store(segment_.sequence * p_.query_tokens + token, head, whole);
        const float share = factor * whole.normalizer();
        for_row(row, [&](int column, float sum) { to(column, sum * share); });
        continue;
      }
      const PartPlace to = place_of(tile_row(row));
      if (own_key(0) == 0) *to.softmax = whole;
      for_row(row, [&](int column, float sum) { to.sums[column] = sum * factor; });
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

  TB_DEVICE void add(const Stages& stages, int first_key) {
    Sums scores;
    find_scores(scores, stages.keys(), queries());
    TB_UNROLL for (int e = 0; e < lane_sums; ++e)
      scores[e] = scoring_[own_row_of_sum(e)](scores[e]);
    if (first_key < p_.first_key(segment_.length, p_.query_tokens - 1) ||
        first_key + tile_keys > p_.end_key(segment_.length, 0)) {
      mask(scores, stages, first_key);
    }
    // The peak may lag behind by 8, which spares most tiles the search for it.
    bool too_large = false;
    TB_UNROLL for (int e = 0; e < lane_sums; ++e)
      too_large |= scores[e] > rows_[own_row_of_sum(e)].peak + 8;
    if (sync_any(too_large)) rescale(scores);
    TB_UNROLL for (int e = 0; e < lane_sums; ++e)
      scores[e] = rows_[own_row_of_sum(e)].add(scores[e]);
    const SharedAddress weights = hopper::dynamic_shared() + first_weight + warpgroup_ * row_slab_bytes;
    store_weights(weights, scores);
    hopper::publish_to_copies();
    sync();
    add_values(sums_, stages.values(), weights);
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
      const Four<u32> four = token < p_.query_tokens && 2 * piece + i % 2 < key_width / 8
                                 ? from[2 * piece + i % 2]
                                 : Four<u32>{};
      TB_UNROLL for (int word = 0; word < 4; ++word)
        words[4 * i + word] = four.at[word];
    }
    if constexpr (rescales_queries) notes().query_scales[row] = narrow<row_lanes>(words);
    TB_UNROLL for (int i = 0; i < 2 * passes; ++i) {
      const int piece = first + i / 2 * row_lanes;
      Four<u32> four;
      TB_UNROLL for (int word = 0; word < 4; ++word)
        four.at[word] = words[i / 2 * 8 + query_word(i % 2 * 4 + word)];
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
    TB_UNROLL for (int i = 0; i < Count; ++i)
      exponents = __vmaxu2(exponents, words[i] & 0x7f807f80);
    u32 exponent = max(max(exponents >> 23, exponents >> 7 & 0xff), 15U);
    TB_UNROLL for (int mask = 1; mask < RowLanes; mask *= 2)
      exponent = max(exponent, __shfl_xor_sync(all_lanes, exponent, mask));
    const float inverse = bit_cast<float>((254 + 14 - exponent) << 23);
    TB_UNROLL for (int i = 0; i < Count; ++i) {
      words[i] = pack_pair<f16>(bit_cast<float>(words[i] << 16) * inverse,
                                bit_cast<float>(words[i] & 0xffff0000) * inverse);
    }
    return bit_cast<float>((exponent - 14) << 23);
  }

  TB_DEVICE void mask(Sums& scores, const Stages& stages, int first_key) const {
    TB_UNROLL for (int e = 0; e < lane_sums; ++e) {
      const int token = place_.token(tile_row(own_row_of_sum(e))), key = first_key + own_key(e / 2 % 2);
      if (key < p_.first_key(segment_.length, token) || key >= p_.end_key(segment_.length, token))
        scores[e] = minus_infinity();
    }
    // Warps read fp8 each for itself: a latent tile as keys before this, and any tile as values after it.
    const auto sync_all = [] {
      __syncwarp();
      hopper::sync_named(1 + GROUPS, GROUPS * warpgroup_threads);
    };
    if constexpr (widens && latent) sync_all();
    stages.clear_unseen_values(p_, segment_.length, first_key);
    if constexpr (widens && GROUPS > 1) sync_all();
  }

  TB_DEVICE void rescale(const Sums& scores) {
    float largest[lane_rows];
    TB_UNROLL for (int row = 0; row < lane_rows; ++row) {
      largest[row] = greater(scores[sum_of(row, 0)], scores[sum_of(row, 1)]);
    }
    across_keys(largest, [](float a, float b) { return greater(a, b); });
    TB_UNROLL for (int row = 0; row < lane_rows; ++row) {
      const float decay = rows_[row].raise(largest[row]);
      TB_UNROLL for (int i = 0; i < value_dim / 32; ++i)
        sums_[i / 2][sum_of(row, i % 2)] *= decay;
    }
  }

  // Joins each row's values over the 32 threads that share the row.
  TB_DEVICE void across_keys(float (&values)[lane_rows], auto join) const {
    TB_UNROLL for (int row = 0; row < lane_rows; ++row) {
      TB_UNROLL for (int mask = 4; mask < 32; mask *= 2)
        values[row] = join(values[row], __shfl_xor_sync(all_lanes, values[row], mask));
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
  Scoring scoring_[lane_rows];
  Softmax rows_[lane_rows];  // `sum` is this thread's share
  Sums sums_[value_dim / 64] = {};
};

}  // namespace tb::decode
