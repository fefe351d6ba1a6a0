// Typed calls of paged_attention, paged_prefill and mla_decode. docs/decode.md has their meaning and layouts.
// Strides count elements.
#pragma once

#include "tunebook/strides.hpp"
#include "tunebook/tunebook.hpp"

namespace tunebook {
namespace detail {

inline constexpr char paged_attention[] = "paged_attention", paged_prefill[] = "paged_prefill",
                      mla_decode[] = "mla_decode";

inline float given(std::optional<float> scale, const char* op) {
  if (!scale)
    throw Error{TB_BAD_ARGUMENT,
                std::string{op} + ": give the scale of the scores, such as 1 / sqrt(head_dim)"};
  return *scale;
}

inline float positive(float scale) {
  if (!(scale > 0)) throw Error{TB_BAD_ARGUMENT, "paged_prefill: the scale must be positive"};
  return scale;
}

}  // namespace detail

// clang-format off: scripts/generate writes PagedAttentionOptions, PagedAttentionCall
struct PagedAttentionOptions {
  std::string dtype = "bf16", cache_dtype{};
  int head_dim = 128;  // a multiple of 8, up to 256
  bool sinks = false, capped = false, lse = false;

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::setting("cache_dtype", cache_dtype) +
           detail::setting("head_dim", head_dim) + detail::flag("sinks", sinks, false) +
           detail::flag("capped", capped, false) + detail::flag("lse", lse, false);
  }
};

struct PagedAttentionCall {
  std::int64_t batch = 0, heads = 0, kv_heads = 0, context = 0, query_tokens = 1, page_size = 16, pages = 0,
               window = 0;
  const void *q = nullptr, *k_cache = nullptr, *v_cache = nullptr;
  const std::int32_t *page_table = nullptr, *lengths = nullptr;
  void* out = nullptr;
  std::optional<float> scale{};  // of the scores; required
  const float *k_scale = nullptr, *v_scale = nullptr;
  HeadStrides q_strides{}, out_strides{};
  CacheStrides k_cache_strides{}, v_cache_strides{};
  std::int64_t table_stride = TB_DENSE;
  const void* sinks = nullptr;
  float soft_cap = 0.0F;
  float* lse = nullptr;

  static constexpr const char* dims = "batch heads kv_heads context query_tokens page_size pages window";
  auto spread(const auto& use) const {
    return use(
        detail::Sizes{batch, heads, kv_heads, context, query_tokens, page_size, pages, window},
        detail::up_to_last(List<Arg>{q, k_cache, v_cache, page_table, lengths, out,
            detail::given(scale, detail::paged_attention), k_scale, v_scale, sinks, soft_cap, lse},
            {sinks != nullptr, soft_cap != 0.0F, lse != nullptr}),
        detail::Sizes{q_strides.token, q_strides.head, k_cache_strides.page, k_cache_strides.slot,
            k_cache_strides.head, v_cache_strides.page, v_cache_strides.slot, v_cache_strides.head,
            table_stride, out_strides.token, out_strides.head});
  }
};
// clang-format on

// clang-format off: scripts/generate writes PagedPrefillOptions, PagedPrefillCall
struct PagedPrefillOptions {
  std::string dtype = "bf16", cache_dtype{};
  int head_dim = 128;  // a multiple of 8, up to 256
  bool sinks = false, capped = false, lse = false;

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::setting("cache_dtype", cache_dtype) +
           detail::setting("head_dim", head_dim) + detail::flag("sinks", sinks, false) +
           detail::flag("capped", capped, false) + detail::flag("lse", lse, false);
  }
};

struct PagedPrefillCall {
  std::int64_t tokens = 0, batch = 0, heads = 0, kv_heads = 0, context = 0, page_size = 16, pages = 0,
               window = 0;
  const void *q = nullptr, *k_cache = nullptr, *v_cache = nullptr;
  const std::int32_t *page_table = nullptr, *lengths = nullptr, *q_starts = nullptr;
  void* out = nullptr;
  std::optional<float> scale{};  // of the scores; required
  const float *k_scale = nullptr, *v_scale = nullptr;
  const void* sinks = nullptr;
  float soft_cap = 0.0F;
  float* lse = nullptr;
  HeadStrides q_strides{}, out_strides{};
  CacheStrides k_cache_strides{}, v_cache_strides{};
  std::int64_t table_stride = TB_DENSE;

  static constexpr const char* dims = "tokens batch heads kv_heads context page_size pages window";
  auto spread(const auto& use) const {
    return use(
        detail::Sizes{tokens, batch, heads, kv_heads, context, page_size, pages, window},
        List<Arg>{q, k_cache, v_cache, page_table, lengths, q_starts, out,
            detail::positive(detail::given(scale, detail::paged_prefill)), k_scale, v_scale, sinks, soft_cap,
            lse},
        detail::Sizes{q_strides.token, q_strides.head, k_cache_strides.page, k_cache_strides.slot,
            k_cache_strides.head, v_cache_strides.page, v_cache_strides.slot, v_cache_strides.head,
            table_stride, out_strides.token, out_strides.head});
  }
};
// clang-format on

// clang-format off: scripts/generate writes MlaDecodeOptions, MlaDecodeCall
struct MlaDecodeOptions {
  std::string dtype = "bf16", cache_dtype{};

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::setting("cache_dtype", cache_dtype);
  }
};

struct MlaDecodeCall {
  std::int64_t batch = 0, heads = 0, context = 0, query_tokens = 1, page_size = 64, pages = 0;
  const void *q = nullptr, *kv_cache = nullptr;
  const std::int32_t *page_table = nullptr, *lengths = nullptr;
  void* out = nullptr;
  std::optional<float> scale{};  // of the scores; required
  const float* kv_scale = nullptr;
  HeadStrides q_strides{}, out_strides{};
  std::int64_t page_stride = TB_DENSE, slot_stride = TB_DENSE, table_stride = TB_DENSE;

  static constexpr const char* dims = "batch heads context query_tokens page_size pages";
  auto spread(const auto& use) const {
    return use(
        detail::Sizes{batch, heads, context, query_tokens, page_size, pages},
        List<Arg>{q, kv_cache, page_table, lengths, out, detail::given(scale, detail::mla_decode), kv_scale},
        detail::Sizes{q_strides.token, q_strides.head, page_stride, slot_stride, table_stride,
            out_strides.token, out_strides.head});
  }
};
// clang-format on

using PagedAttention = Typed<detail::paged_attention, PagedAttentionOptions, PagedAttentionCall>;
using PagedPrefill = Typed<detail::paged_prefill, PagedPrefillOptions, PagedPrefillCall>;
using MlaDecode = Typed<detail::mla_decode, MlaDecodeOptions, MlaDecodeCall>;

}  // namespace tunebook
