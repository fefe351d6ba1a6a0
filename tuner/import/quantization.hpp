// What a checkpoint's description of its quantization makes of each of its linear layers.
#pragma once

#include <memory>

#include "tuner/import/gemm_row.hpp"
#include "tuner/import/readers.hpp"

namespace tb {

class Quantization {
 public:
  // `config` is the model's "quantization_config". Without one, the files beside the model's config are read.
  Quantization(const Json* config, const ShapeFile& file);
  ~Quantization();

  // The types and scales of a module, in a model whose activations are of type `dtype`. `names` are those
  // that checkpoints give it, such as "model.layers.3.mlp.down_proj".
  [[nodiscard]] GemmRow layer(const std::vector<std::string>& names, const std::string& dtype) const;
  // The head is quantized only where the description names it.
  [[nodiscard]] GemmRow head(const std::string& dtype) const;
  // Whether the checkpoint holds the scales of the activations.
  [[nodiscard]] bool has_static_scales() const;

 private:
  struct Description;
  std::unique_ptr<const Description> description_;  // null if nothing is quantized
};

}  // namespace tb
