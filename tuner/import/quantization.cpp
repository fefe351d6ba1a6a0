#include "tuner/import/quantization.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/files.hpp"
#include "tuner/import/module_patterns.hpp"

namespace tb {
namespace {

std::string word_at(const std::optional<JsonPlace>& parent, std::string_view key,
                    std::string_view fallback = "") {
  const auto found = parent ? parent->find(key) : std::nullopt;
  const std::string word = lower_case(trim(found ? found->spelling() : std::string(fallback)));
  const auto number = parse_number(word);
  return number ? number->to_string() : word;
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
  row.options = {{"group_size", parse_value(group_size == "-1" ? "0" : group_size)},
                 {"zero_points", zero_points ? 1 : 0}};
}

// One of compressed-tensors' "config_groups".
void use_group(GemmRow& row, const JsonPlace& group) {
  const auto weights = group.find("weights"), inputs = group.find("input_activations");
  if (!weights) return;
  const std::string bits = word_at(weights, "num_bits");
  const bool is_float = word_at(weights, "type") == "float";
  const std::string strategy = word_at(weights, "strategy");
  if (bits == "8" && word_at(inputs, "num_bits") == "8") {
    if (strategy == "block") return use_blocks(row, weights->at("block_structure"));
    const bool whole = strategy == "tensor" && word_at(inputs, "strategy") == "tensor";
    use_eight_bits(row, is_float ? "fp8" : "i8", whole ? "tensor" : "token_channel");
  } else if (!inputs && !is_float) {
    use_integer_weights(row, bits, word_at(weights, "group_size", "-1"),
                        word_at(weights, "symmetric") == "false");
  } else if (!inputs && bits == "8") {
    strategy == "block" ? use_blocks(row, weights->at("block_structure"))
                        : use_eight_bits(row, "fp8", strategy);
    row.b_type = std::exchange(row.a_type, std::exchange(row.out_type, ""));  // only the weights
  } else if (!inputs && bits == "4" && word_at(weights, "group_size") == "32") {
    row.b_type = "mxfp4";
  } else {
    row.b_type = (is_float ? "fp" : "i") + bits;
    row.unsupported = fmt::format("gemm has no {} weights with these activations", quote(row.b_type));
  }
}

// `own` holds what differs for this module.
void use_method(GemmRow& row, const std::string& method, const JsonPlace& config,
                const std::optional<JsonPlace>& own) {
  const auto setting = [&](std::string_view key, std::string_view older_key, std::string_view usual) {
    return word_at(own, key, word_at(config, key, word_at(config, older_key, usual)));
  };
  if (const auto sides = config.find("weight_block_size"); sides && method == "fp8") {
    use_blocks(row, *sides);
  } else if (method == "fp8" || method == "fbgemm_fp8" || method == "fp8_per_channel_per_token") {
    use_eight_bits(row, "fp8", method == "fp8" ? "tensor" : "token_channel");
  } else if (method == "awq" || method == "gptq") {
    const bool zero_points = method == "awq" ? setting("zero_point", "", "true") != "false"
                                             : setting("sym", "", "true") == "false";
    use_integer_weights(row, setting("bits", "w_bit", "4"), setting("group_size", "q_group_size", "128"),
                        zero_points);
  } else {
    row.b_type = method;
    if (method != "mxfp4") row.unsupported = fmt::format("gemm has no {} weights", quote(method));
  }
}

// The files in which ModelOpt, AutoGPTQ and AutoAWQ describe a checkpoint, with the method that each implies.
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> side_files{
    {{"hf_quant_config.json", "modelopt"}, {"quantize_config.json", "gptq"}, {"quant_config.json", "awq"}}};

}  // namespace

struct Quantization::Description {
  Description(Json description, const std::string& origin, std::string_view usual_method,
              const ShapeFile& file)
      : json(std::move(description)),
        config(json, origin),
        method(word_at(config, "quant_method", usual_method)) {
    if (method == "modelopt") method = word_at(config, "quant_algo", "unnamed");
    const auto add = [&](ModulePatterns& patterns, const std::string& pattern, const Json& value) {
      if (!patterns.add(pattern, value))
        file.shapes.note(fmt::format("{}: the pattern {} cannot be read, so it is taken to name no module",
                                     origin, quote(pattern)));
    };
    for (const char* key : {"modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules",
                            "exclude", "llm_int8_skip_modules"}) {
      for (const JsonPlace& pattern : config.items(key)) add(left_out, pattern.text(), json);
    }
    for (const JsonPlace& rule :
         config.members("dynamic")) {  // GPTQ's: "-:" leaves out, and "+:" changes settings
      const std::string_view key = rule.key();
      const bool has_sign = key.starts_with("-:") || key.starts_with("+:");
      add(key.starts_with("-:") ? left_out : named, "re:" + std::string(key.substr(has_sign ? 2 : 0)),
          rule.json());
    }
    for (const JsonPlace& module : config.members("quantized_layers"))
      add(named, std::string(module.key()), module.json());
    if (method != "compressed-tensors") return;
    for (const JsonPlace& group : config.members("config_groups")) {
      if (!group.find("targets")) other_layers = &group.json();
      for (const JsonPlace& target : group.items("targets")) {
        if (target.text() == "Linear") other_layers = &group.json();
        add(named, target.text(), group.json());
      }
    }
  }

  Json json;
  JsonPlace config;
  std::string method;
  ModulePatterns left_out, named;
  const Json* other_layers = nullptr;  // compressed-tensors' group for those that are not named
};

Quantization::Quantization(const Json* config, const ShapeFile& file) {
  if (config != nullptr) {
    description_ =
        std::make_unique<Description>(*config, file.name + ": quantization_config", "modelopt", file);
    return;
  }
  constexpr std::string_view usual_name = "config.json";
  if (!file.name.ends_with(usual_name)) return;
  for (const auto& [name, method] : side_files) {
    const std::string path = file.name.substr(0, file.name.size() - usual_name.size()).append(name);
    if (!std::filesystem::exists(path)) continue;
    Json json = parse_json(without_byte_order_mark(read_file(path), path), path, JsonDialect::python);
    if (json.contains("quantization")) json = Json(json["quantization"]);
    if (method == "modelopt" && !JsonPlace(json, path).find("quant_algo"))
      continue;  // only the cache is quantized
    description_ = std::make_unique<Description>(std::move(json), path, method, file);
    file.shapes.note(fmt::format("{}: its quantization is read from {}", file.name, path));
    return;
  }
}

Quantization::~Quantization() = default;

GemmRow Quantization::layer(const std::vector<std::string>& names, const std::string& dtype) const {
  GemmRow row{.a_type = dtype};
  if (!description_) return row;
  const Description& all = *description_;
  // Where ModelOpt has quantized a checkpoint again, what it left out keeps the first method.
  const bool lists_modules = all.config.find("quantized_layers").has_value();
  const bool twice = lists_modules && all.method != "mixed_precision";
  if (!twice && all.left_out.find(names) != nullptr) return row;
  const Json* named = all.named.find(names);
  if (named == nullptr) named = all.other_layers;
  const auto own = named != nullptr ? std::optional(JsonPlace(*named, all.config.place())) : std::nullopt;
  if (all.method == "compressed-tensors") {
    if (own) use_group(row, *own);
  } else if (own || !lists_modules || twice) {
    use_method(row, word_at(own, "quant_algo", all.method), all.config, own);
  }
  return row;
}

GemmRow Quantization::head(const std::string& dtype) const {
  const std::vector<std::string> names{"lm_head", "language_model.lm_head"};
  const bool is_named = description_ && (description_->named.find(names) != nullptr ||
                                         word_at(description_->config, "lm_head") == "true");
  return is_named ? layer(names, dtype) : GemmRow{.a_type = dtype};
}

bool Quantization::has_static_scales() const {
  if (!description_) return false;
  const JsonPlace& config = description_->config;
  const auto groups = config.members("config_groups");
  if (!groups.empty()) return word_at(groups[0].find("input_activations"), "dynamic") == "false";
  const std::string algorithm = word_at(config, "quant_algo");
  return word_at(config, "activation_scheme") == "static" || algorithm == "fp8" ||
         algorithm == "mixed_precision";
}

}  // namespace tb
