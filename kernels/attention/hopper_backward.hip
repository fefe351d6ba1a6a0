// Attention's gradients on Hopper; see gradients.h and hopper.h. A block owns 128 rows of two tensors, Q and
// dO or K and V, and meets the other two a step at a time. Q and K are the `scoring` ones, and dO and V the
// `valued` ones.
#include "gradient_steps.h"
#include "hopper.h"

using namespace tb;
using namespace tb::attention;

namespace {

template <Own Side>
struct Buffers {
  static constexpr int step = Side == Own::keys ? QUERY_STEP : KEY_STEP;
  static constexpr int stages = Side == Own::keys ? QUERY_STAGES : KEY_STAGES;
  static constexpr int row_bytes = 2 * (HEAD_DIM + VALUE_DIM);
  Queue<1> own{0};
  Queue<stages, Side == Own::keys> other{1};

  static TB_DEVICE SharedAddress at_row(int row) {
    return hopper::dynamic_shared() + first_tile_offset + row * row_bytes;
  }
  TB_DEVICE SharedTile<tile_rows, HEAD_DIM> own_scoring() const { return {at_row(0)}; }
  TB_DEVICE SharedTile<tile_rows, VALUE_DIM> own_valued() const { return {at_row(0) + own_scoring().bytes}; }
  TB_DEVICE SharedTile<step, HEAD_DIM> scoring() const { return {at_row(tile_rows + other.stage() * step)}; }
  TB_DEVICE SharedTile<step, VALUE_DIM> valued() const { return {scoring().address + scoring().bytes}; }
  TB_DEVICE SharedAddress terms(int row) const {
    return at_row(tile_rows + stages * step) + (other.stage() * step + row) * sizeof(QueryTerms);
  }
};

struct Maps {
  const TensorMap &own_scoring, &own_valued, &scoring, &valued;
};

// The whole warp runs this, since it also fetches the terms of the queries that keys meet.
template <Own Side>
TB_DEVICE void load(const Gradients& p, const Tile& tile, const Maps& maps, Buffers<Side>& buffers) {
  constexpr int step = Buffers<Side>::step;
  const Span& span = tile.span;
  const Run heads = p.heads_of(Side, tile);
  const int begin = span.begin(span.first), end = begin + span.steps(tile_rows, step) * step;
  if (begin == end) return;
  const int lane = hopper::lane_index();
  buffers.own.wait_until_empty();
  if (hopper::elect_one()) {
    const int token = span.own.start + span.first, head = Side == Own::keys ? tile.kv_head : heads.start;
    buffers.own.full().arrive_expecting(tile_rows * buffers.row_bytes);
    buffers.own_scoring().load(maps.own_scoring, token, head, buffers.own.full());
    buffers.own_valued().load(maps.own_valued, token, head, buffers.own.full());
  }
  buffers.own.advance();
  for (int head = heads.start; head < heads.start + heads.count; ++head) {
    _Pragma("unroll 1") for (int row = begin; row < end; row += step) {
      QueryTerms terms[ceil_div(step, 32)];
      if constexpr (Side == Own::keys) {
        TB_UNROLL for (int i = 0; i < step / 32; ++i)
          terms[i] = p.terms_of(span.other, row + 32 * i + lane, head);
      }
      buffers.other.wait_until_empty();
      if constexpr (Side == Own::keys) {
        TB_UNROLL for (int i = 0; i < step / 32; ++i)
          hopper::shared_at<QueryTerms>(buffers.terms(32 * i + lane)) = terms[i];
      }
      __syncwarp();
      if (hopper::elect_one()) {
        const int token = span.other.start + row, other_head = Side == Own::keys ? head : tile.kv_head;
        buffers.other.full().arrive_expecting(step * buffers.row_bytes);
        buffers.scoring().load(maps.scoring, token, other_head, buffers.other.full());
        buffers.valued().load(maps.valued, token, other_head, buffers.other.full());
      } else if constexpr (Side == Own::keys) {
        buffers.other.full().arrive();
      }
      buffers.other.advance();
    }
  }
}

// dK from column 0, or dV from column HEAD_DIM, of a key's partial sums.
template <int Count>
TB_DEVICE void store_for_keys(const Gradients& p, const Tile& tile, const Heads& to, int column, int warp_row,
                              const float (&sums)[Count], float factor) {
  const Run& keys = tile.span.own;
  if (p.splits == 1) return store_rows(to, tile.span, warp_row, tile.kv_head, sums, {factor, factor});
  TB_UNROLL for (int half = 0; half < 2; ++half) {
    const int row = warp_row + lane_row(half);
    if (row >= keys.count) continue;
    float* partial = p.partial(tile.part % p.splits, keys.start + row, tile.kv_head) + column;
    TB_UNROLL for (int e = 2 * half; e < Count; e += 4) {
      *reinterpret_cast<float2*>(partial + lane_column(e)) = {sums[e] * factor, sums[e + 1] * factor};
    }
  }
}

template <class Walk, Own Side>
TB_DEVICE void walk(const Gradients& p, const Tile& tile, Buffers<Side>& buffers, const Turns& turns,
                    int warp) {
  constexpr int step = Buffers<Side>::step;
  constexpr bool by_d_scores = Walk::by_d_scores, by_weights = Walk::by_weights;
  const Span& span = tile.span;
  const Run heads = p.heads_of(Side, tile);
  const int warp_row = span.first + 16 * warp;
  const int begin = span.begin(span.first), end = begin + span.steps(tile_rows, step) * step;
  const Scoring to_score = p.scoring();
  QueryTerms own_terms[2];
  if constexpr (Side == Own::queries) {
    TB_UNROLL for (int half = 0; half < 2; ++half)
      own_terms[half] = p.terms_of(span.own, warp_row + lane_row(half), heads.start);
  }
  const auto terms = [&](int e) {
    if constexpr (Side == Own::queries) return own_terms[half_of(e)];
    return hopper::shared_at<QueryTerms>(buffers.terms(lane_column(0)) +
                                         (e / 4 * 8 + e % 2) * sizeof(QueryTerms));
  };

  float d_scoring[HEAD_DIM / 2] = {}, d_values[VALUE_DIM / 2] = {};
  float scores[step / 2], d_scores[step / 2];
  u32 weights[step / 4], d_weights[step / 4];
  int row = begin;
  const auto start_step = [&] {
    buffers.other.wait_until_full();
    if (row + step > span.other.count) {
      buffers.scoring().clear_from(span.other.count - row);
      buffers.valued().clear_from(span.other.count - row);
    }
  };
  const auto start_d_scores = [&] {
    if constexpr (by_d_scores) start_scores(d_scores, buffers.own_valued(), warp / 4, buffers.valued());
  };
  const auto find_weights = [&] {
    wait_for<by_d_scores>(scores);
    mask(scores, span, warp_row, row);
    TB_UNROLL for (int e = 0; e < step / 2; ++e)
      scores[e] = fast_exp2(to_score(scores[e]) - terms(e).lse);
    if constexpr (by_d_scores) {
      pin(scores);
      buffers.other.end_straight_code();
      wait_for<0>(d_scores);
      TB_UNROLL for (int e = 0; e < step / 2; ++e)
        d_scores[e] = scores[e] * (d_scores[e] - terms(e).delta);
      round_weights(d_weights, d_scores);
    }
    if constexpr (by_weights) round_weights(weights, scores);
  };
  const auto start_sums = [&](const Buffers<Side>& held) {
    if constexpr (by_weights) start_weighted_sum(d_values, weights, held.valued());
    if constexpr (by_d_scores) start_weighted_sum(d_scoring, d_weights, held.scoring());
  };
  const auto pin_sums = [&] {
    if constexpr (by_weights) pin(d_values);
    if constexpr (by_d_scores) pin(d_scoring);
  };

  // A turn has one step's sums and the next step's scores, so the tensor cores never wait within it.
  if (begin != end) {
    buffers.own.wait_until_full();
    start_step();
    start_scores(scores, buffers.own_scoring(), warp / 4, buffers.scoring());
    start_d_scores();
    find_weights();
    _Pragma("unroll 1") for (int left = (end - begin) / step * heads.count - 1; left > 0; --left) {
      Buffers<Side> before = buffers;
      buffers.other.advance();
      row = row + step == end ? begin : row + step;
      start_step();
      turns.take();
      start_sums(before);
      start_scores(scores, buffers.own_scoring(), warp / 4, buffers.scoring());
      hopper::wgmma_wait<1>();
      pin_sums();
      start_d_scores();
      turns.pass();
      before.other.release();
      find_weights();
    }
    buffers.own.release();
    start_sums(buffers);
    hopper::wgmma_wait<0>();
    pin_sums();
    buffers.other.release();
  }

  if constexpr (Side == Own::queries) {
    store_rows(p.dq, span, warp_row, heads.start, d_scoring, {p.scale, p.scale});
  } else {
    if constexpr (by_d_scores) store_for_keys(p, tile, p.dk, 0, warp_row, d_scoring, p.scale);
    if constexpr (by_weights) store_for_keys(p, tile, p.dv, HEAD_DIM, warp_row, d_values, 1);
  }
}

template <Own Side>
TB_DEVICE void run_block(const Gradients& p, const Maps& maps) {
  Buffers<Side> buffers;
  __syncthreads();
  const int warp = hopper::warp_index();
  if (warp >= own_warps) {
    hopper::shrink_registers<40>();
    if (warp != own_warps) return;
    for_my_tiles(p, Side, tile_rows, p.parts(Side), p.paired,
                 [&](const Tile& tile) { load(p, tile, maps, buffers); });
  } else {
    hopper::grow_registers<232>();
    const Turns turns(warp / 4);
    for_my_tiles(p, Side, tile_rows, p.parts(Side), p.paired, [&](const Tile& tile) {
      with_sum<Side>(p, tile, [&](auto what) { walk<decltype(what)>(p, tile, buffers, turns, warp); });
    });
    turns.finish();
  }
}

}  // namespace

extern "C" __global__ void attention_query_terms(TB_PARAMETERS(attention_query_terms)) {
  find_query_terms({TB_ARGUMENTS});
}

extern "C" __global__ void __launch_bounds__(block_threads, 1)
    attention_for_keys(TB_PARAMETERS(attention_for_keys)) {
  hopper::let_successor_start();
  run_block<Own::keys>({TB_ARGUMENTS}, {own_k_map, own_v_map, q_map, d_o_map});
}

extern "C" __global__ void __launch_bounds__(block_threads, 1)
    attention_for_queries(TB_PARAMETERS(attention_for_queries)) {
  run_block<Own::queries>({TB_ARGUMENTS}, {own_q_map, own_d_o_map, k_map, v_map});
  // It needs nothing from the kernel before, whose last wave it fills. But it must not end first.
  if (blockIdx.x == gridDim.x - 1) hopper::wait_for_predecessor();
}

extern "C" __global__ void attention_add_splits(TB_PARAMETERS(attention_add_splits)) {
  add_splits({TB_ARGUMENTS});
}
