// What a Hugging Face `quantization_config` makes of a model's linear layers.
#pragma once

#include <optional>
#include <string_view>

#include "spaces/definition/json.hpp"
#include "tuner/import/gemm_row.hpp"

namespace tb {

// The types and scales of the layers in a module ("self_attn", "mlp", "shared_expert" or "experts") of a
// model whose activations are of type `dtype`.
GemmRow quantized_layer(const std::optional<JsonPlace>& config, std::string_view module,
                        const std::string& dtype);

// Whether the checkpoint holds the scales of the activations.
bool has_static_scales(const std::optional<JsonPlace>& config);

}  // namespace tb
