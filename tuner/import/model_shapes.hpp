// The shapes that one rank of a model runs. Layers are fused and split as inference servers do it.
#pragma once

#include <limits>

#include "tuner/import/model.hpp"

namespace tb {

// Adds a model's shapes at each token count: those of the operator that --op names, whether the model uses it
// or not; else those that inference runs.
class ModelShapes {
 public:
  ModelShapes(Model model, const ShapeFile& file);
  void add_all() const;

 private:
  static constexpr std::int64_t largest_batch = 128;  // more tokens than this are a prefill

  // model_gemms.cpp
  struct Product : Projection {
    std::int64_t calls = 0;
    bool only_in_decode = false;
  };
  [[nodiscard]] std::vector<Model::Mlp> mlps() const;  // with the shared experts that moe does not take
  [[nodiscard]] std::vector<Product> products() const;
  void add_gemms() const;
  void add_routing() const;
  void add_moe() const;

  // model_attention.cpp
  void add_prefill(const Model::Attention& attention) const;
  void add_decode(const Model::Attention& attention) const;

  // model_rows.cpp
  void add_norms() const;
  void add_rope(const Model::Attention& attention) const;
  void add_activations() const;
  void add_quantization() const;
  void add_collectives() const;

  // model_shapes.cpp
  struct Shapes {
    std::string op;
    bool used = true;
    std::int64_t calls = 0;
    Settings settings;
    std::pair<std::string, std::int64_t> for_each_token{"tokens", 1};
    std::string lacking{};  // why the operator cannot run them
    std::int64_t most_tokens = std::numeric_limits<std::int64_t>::max();
  };
  [[nodiscard]] bool is_known(std::string_view setting) const;  // to --op's definition, if there is one
  void add(Shapes shapes) const;
  void add_by_dim_names(const Definition& own) const;
  [[nodiscard]] std::optional<std::int64_t> width_named(std::string_view dim, std::int64_t tokens,
                                                        bool only_dim) const;
  [[nodiscard]] ShapeEntry labelled(const std::string& name, std::int64_t calls) const;

  Model model_;
  const ShapeFile& file_;
  const std::string& asked_ = file_.query.op;  // empty for the whole model
  std::vector<std::int64_t> tokens_ = file_.query.tokens;
};

}  // namespace tb
