// Typed calls of attention and its backward pass; docs/attention.md has their meaning and layouts.
//
//     tunebook::Attention attention{book};
//     attention({.shape = {.tokens = n, .heads = 64, .kv_heads = 8, .head_dim = 128},
//                .q = {q}, .k = {k}, .v = {v}, .o = {o}});
#pragma once

#include <cmath>

#include "tunebook/tunebook.hpp"

namespace tunebook {
namespace detail {

inline constexpr char attention[] = "attention", attention_backward[] = "attention_backward";

}  // namespace detail

// A tensor [tokens, heads, width].
template <class Void>
struct HeadTensor {
  Void* data = nullptr;
  std::int64_t token_stride = TB_DENSE, head_stride = TB_DENSE;
};

// clang-format off: scripts/generate writes AttentionShape, AttentionOptions, AttentionCall
struct AttentionShape {
  std::int64_t tokens = 0, heads = 0, kv_heads = 0, head_dim = 0;
  std::int64_t value_dim = 0, kv_tokens = 0;  // 0 for head_dim and tokens
  std::int64_t sequences = 1, window = 0;

  static constexpr const char* dims = "tokens heads kv_heads head_dim value_dim kv_tokens sequences window";
  auto spread(const auto& use, List<Arg> args, detail::Sizes strides) const {
    return use(detail::Sizes{tokens, heads, kv_heads, head_dim, value_dim, kv_tokens, sequences, window},
               args, strides);
  }
  [[nodiscard]] const std::int32_t* starts_of_keys(const std::int32_t* q_starts,
                                                   const std::int32_t* k_starts) const;
  [[nodiscard]] float scale_or_usual(std::optional<float> scale) const;
};

struct AttentionOptions {
  std::string dtype = "bf16";
  bool causal = true, packed = false, lse = false, sinks = false, capped = false;

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::flag("causal", causal, true) +
           detail::flag("packed", packed, false) + detail::flag("lse", lse, false) +
           detail::flag("sinks", sinks, false) + detail::flag("capped", capped, false);
  }
};

struct AttentionCall {
  AttentionShape shape{};
  HeadTensor<const void> q{}, k{}, v{};
  HeadTensor<void> o{};
  float* lse = nullptr;
  const std::int32_t *q_starts = nullptr, *k_starts = nullptr;
  std::optional<float> scale{};  // by default 1 / sqrt(head_dim)
  const void* sinks = nullptr;
  float soft_cap = 0.0F;

  static constexpr const char* dims = AttentionShape::dims;
  auto spread(const auto& use) const {
    return shape.spread(use,
        detail::up_to_last(List<Arg>{q.data, k.data, v.data, o.data, lse, q_starts,
            shape.starts_of_keys(q_starts, k_starts), shape.scale_or_usual(scale), sinks, soft_cap},
            {sinks != nullptr, soft_cap != 0.0F}),
        detail::Sizes{q.token_stride, q.head_stride, k.token_stride, k.head_stride, v.token_stride,
            v.head_stride, o.token_stride, o.head_stride});
  }
};
// clang-format on

// clang-format off: scripts/generate writes AttentionBackwardOptions, AttentionBackwardCall
struct AttentionBackwardOptions {
  std::string dtype = "bf16";
  bool causal = true, packed = false;

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::flag("causal", causal, true) +
           detail::flag("packed", packed, false);
  }
};

struct AttentionBackwardCall {
  AttentionShape shape{};
  HeadTensor<const void> q{}, k{}, v{}, o{};
  const float* lse = nullptr;
  HeadTensor<const void> d_o{};
  HeadTensor<void> dq{}, dk{}, dv{};
  const std::int32_t *q_starts = nullptr, *k_starts = nullptr;
  std::optional<float> scale{};  // by default 1 / sqrt(head_dim)

  static constexpr const char* dims = AttentionShape::dims;
  auto spread(const auto& use) const {
    return shape.spread(use,
        List<Arg>{q.data, k.data, v.data, o.data, lse, q_starts, shape.starts_of_keys(q_starts, k_starts),
            shape.scale_or_usual(scale), d_o.data, dq.data, dk.data, dv.data},
        detail::Sizes{q.token_stride, q.head_stride, k.token_stride, k.head_stride, v.token_stride,
            v.head_stride, o.token_stride, o.head_stride, d_o.token_stride, d_o.head_stride, dq.token_stride,
            dq.head_stride, dk.token_stride, dk.head_stride, dv.token_stride, dv.head_stride});
  }
};
// clang-format on

// The keys' starts default to the queries'.
inline const std::int32_t* AttentionShape::starts_of_keys(const std::int32_t* q_starts,
                                                          const std::int32_t* k_starts) const {
  if (k_starts != nullptr) return k_starts;
  if (q_starts != nullptr && kv_tokens != 0 && kv_tokens != tokens)
    throw Error{TB_BAD_ARGUMENT, "attention: give k_starts too, since q and k are not as long"};
  return q_starts;
}

inline float AttentionShape::scale_or_usual(std::optional<float> scale) const {
  if (scale && (*scale < 0 || !std::isnormal(*scale)))
    throw Error{TB_BAD_ARGUMENT, "attention: the scale must be positive and finite"};
  return scale.value_or(1 / std::sqrt(static_cast<float>(head_dim)));
}

using Attention = Typed<detail::attention, AttentionOptions, AttentionCall>;
using AttentionBackward = Typed<detail::attention_backward, AttentionBackwardOptions, AttentionBackwardCall>;

}  // namespace tunebook
