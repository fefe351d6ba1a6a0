// What one tensor-parallel rank of a transformer holds, as read from its Hugging Face config.json.
#pragma once

#include "tuner/import/gemm_row.hpp"
#include "tuner/import/moe_row.hpp"
#include "tuner/import/readers.hpp"

namespace tb {

// A `GemmRow` here has types, scales and bias, and no sizes.
struct Model {
  struct Attention {
    struct Latent {
      std::int64_t q_rank = 0;  // 0 if the queries are not compressed
      std::int64_t kv_rank = 0, rotary_dim = 0;
    };
    std::int64_t layers = 0;
    std::int64_t heads = 0, kv_heads = 0, head_dim = 0, value_dim = 0;  // as prefill sees them
    std::optional<Latent> latent{};
    bool causal = true;
    std::int64_t window = 0, windowed_layers = 0;
    bool norms_heads = false;   // of the queries and the keys
    bool gates_output = false;  // by a projection as wide as the queries
    GemmRow in{}, out{};
  };
  struct Rope {
    std::int64_t layers = 0;
    std::int64_t kv_heads = 0, head_dim = 0, rotary_dim = 0;
    bool interleaved = false;
  };
  struct Mlp {
    std::string prefix;
    std::int64_t width = 0, layers = 0;
    GemmRow projections{};
  };
  struct Experts {
    std::int64_t layers = 0;  // 0 in a dense model, whose MLP then stands for one expert
    std::int64_t count = 1, top_k = 1, width = 0;
    GemmRow router{};
    MoeRow moe{};  // with the settings besides those sizes
  };

  std::string dtype;  // in our spelling, where we have one
  std::int64_t ranks = 1, hidden = 0, layers = 0, vocabulary = 0, positions = 0;
  bool has_layernorm = false;
  bool has_static_scales = false;  // of quantized activations
  std::string function{};          // the MLP's activation, as Hugging Face names it
  bool gated = false;
  Attention attention{};
  Rope rope{};
  std::vector<Mlp> mlps{};
  Experts experts{};
};

// Notes what the model computes that no operator does.
Model read_model(const Json& json, const ShapeFile& file);

}  // namespace tb
