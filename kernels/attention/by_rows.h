// Attention a row at a time, in floats. With TEAMS a wave shares a row; without, a thread has it alone.
#pragma once

#include "problem.h"
#if TEAMS
#include "primitives/block.h"
#endif

namespace tb::attention {

inline constexpr int team = TEAMS ? TUNEBOOK_WAVE_SIZE : 1;
inline constexpr int widest = 256;

// Calls visit(i, column) for this lane's columns.
template <class Visit>
TB_DEVICE void for_my_columns(int width, Visit visit) {
#if TEAMS
  TB_UNROLL for (int i = 0; i < widest / team; ++i) {
    if (i * team + lane_index() < width) visit(i, i * team + lane_index());
  }
#else
  for (int i = 0; i < width; ++i) visit(i, i);
#endif
}

template <class Term>
TB_DEVICE float sum_over(int width, Term term) {
  float sum = 0;
  for_my_columns(width, [&](int i, int column) { sum += term(i, column); });
#if TEAMS
  sum = wave_sum(sum);
#endif
  return sum;
}

// A lane's share of a row.
struct Row {
  int width;
  float at[widest / team] = {};

  template <class T>
  TB_DEVICE void add(float factor, const T* from, float keep = 1) {
    for_my_columns(width, [&](int i, int column) { at[i] = keep * at[i] + factor * to_float(from[column]); });
  }
  template <class T>
  TB_DEVICE float dot(const T* other) const {
    return sum_over(width, [&](int i, int column) { return at[i] * to_float(other[column]); });
  }
  TB_DEVICE void store(Element* to, float factor) const {
    for_my_columns(width, [&](int i, int column) { to[column] = from_float<Element>(factor * at[i]); });
  }
};

// Calls visit(span, token, head) for this team's rows.
template <class Visit>
TB_DEVICE void for_my_rows(const Problem& p, Own side, Visit visit) {
  const i64 slots = p.slots(side, 1), count = slots * (side == Own::keys ? p.kv_heads : p.heads);
  const i64 teams = i64{gridDim.x} * blockDim.x / team;
  for (i64 index = (i64{blockIdx.x} * blockDim.x + threadIdx.x) / team; index < count; index += teams) {
    const Span span = p.span(side, 1, static_cast<int>(index % slots));
    if (span.first < span.own.count)
      visit(span, span.own.start + span.first, static_cast<int>(index / slots));
  }
}

template <class Visit>
TB_DEVICE void for_met_tokens(const Span& span, Visit visit) {
  for (int row = span.begin(span.first); row < span.end(span.first); ++row) visit(span.other.start + row);
}

TB_DEVICE void attend_by_rows(const Problem& p) {
  for_my_rows(p, Own::queries, [&](const Span& span, int token, int head) {
    const int kv_head = head / p.group();
    Row query{p.head_dim}, output{p.values};
    query.add(1, p.q.row(token, head));
    Softmax softmax = p.before_keys(head, true);
    for_met_tokens(span, [&](int key) {
      const float score = p.scoring()(query.dot(p.keys_of(span).row(key, kv_head)));
      const float keep = softmax.raise(score), weight = softmax.add(score);
      output.add(weight, p.values_of(span).row(key, kv_head), keep);
    });
    output.store(p.o.row(token, head), softmax.normalizer() * p.value_factor());
    float* const lse = const_cast<float*>(p.lse);  // the backward pass reads it, and its test data writes it
    if (lse != nullptr && threadIdx.x % team == 0) lse[p.lse_index(token, head)] = softmax.log_sum_exp();
  });
}

}  // namespace tb::attention
