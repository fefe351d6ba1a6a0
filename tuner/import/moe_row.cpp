#include "tuner/import/moe_row.hpp"

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/import/operator_source.hpp"

namespace tb {

ShapeEntry moe_entry(const MoeRow& row, ShapeEntry entry) {
  // Only the weights are quantized: where a dense layer has 8-bit inputs, moe keeps those of its output type.
  const GemmRow& types = row.types;
  const Value dtype = type_word(types.out_type.empty() ? types.a_type : types.out_type);
  const Value weights = type_word(types.b_type.empty() ? types.a_type : types.b_type);
  entry.op = "moe";
  entry.settings = row.settings;
  entry.settings.emplace_back("dtype", dtype);
  if (weights != dtype) entry.settings.emplace_back("w_dtype", weights);
  for (const auto& [name, value] : types.options)
    entry.settings.emplace_back(name, value == Value::word("token_channel") ? Value::word("channel") : value);
  if (row.function != "silu") entry.settings.emplace_back("function", Value::word(row.function));

  entry.unsupported = row.unsupported.empty() ? types.unsupported : row.unsupported;
  if (entry.unsupported.starts_with("gemm")) entry.unsupported.replace(0, 4, "moe");
  if (!entry.unsupported.empty()) return entry;
  static const DefinitionPtr moe = load_operator("moe").definition;
  entry.unsupported = objection_to(*moe, entry.settings);
  return entry;
}

void read_aiter_moe(MoeRow& row, std::string_view place,
                    const std::function<std::string(std::string_view)>& cell) {
  const auto enumerator = [&](std::string_view column) {  // "ActivationType.Silu"
    const std::string text = lower_case(cell(column));
    return text.substr(text.find('.') + 1);
  };
  const auto flag = [&](std::string_view column, bool fallback) {
    return cell(column).empty() ? fallback : read_flag(cell(column), column, place);
  };
  if (!cell("dtype").empty()) row.types.a_type = cell("dtype");
  row.types.b_type = cell("q_dtype_w");
  if (const std::string function = enumerator("act_type"); !function.empty()) row.function = function;
  const std::string scale = enumerator("q_type");
  if (scale == "per_tensor" || scale == "per_token" || scale == "per_1x128" || scale == "per_128x128") {
    const char* word = scale == "per_tensor" ? "tensor" : scale == "per_token" ? "channel" : "block";
    row.types.options.emplace_back("scale", Value::word(word));
  } else if (!scale.empty() && scale != "no") {
    row.unsupported = fmt::format("moe has no scales {}", quote(scale));
  }
  if (!flag("use_g1u1", true)) row.unsupported = "moe's experts are gated, but for relu2";
  if (flag("doweight_stage1", false)) row.settings.emplace_back("weights_on_input", 1);
}

}  // namespace tb
