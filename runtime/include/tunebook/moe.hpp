// The typed calls of `moe` and `moe_route`. docs/moe.md has their meaning and layouts. `moe` always needs a
// workspace.
//
//     tunebook::Moe moe{book};
//     const tunebook::MoeCall call{.tokens = m, .hidden = 4096, .inner = 1792, .experts = 8, .top_k = 2,
//                                  .x = x, .logits = logits, .gate_up = gate_up, .down = down, .y = y};
//     moe(call, {.stream = stream, .workspace = scratch, .workspace_bytes = moe.workspace_size(call)});
#pragma once

#include "tunebook/tunebook.hpp"

namespace tunebook {
namespace detail {

inline constexpr char moe[] = "moe", moe_route[] = "moe_route";

}  // namespace detail

// clang-format off: scripts/generate writes MoeOptions, MoeCall
struct MoeOptions {
  std::string dtype = "bf16", w_dtype{};
  std::string scale{};  // none, tensor, channel, block, group
  std::optional<int> group_size{};  // 32, 64, 128, 0
  bool zero_points = false;
  std::string function{};  // silu, gelu, gelu_tanh, relu2, clamped_swiglu
  std::string routing{};  // softmax, sigmoid, given
  bool renormalize = true;
  std::string logits_dtype{};
  bool mapped = false, biases = false, weights_on_input = false;
  std::string a_dtype{};

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::setting("w_dtype", w_dtype) +
           detail::setting("scale", scale) + detail::setting("group_size", group_size) +
           detail::flag("zero_points", zero_points, false) + detail::setting("function", function) +
           detail::setting("routing", routing) + detail::flag("renormalize", renormalize, true) +
           detail::setting("logits_dtype", logits_dtype) + detail::flag("mapped", mapped, false) +
           detail::flag("biases", biases, false) + detail::flag("weights_on_input", weights_on_input, false) +
           detail::setting("a_dtype", a_dtype);
  }
};

struct MoeCall {
  std::int64_t tokens = 0, hidden = 0, inner = 0, experts = 0, top_k = 0, shared_experts = 0, groups = 1,
               top_groups = 1;
  const void *x = nullptr, *logits = nullptr, *gate_up = nullptr, *down = nullptr;
  void* y = nullptr;
  float routed_scale = 1.0F;
  const float* bias = nullptr;
  const void *gate_up_scale = nullptr, *down_scale = nullptr;
  const std::int8_t *gate_up_zero = nullptr, *down_zero = nullptr;
  std::int64_t ldx = TB_DENSE, ld_logits = TB_DENSE, ldy = TB_DENSE, all_experts = 0;
  const std::int32_t* ids = nullptr;
  const float* routing_weights = nullptr;
  const std::int32_t* expert_map = nullptr;
  const void *gate_up_bias = nullptr, *down_bias = nullptr;
  float swiglu_limit = 7.0F, swiglu_alpha = 1.702F;

  static constexpr const char* dims =
      "tokens hidden inner experts top_k shared_experts groups top_groups all_experts?";
  auto spread(const auto& use) const {
    return use(
        detail::up_to_last(detail::Sizes{tokens, hidden, inner, experts, top_k, shared_experts, groups,
            top_groups, all_experts}, {all_experts != 0}),
        detail::up_to_last(List<Arg>{x, logits, gate_up, down, y, routed_scale, bias, gate_up_scale,
            down_scale, gate_up_zero, down_zero, ids, routing_weights, expert_map, gate_up_bias, down_bias,
            swiglu_limit, swiglu_alpha}, {ids != nullptr, routing_weights != nullptr, expert_map != nullptr,
            gate_up_bias != nullptr, down_bias != nullptr, swiglu_limit != 7.0F, swiglu_alpha != 1.702F}),
        detail::Sizes{ldx, ld_logits, ldy});
  }
};
// clang-format on

// clang-format off: scripts/generate writes MoeRouteOptions, MoeRouteCall
struct MoeRouteOptions {
  std::string routing{};  // softmax, sigmoid
  bool renormalize = true;
  std::string logits_dtype{};

  [[nodiscard]] std::string spell() const {
    return detail::setting("routing", routing) + detail::flag("renormalize", renormalize, true) +
           detail::setting("logits_dtype", logits_dtype);
  }
};

struct MoeRouteCall {
  std::int64_t tokens = 0, experts = 0, top_k = 0, groups = 1, top_groups = 1;
  const void* logits = nullptr;
  std::int32_t* ids = nullptr;
  float* routing_weights = nullptr;
  float routed_scale = 1.0F;
  const float* bias = nullptr;
  std::int64_t ld_logits = TB_DENSE;

  static constexpr const char* dims = "tokens experts top_k groups top_groups";
  auto spread(const auto& use) const {
    return use(
        detail::Sizes{tokens, experts, top_k, groups, top_groups},
        List<Arg>{logits, ids, routing_weights, routed_scale, bias},
        detail::Sizes{ld_logits});
  }
};
// clang-format on

using Moe = Typed<detail::moe, MoeOptions, MoeCall>;
using MoeRoute = Typed<detail::moe_route, MoeRouteOptions, MoeRouteCall>;

}  // namespace tunebook
