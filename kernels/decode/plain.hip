// One thread for each query, which walks its keys and rescales its sums whenever the largest score rises.
#include "problem.h"

using namespace tb;
using namespace tb::decode;

extern "C" __global__ void decode_plain(TB_PARAMETERS(decode_plain)) {
  const Problem p{TB_ARGUMENTS};
  const i64 index = static_cast<i64>(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 head = index % heads, token = index / heads, sequence = token / query_tokens;
  if (sequence >= batch) return;
  const i64 kv_head = head / (heads / p.kv_heads);
  const T* query = q + token * q_token_stride + head * q_head_stride;

  float sums[value_width] = {};
  Softmax softmax = p.start(head, true, true);
  const int length = p.length(lengths[sequence]), end_key = p.end_key(length, token % query_tokens);
  for (int key = p.first_key(length, token % query_tokens); key < end_key; ++key) {
    const int page = p.page(p.table_entry(sequence, key));
    const Stored *key_row = p.k.at(page, p.slot(key), kv_head),
                 *value_row = p.v.at(page, p.slot(key), kv_head);
    float product = 0;
    for (int i = 0; i < key_width; ++i) product += to_float(query[i]) * to_float(key_row[i]);
    const float score = p.scoring()(product), decay = softmax.raise(score), weight = softmax.add(score);
    for (int i = 0; i < value_width; ++i) sums[i] = sums[i] * decay + weight * to_float(value_row[i]);
  }
  const float factor = p.value_factor() * softmax.normalizer();
  for (int i = 0; i < value_width; ++i) p.store(token, head, i, sums[i] * factor, softmax);
}
