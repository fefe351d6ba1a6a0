// Attention with matrix instructions on every GPU; see flash.h. A block owns a tile of queries. With
// PREFETCH, the next step's keys and values wait in registers during this one.
#include "flash.h"
#if PAGED
#include "flash_pages.h"
#endif

using namespace tb;
using namespace tb::attention;

namespace {

using Softmaxes = Softmax[STRIPS][lane_rows];

// Turns scores into weights, and shrinks the sums so far to match.
TB_DEVICE void weigh(Sums<STEP>& scores, Softmaxes& rows, Sums<VALUE_DIM>& output, Scoring scoring) {
  float peaks[STRIPS][lane_rows], factors[STRIPS][lane_rows];
  scores.for_each([&](int strip, int square, int e) {
    float& peak = peaks[strip][half_of(e)];
    const float score = scores.at[strip][square][e];
    peak = square == 0 && e == 2 * half_of(e) ? score : greater(peak, score);
  });
  TB_UNROLL for (int i = 0; i < STRIPS * lane_rows; ++i) {
    float peak = peaks[i / lane_rows][i % lane_rows];
    TB_UNROLL for (int mate = first_row_mate; mate <= last_row_mate; mate *= 2)
      peak = greater(peak, shuffle_xor(peak, mate));
    factors[i / lane_rows][i % lane_rows] = rows[i / lane_rows][i % lane_rows].raise(scoring(peak));
  }
  scores.for_each([&](int strip, int square, int e) {
    scores.at[strip][square][e] = rows[strip][half_of(e)].add(scoring(scores.at[strip][square][e]));
  });
  output.for_each(
      [&](int strip, int square, int e) { output.at[strip][square][e] *= factors[strip][half_of(e)]; });
}

TB_DEVICE void attend(const Problem& p, const Tile& tile) {
  const Span& span = tile.span;
  const int head = first_head(p, tile), wave_row = span.first + wave_index() * wave_rows;
#if PAGED
  using CachedRows = PagedRows;
  const OwnRows<HEAD_DIM, StackedRows> queries({p.q, span, wave_row, head});
#else
  using CachedRows = Rows;
  const OwnRows<HEAD_DIM> queries({p.q, span.own, wave_row, head});
#endif
  Upright<HEAD_DIM, CachedRows> keys;
  Transposed<VALUE_DIM, CachedRows> values;
  Chunk* const key_tile = shared_stage<Upright<HEAD_DIM>::chunks + Transposed<VALUE_DIM>::chunks, 1>(0);
  Chunk* const value_tile = key_tile + keys.chunks;
  const auto fetch = [&](int key) {
    keys.fetch({p.keys_of(span), span.other, key, tile.kv_head});
    values.fetch({p.values_of(span), span.other, key, tile.kv_head});
  };

  Sums<VALUE_DIM> output;
  Softmaxes rows;
  TB_UNROLL for (int i = 0; i < STRIPS * lane_rows; ++i) {
    const int row = wave_row + lane_row(i / lane_rows, i % lane_rows);
    rows[i / lane_rows][i % lane_rows] = p.before_keys(head + span.head(row), lane_column(0, 0) == 0);
  }
  const Scoring scoring = p.scoring();
  const int begin = span.first_step(), end = begin + span.steps(tile_rows, STEP) * STEP;
  if (PREFETCH && (!is_paged || begin < end)) fetch(begin);
  for (int key = begin; key < end; key += STEP) {
    if constexpr (!PREFETCH) fetch(key);
    shared_barrier();
    keys.publish(key_tile);
    values.publish(value_tile);
    if (PREFETCH && key + STEP < end) fetch(key + STEP);
    shared_barrier();
    if (!meets_any(span, wave_row, key)) continue;
    Sums<STEP> scores = scores_of(queries, key_tile);
    mask(scores, span, wave_row, key);
    weigh(scores, rows, output, scoring);
    add_weighted(output, scores, value_tile);
  }

  TB_UNROLL for (int i = 0; i < STRIPS * lane_rows; ++i) {
    Softmax& softmax = rows[i / lane_rows][i % lane_rows];
    TB_UNROLL for (int mate = first_row_mate; mate <= last_row_mate; mate *= 2)
      softmax.sum += shuffle_xor(softmax.sum, mate);
    const int row = wave_row + lane_row(i / lane_rows, i % lane_rows);
    if (LSE && row < span.own.count && lane_column(0, 0) == 0)
      p.lse[p.lse_index(span.own.start + span.token(row), head + span.head(row))] = softmax.log_sum_exp();
  }
  const float factor = p.value_factor();
  output.for_each([&](int strip, int square, int e) {
    output.at[strip][square][e] *= rows[strip][half_of(e)].normalizer() * factor;
  });
  store_rows(output, wave_row, span.own.count, [&](int row) { return span.own_row(p.o, row, head); });
}

}  // namespace

extern "C" __global__ void __launch_bounds__(block_threads) attention_flash(TB_PARAMETERS(attention_flash)) {
  const Problem p{TB_ARGUMENTS};
  for_my_queries(p, tile_rows, false, [&](const Tile& tile) { attend(p, tile); });
}
