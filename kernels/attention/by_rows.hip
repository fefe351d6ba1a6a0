// The `plain` and `reference` variants of attention, attention_backward and paged_prefill; see by_rows.h.
#include "by_rows.h"

using namespace tb;
using namespace tb::attention;

#if BACKWARD
namespace {

// A query's weight for a key, and the gradient of their score.
struct Pair {
  float weight, d_score;
};

TB_DEVICE Pair pair_of(const Problem& p, float product, int token, int head, const Element* value) {
  const float weight = fast_exp2(p.scoring()(product) - p.lse[p.lse_index(token, head)] * log2_e);
  const Element *d_o = p.d_o.row(token, head), *o = p.o.row(token, head);
  return {weight, weight * sum_over(p.values, [&](int, int column) {
                    return to_float(d_o[column]) * (to_float(value[column]) - to_float(o[column]));
                  })};
}

TB_DEVICE void differentiate_by_rows(const Problem& p) {
  for_my_rows(p, Own::keys, [&](const Span& span, int key, int kv_head) {
    Row own{p.head_dim}, dk{p.head_dim}, dv{p.values};
    own.add(1, p.k.row(key, kv_head));
    for (int head = kv_head * p.group(); head < (kv_head + 1) * p.group(); ++head) {
      for_met_tokens(span, [&](int token) {
        const Pair pair = pair_of(p, own.dot(p.q.row(token, head)), token, head, p.v.row(key, kv_head));
        dk.add(pair.d_score, p.q.row(token, head));
        dv.add(pair.weight, p.d_o.row(token, head));
      });
    }
    dk.store(p.dk.row(key, kv_head), p.scale);
    dv.store(p.dv.row(key, kv_head), 1);
  });
  for_my_rows(p, Own::queries, [&](const Span& span, int token, int head) {
    const int kv_head = head / p.group();
    Row own{p.head_dim}, dq{p.head_dim};
    own.add(1, p.q.row(token, head));
    for_met_tokens(span, [&](int key) {
      const Element* other = p.k.row(key, kv_head);
      dq.add(pair_of(p, own.dot(other), token, head, p.v.row(key, kv_head)).d_score, other);
    });
    dq.store(p.dq.row(token, head), p.scale);
  });
}

}  // namespace
#endif

extern "C" __global__ void attention_by_rows(TB_PARAMETERS(attention_by_rows)) {
#if BACKWARD
  differentiate_by_rows({TB_ARGUMENTS});
#else
  attend_by_rows({TB_ARGUMENTS});
#endif
}
