// What the decode kernels start from. Latent attention is the case of one key head whose values are the start
// of its keys.
//
// The queries that share a sequence and a key head are its rows: row r is token r / group, and head r % group
// of that key head's group.
#pragma once

#include "primitives/softmax.h"
#include "tunebook/arguments.h"

namespace tb::decode {

using T = DTYPE;
using Stored = CACHE_DTYPE;
inline constexpr int key_dim = KEY_DIM, value_dim = VALUE_DIM;
inline constexpr bool latent = LATENT;
// Those two are padded with zeros to whole slabs of 64. These are the tensors' own.
#if LATENT
inline constexpr int key_width = key_dim, value_width = value_dim;
#else
inline constexpr int key_width = HEAD_DIM, value_width = HEAD_DIM;
#endif

struct Cache {
  const Stored* data;
  i64 page_stride, slot_stride, head_stride;

  TB_DEVICE const Stored* at(i64 page, i64 slot, i64 head) const {
    return data + page * page_stride + slot * slot_stride + head * head_stride;
  }
};

struct Problem : Arguments {
#if LATENT
  static constexpr i64 kv_heads = 1, window = 0;
  static constexpr float soft_cap = 0;
  const float *k_scale = kv_scale, *v_scale = kv_scale;
  Cache k{kv_cache, page_stride, slot_stride, 0}, v = k;
#else
  Cache k{k_cache, k_page_stride, k_slot_stride, k_head_stride};
  Cache v{v_cache, v_page_stride, v_slot_stride, v_head_stride};
#endif

  // Bad lengths and pages are clamped, so that they cannot lead outside the tensors.
  TB_DEVICE int length(i32 entry) const { return clamped(entry, context); }
  TB_DEVICE const i32& table_entry(i64 sequence, u32 key) const {
    return page_table[sequence * table_stride + key / static_cast<u32>(page_size)];
  }
  TB_DEVICE int page(i32 entry) const { return clamped(entry, all_pages - 1); }
  TB_DEVICE u32 slot(u32 key) const { return key % static_cast<u32>(page_size); }

  // The query tokens are the last of their sequence, and none sees a later one.
  TB_DEVICE int end_key(int length, int token) const {
    return length - (static_cast<int>(query_tokens) - 1 - token);
  }
  TB_DEVICE int first_key(int length, int token) const {
    return window > 0 ? clamped(end_key(length, token) - static_cast<int>(window), context) : 0;
  }

  TB_DEVICE Scoring scoring() const {
    return Scoring::with_scale(scale, soft_cap).times(is_fp8<Stored> ? *k_scale : 1.0F);
  }
  TB_DEVICE float value_factor() const { return is_fp8<Stored> ? *v_scale : 1.0F; }

  // A row's softmax before its first key. The sink belongs to the first part of a split sequence.
  TB_DEVICE Softmax start([[maybe_unused]] i64 head, [[maybe_unused]] bool is_first_part,
                          [[maybe_unused]] bool counts) const {
#if SINKS
    if (is_first_part) return Softmax::with_sink(to_float(sinks[head]), counts);
#endif
    return {};
  }

  // Of a query that has met all its keys; `token` counts those of all sequences.
  // It gives what stores a column, so that the row's address is worked out once for all of them.
  TB_DEVICE auto column_store(i64 token, i64 head, [[maybe_unused]] const Softmax& whole) const {
    T* const row = out + token * out_token_stride + head * out_head_stride;
    return [=, this](int column, float value) {
      if (value_width < value_dim && column >= value_width) return;
      row[column] = from_float<T>(value);
#if LSE
      if (column == 0) lse[head * batch * query_tokens + token] = whole.log_sum_exp();
#endif
    };
  }
  TB_DEVICE void store(i64 token, i64 head, int column, float value, const Softmax& whole) const {
    column_store(token, head, whole)(column, value);
  }

 private:
  static TB_DEVICE int clamped(int x, i64 most) { return x < 0 ? 0 : x > most ? static_cast<int>(most) : x; }
};

}  // namespace tb::decode
