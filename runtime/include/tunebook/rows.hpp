// Typed calls of the norms, activations, quantization, elementwise operators and rope. docs/operators.md has
// their meaning and layouts. Empty words keep an operator's defaults, and strides count elements.
//
//     tunebook::RmsNorm norm{book, {.residual = true}};
//     norm({.tokens = m, .width = 8192, .x = x, .weight = w, .y = y, .residual = r, .sum = r});
#pragma once

#include "tunebook/strides.hpp"
#include "tunebook/tunebook.hpp"

namespace tunebook {
namespace detail {

inline constexpr char rmsnorm[] = "rmsnorm", layernorm[] = "layernorm",
                      rmsnorm_backward[] = "rmsnorm_backward", layernorm_backward[] = "layernorm_backward",
                      activation[] = "activation", activation_backward[] = "activation_backward",
                      quantize[] = "quantize", dequantize[] = "dequantize", elementwise[] = "elementwise",
                      rope[] = "rope";

}  // namespace detail

// ---- Norms ------------------------------------------------------------------------------------------------

// clang-format off: scripts/generate writes NormOptions, NormCall, NormBackwardOptions, NormBackwardCall
struct NormOptions {
  std::string dtype = "bf16";
  std::optional<bool> bias{};
  bool residual = false;
  std::string out_dtype{};
  std::string scale{};  // none, tensor, token
  std::optional<bool> dynamic{};
  bool statistics = false;

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::flag("bias", bias) +
           detail::flag("residual", residual, false) + detail::setting("out_dtype", out_dtype) +
           detail::setting("scale", scale) + detail::flag("dynamic", dynamic) +
           detail::flag("statistics", statistics, false);
  }
};

struct NormCall {
  std::int64_t tokens = 0, width = 0;
  const void *x = nullptr, *weight = nullptr;
  void* y = nullptr;
  float eps = 1e-5F;
  const void *bias = nullptr, *residual = nullptr;
  void* sum = nullptr;
  const float* given_scale = nullptr;
  float *scale = nullptr, *mean = nullptr, *rstd = nullptr;
  std::int64_t ldx = TB_DENSE, ldy = TB_DENSE, ldr = TB_DENSE, lds = TB_DENSE;

  static constexpr const char* dims = "tokens width";
  auto spread(const auto& use) const {
    return use(
        detail::Sizes{tokens, width},
        List<Arg>{x, weight, y, eps, bias, residual, sum, given_scale, scale, mean, rstd},
        detail::Sizes{ldx, ldy, ldr, lds});
  }
};

struct NormBackwardOptions {
  std::string dtype = "bf16";
  std::optional<bool> bias{};
  bool residual = false;

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::flag("bias", bias) +
           detail::flag("residual", residual, false);
  }
};

struct NormBackwardCall {
  std::int64_t tokens = 0, width = 0;
  const void *dy = nullptr, *x = nullptr, *weight = nullptr;
  const float* rstd = nullptr;
  void *dx = nullptr, *d_weight = nullptr;
  const float* mean = nullptr;
  void* d_bias = nullptr;
  const void* d_sum = nullptr;
  std::int64_t ldy = TB_DENSE, ldx = TB_DENSE, lddx = TB_DENSE, lds = TB_DENSE;

  static constexpr const char* dims = "tokens width";
  auto spread(const auto& use) const {
    return use(
        detail::Sizes{tokens, width},
        List<Arg>{dy, x, weight, rstd, dx, d_weight, mean, d_bias, d_sum},
        detail::Sizes{ldy, ldx, lddx, lds});
  }
};
// clang-format on

using RmsNorm = Typed<detail::rmsnorm, NormOptions, NormCall>;
using LayerNorm = Typed<detail::layernorm, NormOptions, NormCall>;
using RmsNormBackward = Typed<detail::rmsnorm_backward, NormBackwardOptions, NormBackwardCall>;
using LayerNormBackward = Typed<detail::layernorm_backward, NormBackwardOptions, NormBackwardCall>;

// ---- Quantization and activations -------------------------------------------------------------------------

// clang-format off: scripts/generate writes QuantizeOptions, ActivationOptions, ScaledCall
struct QuantizeOptions {
  std::string dtype = "bf16", out_dtype{};
  std::string scale{};  // tensor, token, group
  std::optional<bool> dynamic{};
  std::optional<int> group_size{};  // 32, 64, 128

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::setting("out_dtype", out_dtype) +
           detail::setting("scale", scale) + detail::setting("group_size", group_size) +
           detail::flag("dynamic", dynamic);
  }
};

struct ActivationOptions {
  std::string dtype = "bf16";
  std::string function{};  // silu, gelu, gelu_tanh
  bool gated = false;
  std::string out_dtype{};
  std::string scale{};  // none, tensor, token, group
  std::optional<bool> dynamic{};
  std::optional<int> group_size{};  // 32, 64, 128

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::setting("function", function) +
           detail::flag("gated", gated, false) + detail::setting("out_dtype", out_dtype) +
           detail::setting("scale", scale) + detail::flag("dynamic", dynamic) +
           detail::setting("group_size", group_size);
  }
};

struct ScaledCall {
  std::int64_t tokens = 0, width = 0;
  const void* x = nullptr;
  void* y = nullptr;
  const void* given_scale = nullptr;
  void* scale = nullptr;
  std::int64_t ldx = TB_DENSE, ldy = TB_DENSE;

  static constexpr const char* dims = "tokens width";
  auto spread(const auto& use) const {
    return use(
        detail::Sizes{tokens, width},
        List<Arg>{x, y, given_scale, scale},
        detail::Sizes{ldx, ldy});
  }
};
// clang-format on

// clang-format off: scripts/generate writes DequantizeOptions, DequantizeCall
struct DequantizeOptions {
  std::string dtype = "bf16", in_dtype{};
  std::string scale{};  // tensor, token, group
  std::optional<int> group_size{};  // 32, 64, 128

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::setting("in_dtype", in_dtype) +
           detail::setting("scale", scale) + detail::setting("group_size", group_size);
  }
};

struct DequantizeCall {
  std::int64_t tokens = 0, width = 0;
  const void *x = nullptr, *scale = nullptr;
  void* y = nullptr;
  std::int64_t ldx = TB_DENSE, ldy = TB_DENSE;

  static constexpr const char* dims = "tokens width";
  auto spread(const auto& use) const {
    return use(
        detail::Sizes{tokens, width},
        List<Arg>{x, scale, y},
        detail::Sizes{ldx, ldy});
  }
};
// clang-format on

// clang-format off: scripts/generate writes ActivationBackwardOptions, ActivationBackwardCall
struct ActivationBackwardOptions {
  std::string dtype = "bf16";
  std::string function{};  // silu, gelu, gelu_tanh
  bool gated = false;

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::setting("function", function) +
           detail::flag("gated", gated, false);
  }
};

struct ActivationBackwardCall {
  std::int64_t tokens = 0, width = 0;
  const void *dy = nullptr, *x = nullptr;
  void* dx = nullptr;
  std::int64_t ldy = TB_DENSE, ldx = TB_DENSE, lddx = TB_DENSE;

  static constexpr const char* dims = "tokens width";
  auto spread(const auto& use) const {
    return use(
        detail::Sizes{tokens, width},
        List<Arg>{dy, x, dx},
        detail::Sizes{ldy, ldx, lddx});
  }
};
// clang-format on

using Quantize = Typed<detail::quantize, QuantizeOptions, ScaledCall>;
using Dequantize = Typed<detail::dequantize, DequantizeOptions, DequantizeCall>;
using Activation = Typed<detail::activation, ActivationOptions, ScaledCall>;
using ActivationBackward =
    Typed<detail::activation_backward, ActivationBackwardOptions, ActivationBackwardCall>;

// ---- Elementwise ------------------------------------------------------------------------------------------

// clang-format off: scripts/generate writes ElementwiseOptions, ElementwiseCall
struct ElementwiseOptions {
  std::string dtype = "bf16";
  std::string operation{};  // add, subtract, multiply, divide
  std::string broadcast{};  // none, row, column

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::setting("operation", operation) +
           detail::setting("broadcast", broadcast);
  }
};

struct ElementwiseCall {
  std::int64_t tokens = 0, width = 0;
  const void *a = nullptr, *b = nullptr;
  void* y = nullptr;
  std::int64_t lda = TB_DENSE, ldb = TB_DENSE, ldy = TB_DENSE;

  static constexpr const char* dims = "tokens width";
  auto spread(const auto& use) const {
    return use(
        detail::Sizes{tokens, width},
        List<Arg>{a, b, y},
        detail::Sizes{lda, ldb, ldy});
  }
};
// clang-format on

using Elementwise = Typed<detail::elementwise, ElementwiseOptions, ElementwiseCall>;

// ---- Rope -------------------------------------------------------------------------------------------------

// clang-format off: scripts/generate writes RopeOptions, RopeCall
struct RopeOptions {
  std::string dtype = "bf16", table_dtype{};
  bool interleaved = false, positions = true, cache = false, backward = false, norm = false;
  std::string cache_dtype{};

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::setting("table_dtype", table_dtype) +
           detail::flag("interleaved", interleaved, false) + detail::flag("positions", positions, true) +
           detail::flag("cache", cache, false) + detail::flag("backward", backward, false) +
           detail::flag("norm", norm, false) + detail::setting("cache_dtype", cache_dtype);
  }
};

struct RopeCall {
  std::int64_t tokens = 0, heads = 0, kv_heads = 0, head_dim = 0, rotary_dim = 0, table_rows = 0,
               pages = 1024, page_size = 16;
  void *q = nullptr, *k = nullptr;
  const void* cos_sin = nullptr;
  const std::int64_t* positions = nullptr;
  const void* v = nullptr;
  void *k_cache = nullptr, *v_cache = nullptr;
  const std::int64_t* slots = nullptr;
  HeadStrides q_strides{}, k_strides{}, v_strides{};
  CacheStrides k_cache_strides{}, v_cache_strides{};
  const void *q_weight = nullptr, *k_weight = nullptr;
  float eps = 1e-05F;
  const float *k_scale = nullptr, *v_scale = nullptr;

  static constexpr const char* dims = "tokens heads kv_heads head_dim rotary_dim table_rows pages page_size";
  auto spread(const auto& use) const {
    return use(
        detail::Sizes{tokens, heads, kv_heads, head_dim, rotary_dim, table_rows, pages, page_size},
        detail::up_to_last(List<Arg>{q, k, cos_sin, positions, v, k_cache, v_cache, slots, q_weight, k_weight,
            eps, k_scale, v_scale}, {q_weight != nullptr, k_weight != nullptr, eps != 1e-05F,
            k_scale != nullptr, v_scale != nullptr}),
        detail::Sizes{q_strides.token, q_strides.head, k_strides.token, k_strides.head, v_strides.token,
            v_strides.head, k_cache_strides.page, k_cache_strides.slot, k_cache_strides.head,
            v_cache_strides.page, v_cache_strides.slot, v_cache_strides.head});
  }
};
// clang-format on

using Rope = Typed<detail::rope, RopeOptions, RopeCall>;

}  // namespace tunebook
