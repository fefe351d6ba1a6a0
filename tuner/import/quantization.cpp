#include "tuner/import/quantization.hpp"

#include <algorithm>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

std::string word_at(const std::optional<JsonPlace>& parent, std::string_view key,
                    std::string_view fallback = "") {
  const auto found = parent ? parent->find(key) : std::nullopt;
  const std::string word = lower_case(trim(found ? found->spelling() : std::string(fallback)));
  const auto number = parse_number(word);
  return number ? number->to_string() : word;
}

// Only a pattern that covers the module in every layer counts; a few layers left out change no shape.
bool is_left_out(const JsonPlace& config, std::string_view module) {
  for (const char* key :
       {"modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules", "exclude"}) {
    for (const JsonPlace& pattern : config.items(key)) {
      const auto parts = split(pattern.text(), ".*:\\$^");
      const bool one_layer =
          std::ranges::any_of(parts, [](std::string_view part) { return parse_number(part).has_value(); });
      const bool vision = pattern.text().find("vis") != std::string::npos;
      if (parts.empty() || one_layer || vision) continue;
      if (parts.back() == module || parts.back() == std::string(module) + "s") return true;
    }
  }
  return false;
}

void use_eight_bits(GemmRow& row, std::string_view type, std::string_view scale) {
  row.out_type = std::exchange(row.a_type, type);
  row.options.emplace_back("scale", Value::word(scale));
}

void use_blocks(GemmRow& row, const JsonPlace& sides) {
  use_eight_bits(row, "fp8", "block");
  if (!std::ranges::all_of(
          sides.items(), [](const JsonPlace& side) { return parse_number(side.spelling()) == Value{128}; })) {
    row.unsupported = "gemm's block scales cover 128 x 128 weights";
  }
}

void use_integer_weights(GemmRow& row, const std::string& bits, const std::string& group_size,
                         bool zero_points) {
  row.b_type = "i" + bits;
  row.options = {{"group_size", parse_value(group_size)}, {"zero_points", zero_points ? 1 : 0}};
}

void read_compressed_tensors(GemmRow& row, const JsonPlace& config) {
  const auto groups = config.members("config_groups");
  if (groups.empty()) return;  // only the cache, or sparsity
  const JsonPlace weights = groups[0].at("weights");
  const auto inputs = groups[0].find("input_activations");
  const std::string bits = word_at(weights, "num_bits");
  const bool is_float = word_at(weights, "type") == "float";
  const std::string strategy = word_at(weights, "strategy");
  if (groups.size() > 1) {
    row.unsupported = "the model mixes several schemes of quantization";
  } else if (bits == "8" && word_at(inputs, "num_bits") == "8") {
    if (strategy == "block") return use_blocks(row, weights.at("block_structure"));
    const bool whole = strategy == "tensor" && word_at(inputs, "strategy") == "tensor";
    use_eight_bits(row, is_float ? "fp8" : "i8", whole ? "tensor" : "token_channel");
  } else if (!inputs && !is_float) {
    use_integer_weights(row, bits, word_at(weights, "group_size", "-1"),
                        word_at(weights, "symmetric") == "false");
  } else {
    row.b_type = (is_float ? "fp" : "i") + bits;
    row.unsupported = fmt::format("gemm has no {} weights with these activations", quote(row.b_type));
  }
}

}  // namespace

GemmRow quantized_layer(const std::optional<JsonPlace>& config, std::string_view module,
                        const std::string& dtype) {
  GemmRow row{.a_type = dtype};
  if (!config || is_left_out(*config, module)) return row;
  std::string method = word_at(config, "quant_method", word_at(config, "quant_algo", "unnamed"));
  if (method == "modelopt") method = word_at(config, "quant_algo", method);
  if (const auto sides = config->find("weight_block_size"); sides && method == "fp8") {
    use_blocks(row, *sides);
  } else if (method == "fp8" || method == "fbgemm_fp8") {
    use_eight_bits(row, "fp8", method == "fp8" ? "tensor" : "token_channel");
  } else if (method == "awq" || method == "gptq") {
    const bool zero_points =
        method == "awq" ? word_at(config, "zero_point") != "false" : word_at(config, "sym") == "false";
    use_integer_weights(row, word_at(config, "bits", "4"), word_at(config, "group_size", "128"), zero_points);
  } else if (method == "compressed-tensors") {
    read_compressed_tensors(row, *config);
  } else {
    row.b_type = method;
    row.unsupported = fmt::format("gemm has no {} weights", quote(method));
  }
  return row;
}

bool has_static_scales(const std::optional<JsonPlace>& config) {
  if (!config) return false;
  const auto groups = config->members("config_groups");
  if (!groups.empty()) return word_at(groups[0].find("input_activations"), "dynamic") == "false";
  return word_at(config, "activation_scheme") == "static" || word_at(config, "quant_algo") == "fp8";
}

}  // namespace tb
