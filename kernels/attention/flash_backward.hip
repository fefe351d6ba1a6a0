// Attention's gradients with matrix instructions on every GPU; see gradients.h and flash.h. A block owns rows
// of Q and dO and meets K and V, or the other way round. Q and K are the `scoring` ones, and dO and V the
// `valued`.
#include "flash.h"
#include "gradient_steps.h"

using namespace tb;
using namespace tb::attention;

namespace {

// Shared memory holds the step's query terms, the scoring rows, and then whichever of the valued rows and the
// two transposes the walk needs.
inline constexpr int terms_chunks = STEP * sizeof(QueryTerms) / chunk_bytes;

template <class Walk>
inline constexpr int chunks_of =
    terms_chunks + Upright<HEAD_DIM>::chunks +
    Walk::by_d_scores * (Upright<VALUE_DIM>::chunks + Transposed<HEAD_DIM>::chunks) +
    Walk::by_weights * Transposed<VALUE_DIM>::chunks;

// dK from column 0, or dV from column HEAD_DIM, of a key's partial sums.
template <int Width>
TB_DEVICE void store_for_keys(const Gradients& p, const Tile& tile, const Heads& to, int column, int wave_row,
                              const Sums<Width>& sums) {
  const Run& keys = tile.span.own;
  if (p.splits == 1) {
    store_rows(sums, wave_row, keys.count, [&](int row) { return to.row(keys.start + row, tile.kv_head); });
  } else {
    store_rows(sums, wave_row, keys.count, [&](int row) {
      return p.partial(tile.part % p.splits, keys.start + row, tile.kv_head) + column;
    });
  }
}

template <class Walk>
TB_DEVICE void walk(const Gradients& p, const Tile& tile, Chunk* shared) {
  constexpr bool for_keys = Walk::side == Own::keys;
  const Span& span = tile.span;
  const Run heads = p.heads_of(Walk::side, tile);
  const int wave_row = span.first + wave_index() * wave_rows,
            own_head = for_keys ? tile.kv_head : heads.start;
  const OwnRows<HEAD_DIM> own_scoring({for_keys ? p.k : p.q, span.own, wave_row, own_head});
  const OwnRows<VALUE_DIM> own_valued({for_keys ? p.v : p.d_o, span.own, wave_row, own_head});
  QueryTerms own_terms[STRIPS][lane_rows];
  TB_UNROLL for (int i = 0; !for_keys && i < STRIPS * lane_rows; ++i) {
    own_terms[i / lane_rows][i % lane_rows] =
        p.terms_of(span.own, wave_row + lane_row(i / lane_rows, i % lane_rows), own_head);
  }

  Upright<HEAD_DIM> scoring;
  Upright<VALUE_DIM> valued;
  Transposed<HEAD_DIM> scoring_turned;
  Transposed<VALUE_DIM> valued_turned;
  auto* const step_terms = reinterpret_cast<QueryTerms*>(shared);
  Chunk* const scoring_tile = shared + terms_chunks;
  Chunk* const valued_tile = scoring_tile + scoring.chunks;
  Chunk* const scoring_turned_tile = valued_tile + Walk::by_d_scores * valued.chunks;
  Chunk* const valued_turned_tile = scoring_turned_tile + Walk::by_d_scores * scoring_turned.chunks;
  const auto terms = [&](int strip, int square, int e) {
    return for_keys ? step_terms[lane_column(square, e)] : own_terms[strip][half_of(e)];
  };

  Sums<HEAD_DIM> d_scoring;
  Sums<VALUE_DIM> d_values;
  const int begin = span.begin(span.first), end = begin + span.steps(tile_rows, STEP) * STEP;
  for (int head = heads.start; head < heads.start + heads.count; ++head) {
    for (int row = begin; row < end; row += STEP) {
      const Rows scoring_rows(for_keys ? p.q : p.k, span.other, row, for_keys ? head : tile.kv_head);
      const Rows valued_rows(for_keys ? p.d_o : p.v, span.other, row, for_keys ? head : tile.kv_head);
      scoring.fetch(scoring_rows);
      if constexpr (Walk::by_d_scores) valued.fetch(valued_rows);
      shared_barrier();
      if (for_keys && threadIdx.x < STEP)
        step_terms[threadIdx.x] = p.terms_of(span.other, row + threadIdx.x, head);
      scoring.publish(scoring_tile);
      if constexpr (Walk::by_d_scores) valued.publish(valued_tile);
      if constexpr (Walk::by_d_scores) scoring_turned.fetch(scoring_rows);
      if constexpr (Walk::by_weights) valued_turned.fetch(valued_rows);
      if constexpr (Walk::by_d_scores) scoring_turned.publish(scoring_turned_tile);
      if constexpr (Walk::by_weights) valued_turned.publish(valued_turned_tile);
      shared_barrier();
      if (!meets_any(span, wave_row, row)) continue;

      Sums<STEP> weights = scores_of(own_scoring, scoring_tile);
      mask(weights, span, wave_row, row);
      weights.for_each([&](int strip, int square, int e) {
        Unit::Sums& sums = weights.at[strip][square];
        sums[e] = fast_exp2(p.scoring()(sums[e]) - terms(strip, square, e).lse);
      });
      if constexpr (Walk::by_weights) add_weighted(d_values, weights, valued_turned_tile);
      if constexpr (Walk::by_d_scores) {
        Sums<STEP> d_scores = scores_of(own_valued, valued_tile);
        d_scores.for_each([&](int strip, int square, int e) {
          Unit::Sums& sums = d_scores.at[strip][square];
          sums[e] = weights.at[strip][square][e] * (sums[e] - terms(strip, square, e).delta);
        });
        add_weighted(d_scoring, d_scores, scoring_turned_tile);
      }
    }
  }

  d_scoring.for_each([&](int strip, int square, int e) { d_scoring.at[strip][square][e] *= p.scale; });
  if constexpr (for_keys) {
    if constexpr (Walk::by_d_scores) store_for_keys(p, tile, p.dk, 0, wave_row, d_scoring);
    if constexpr (Walk::by_weights) store_for_keys(p, tile, p.dv, HEAD_DIM, wave_row, d_values);
  } else {
    store_rows(d_scoring, wave_row, span.own.count,
               [&](int row) { return p.dq.row(span.own.start + row, own_head); });
  }
}

template <Own Side>
TB_DEVICE void run_block(const Gradients& p) {
  using Largest = Walk<APART ? Sum::dk : Sum::dk_and_dv>;
  Chunk* const shared = shared_stage<chunks_of<Largest>, 1>(0);
  for_my_tiles(p, Side, tile_rows, p.parts(Side), p.paired, [&](const Tile& tile) {
    with_sum<Side>(p, tile, [&](auto what) { walk<decltype(what)>(p, tile, shared); });
  });
}

}  // namespace

extern "C" __global__ void attention_query_terms(TB_PARAMETERS(attention_query_terms)) {
  find_query_terms({TB_ARGUMENTS});
}

extern "C" __global__ void __launch_bounds__(block_threads)
    attention_for_keys(TB_PARAMETERS(attention_for_keys)) {
  run_block<Own::keys>({TB_ARGUMENTS});
}

extern "C" __global__ void __launch_bounds__(block_threads)
    attention_for_queries(TB_PARAMETERS(attention_for_queries)) {
  run_block<Own::queries>({TB_ARGUMENTS});
}

extern "C" __global__ void attention_add_splits(TB_PARAMETERS(attention_add_splits)) {
  add_splits({TB_ARGUMENTS});
}
