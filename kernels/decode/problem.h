// What the decode kernels start from. Latent attention is the case of one key head whose values are the start
// of its keys.
//
// The queries that share a sequence and a key head are its rows: row r is token r / group, and head r % group
// of that key head's group.
#pragma once

#include "primitives/activations.h"

namespace tb::decode {

using T = DTYPE;
using Stored = CACHE_DTYPE;
inline constexpr int key_dim = KEY_DIM, value_dim = VALUE_DIM;
inline constexpr bool latent = LATENT;

// The largest score of no keys. It is finite, so that differences from it are never NaN.
inline constexpr float no_score = -3e38F;

// A query's sum of weights, each of which is 2 ^ (score - largest).
struct alignas(8) Weights {
  float largest = no_score, total = 0;
};

TB_DEVICE float larger(float a, float b) { return a > b ? a : b; }

struct Cache {
  const Stored* data;
  i64 page_stride, slot_stride, head_stride;

  TB_DEVICE const Stored* at(i64 page, i64 slot, i64 head) const {
    return data + page * page_stride + slot * slot_stride + head * head_stride;
  }
};

struct Problem {
  const T* q;
  T* out;
  const i32 *page_table, *lengths;
  float scale;
  const float *k_scale, *v_scale;
  Cache k, v;
  i64 batch, heads, kv_heads, context, query_tokens, page_size, pages, window;
  i64 q_token_stride, q_head_stride, out_token_stride, out_head_stride, table_stride;

  // Bad lengths and pages are clamped, so that they cannot lead outside the tensors.
  TB_DEVICE int length(i32 entry) const { return clamped(entry, context); }
  TB_DEVICE const i32& table_entry(i64 sequence, u32 key) const {
    return page_table[sequence * table_stride + key / static_cast<u32>(page_size)];
  }
  TB_DEVICE int page(i32 entry) const { return clamped(entry, pages - 1); }
  TB_DEVICE u32 slot(u32 key) const { return key % static_cast<u32>(page_size); }

  // The query tokens are the last of their sequence, and none sees a later one.
  TB_DEVICE int end_key(int length, int token) const {
    return length - (static_cast<int>(query_tokens) - 1 - token);
  }
  TB_DEVICE int first_key(int length, int token) const {
    return window > 0 ? clamped(end_key(length, token) - static_cast<int>(window), context) : 0;
  }

  // Scores are kept in powers of two.
  TB_DEVICE float score_factor() const { return scale * log2_e * (is_fp8<Stored> ? *k_scale : 1.0F); }
  TB_DEVICE float value_factor() const { return is_fp8<Stored> ? *v_scale : 1.0F; }

 private:
  static TB_DEVICE int clamped(int x, i64 most) { return x < 0 ? 0 : x > most ? static_cast<int>(most) : x; }
};

// A query that sees no key gives zeros.
TB_DEVICE float inverse_or_zero(float total) { return total == 0 ? 0.0F : 1.0F / total; }

}  // namespace tb::decode

#define DECODE_PARAMETERS                                                                                    \
  const T *q, T *out, const i32 *page_table, const i32 *lengths, float scale, const float *k_scale,          \
      const float *v_scale, const Stored *k, i64 k_page_stride, i64 k_slot_stride, i64 k_head_stride,        \
      const Stored *v, i64 v_page_stride, i64 v_slot_stride, i64 v_head_stride, i64 batch, i64 heads,        \
      i64 kv_heads, i64 context, i64 query_tokens, i64 page_size, i64 pages, i64 window, i64 q_token_stride, \
      i64 q_head_stride, i64 out_token_stride, i64 out_head_stride, i64 table_stride
#define DECODE_ARGUMENTS                                                                                  \
  q, out, page_table, lengths, scale, k_scale, v_scale, {k, k_page_stride, k_slot_stride, k_head_stride}, \
      {v, v_page_stride, v_slot_stride, v_head_stride}, batch, heads, kv_heads, context, query_tokens,    \
      page_size, pages, window, q_token_stride, q_head_stride, out_token_stride, out_head_stride,         \
      table_stride
