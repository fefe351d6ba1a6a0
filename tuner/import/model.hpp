// What one tensor-parallel rank of a transformer holds, as read from its Hugging Face config.json. Layers may
// differ, so a model has a list of each kind of block, and each block counts the layers that have it.
#pragma once

#include "tuner/import/gemm_row.hpp"
#include "tuner/import/moe_row.hpp"
#include "tuner/import/readers.hpp"

namespace tb {

// A linear layer as the checkpoint holds it. `row` has this rank's n and k, the types, the scales and the
// bias.
struct Projection {
  // q, k and v, or qkv; q_a, q_b, kv_a and kv_b; attention_gate; o; gate and up, or gate_up; down; router;
  // lm_head. Those of a shared expert start with "shared_".
  std::string name;
  GemmRow row;
  bool has_own_input = true;  // and not that of the projection before it

  bool operator==(const Projection&) const = default;
};

// As inference servers run them: q, k and v are one, as are gate and up, if they are quantized alike.
std::vector<Projection> fused(const std::vector<Projection>& projections);

// Our name for an activation as Hugging Face names it, or else that name.
std::string our_function(const std::string& function);

struct Model {
  struct Attention {
    struct Latent {
      std::int64_t q_rank = 0;  // 0 if the queries are not compressed
      std::int64_t kv_rank = 0, rotary_dim = 0;
      bool operator==(const Latent&) const = default;
    };
    struct Rope {
      bool used = false;
      std::int64_t kv_heads = 0, head_dim = 0, rotary_dim = 0;
      bool interleaved = false;
      bool operator==(const Rope&) const = default;
    };
    enum class Norm { none, each_head, all_heads };

    std::int64_t layers = 0;
    std::int64_t heads = 0, kv_heads = 0, head_dim = 0, value_dim = 0;  // as prefill sees them
    std::optional<Latent> latent{};
    bool causal = true;
    bool has_sinks = false, is_capped = false;
    std::int64_t window = 0;  // 0 for none
    Norm qk_norm = Norm::none;
    Rope rope{};
    std::vector<Projection> projections{};
    bool operator==(const Attention&) const = default;
  };
  struct Mlp {
    std::int64_t layers = 0, width = 0;
    std::string function{};  // the activation, as Hugging Face names it
    bool gated = false;
    std::vector<Projection> projections{};
    bool operator==(const Mlp&) const = default;
  };
  struct Experts {
    std::int64_t layers = 0, count = 0, top_k = 0, width = 0;  // the last two are 0 if the config lacks them
    std::vector<Projection> projections{};  // the router, and those around experts of a narrower input
    MoeRow moe{};                           // its settings lack only `tokens`
    std::optional<Mlp> shared{};            // its `layers` is 0
    bool moe_takes_shared = false;          // as `shared_experts` among its settings
    bool operator==(const Experts&) const = default;
  };

  std::string dtype;  // in our spelling, where we have one
  std::int64_t ranks = 1, hidden = 0, layers = 0, positions = 0;
  std::int64_t blocks =
      0;  // of any kind, in all layers: each follows a norm, and ends in a sum over the ranks
  bool has_layernorm = false;
  bool has_static_scales = false;  // of quantized activations
  std::vector<Attention> attentions{};
  std::vector<Mlp> mlps{};
  std::vector<Experts> experts{};
  std::optional<Projection> head{};
};

// Notes all that it assumes or leaves out. A model of which nothing can be derived has no layers.
Model read_model(const Json& json, const ShapeFile& file);

}  // namespace tb
