#include "tuner/import/model_shapes.hpp"

#include <algorithm>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/import/engine_shapes.hpp"

namespace tb {

ModelShapes::ModelShapes(Model model, const ShapeFile& file) : model_(std::move(model)), file_(file) {
  if (tokens_.empty()) tokens_ = {1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192};
}

void ModelShapes::add_all() const {
  if (model_.layers == 0) {
    ShapeEntry entry = labelled("model", 1);
    entry.unsupported = "no layer can be derived from this config";
    return file_.shapes.add(std::move(entry));
  }
  const Definition* own = file_.query.definition.get();
  const bool is_product = own != nullptr && is_known("m") && is_known("n") && is_known("k");
  const std::size_t before = file_.shapes.rows();
  if (asked_.empty() || asked_ == "gemm" || is_product) add_gemms();
  for (const Model::Attention& attention : model_.attentions) add_prefill(attention);
  for (const Model::Attention& attention : model_.attentions) add_decode(attention);
  add_routing();
  add_moe();
  add_norms();
  for (const Model::Attention& attention : model_.attentions) add_rope(attention);
  add_activations();
  add_quantization();
  add({"elementwise", false, model_.blocks, {{"width", model_.hidden}}});
  add_collectives();
  if (own != nullptr && file_.shapes.rows() == before) add_by_dim_names(*own);
}

bool ModelShapes::is_known(std::string_view setting) const {
  const Definition* own = file_.query.definition.get();
  return own == nullptr || find_named(own->dims, setting) || find_named(own->options, setting);
}

void ModelShapes::add(Shapes shapes) const {
  if (shapes.calls == 0 || (asked_.empty() ? !shapes.used : asked_ != shapes.op)) return;
  if (model_.dtype != "bf16" && model_.dtype != "f16")
    shapes.lacking = no_such_operator(shapes.op + " in " + model_.dtype);
  for (const std::int64_t tokens : tokens_) {
    if (tokens > shapes.most_tokens) continue;
    ShapeEntry entry = labelled(shapes.op, shapes.calls);
    entry.op = shapes.op;
    entry.unsupported = shapes.lacking;
    entry.settings = {{shapes.for_each_token.first, tokens * shapes.for_each_token.second}};
    entry.settings.insert(entry.settings.end(), shapes.settings.begin(), shapes.settings.end());
    entry.settings.emplace_back("dtype", Value::word(model_.dtype));
    const auto fits = [&](const auto& setting) { return is_known(setting.first); };
    if (shapes.lacking.empty() && !std::ranges::all_of(entry.settings, fits))
      return;  // a user's, of this name
    file_.shapes.add(std::move(entry));
  }
}

std::optional<std::int64_t> ModelShapes::width_named(std::string_view dim, std::int64_t tokens,
                                                     bool only_dim) const {
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, lower_case(dim)) > 0;
  };
  if (is({"m", "tokens", "rows"})) return tokens;
  if (is({"n", "hidden", "hidden_size", "columns", "cols", "width"}))
    return only_dim ? tokens * model_.hidden : model_.hidden;
  const std::vector<Model::Mlp> all = mlps();
  if (is({"intermediate", "intermediate_size"}) && !all.empty()) return all[0].width;
  if (!model_.attentions.empty()) {
    if (is({"heads"})) return model_.attentions[0].heads;
    if (is({"kv_heads"})) return model_.attentions[0].kv_heads;
    if (is({"head_dim"})) return model_.attentions[0].head_dim;
  }
  const Model::Experts experts =
      model_.experts.empty() ? Model::Experts{.count = 1, .top_k = 1} : model_.experts[0];
  if (is({"intermediate", "intermediate_size"}) && experts.width > 0) return experts.width;
  if (is({"experts"})) return experts.count;
  if (is({"top_k", "topk"}) && experts.top_k > 0) return experts.top_k;
  if (is({"vocab", "vocab_size"}) && model_.head) return model_.head->row.n;
  return std::nullopt;
}

void ModelShapes::add_by_dim_names(const Definition& own) const {
  const bool only_dim = std::ranges::count_if(own.dims, [](const Dim& dim) { return !dim.fallback; }) == 1;
  for (const std::int64_t tokens : tokens_) {
    ShapeEntry entry = labelled(own.name, model_.layers);
    entry.op = own.name;
    for (const Dim& dim : own.dims) {
      const auto width = width_named(dim.name, tokens, only_dim);
      if (width) entry.settings.emplace_back(dim.name, *width);
      if (width || dim.fallback) continue;
      reject(
          "{}: has no width for {}'s dim {}; it knows tokens, hidden, intermediate, heads, kv_heads, "
          "head_dim, experts, top_k and vocab",
          file_.name, own.name, quote(dim.name));
    }
    if (find_named(own.options, "dtype")) entry.settings.emplace_back("dtype", Value::word(model_.dtype));
    file_.shapes.add(std::move(entry));
  }
}

ShapeEntry ModelShapes::labelled(const std::string& name, std::int64_t calls) const {
  return {.name = name, .calls = static_cast<double>(calls), .place = file_.name + ": " + name};
}

void read_model_config(const Json& json, const ShapeFile& file) {
  Model model = read_model(json, file);
  if (!file.query.engine.empty() && model.layers > 0) return add_engine_shapes(model, file);
  ModelShapes{std::move(model), file}.add_all();
}

}  // namespace tb
