// A model's matrix products, and its experts.
#include <algorithm>

#include "spaces/support/text.hpp"
#include "tuner/import/model_shapes.hpp"
#include "tuner/import/operator_source.hpp"

namespace tb {

std::vector<Model::Mlp> ModelShapes::mlps() const {
  std::vector<Model::Mlp> all = model_.mlps;
  for (const Model::Experts& experts : model_.experts) {
    if (experts.shared && !(experts.moe_takes_shared && asked_.empty()))
      all.emplace_back(*experts.shared).layers = experts.layers;
  }
  return all;
}

std::vector<ModelShapes::Product> ModelShapes::products() const {
  std::vector<Product> all;
  const auto add_block = [&](const auto& block) {
    for (Projection& each : fused(block.projections)) all.push_back({std::move(each), block.layers});
  };
  for (const Model::Attention& attention : model_.attentions) {
    add_block(attention);
    if (!attention.latent || !asked_.empty()) continue;
    // mla_decode works on latent rows, so kv_b's halves go before it and after it.
    const auto absorb = [&](const char* name, std::int64_t n, std::int64_t k) {
      all.push_back({{name, {.n = n, .k = k, .batch = attention.heads, .a_type = model_.dtype}},
                     attention.layers,
                     true});
    };
    absorb("q_absorb", attention.latent->kv_rank, attention.head_dim - attention.latent->rotary_dim);
    absorb("v_absorb", attention.value_dim, attention.latent->kv_rank);
  }
  for (const Model::Mlp& mlp : mlps()) add_block(mlp);
  for (const Model::Experts& experts : model_.experts) add_block(experts);
  if (model_.head) all.push_back({*model_.head, 1});
  return all;
}

void ModelShapes::add_gemms() const {
  const Definition* own = file_.query.definition.get();
  for (Product& each : products()) {
    for (const std::int64_t tokens : tokens_) {
      if (each.only_in_decode && tokens > largest_batch) continue;
      each.row.m = tokens;
      ShapeEntry entry = gemm_entry(each.row, labelled(each.name, each.calls));
      if (own != nullptr && own->name != "gemm") {
        entry.op = own->name;
        std::erase_if(entry.settings, [&](const auto& setting) { return !is_known(setting.first); });
      }
      file_.shapes.add(std::move(entry));
    }
  }
}

void ModelShapes::add_routing() const {
  if (asked_ != "moe_route") return;
  const DefinitionPtr route = load_operator("moe_route").definition;
  for (const Model::Experts& experts : model_.experts) {
    Settings settings = experts.moe.settings;
    const bool is_ours =
        std::ranges::count(settings, Value::word("given"), &Settings::value_type::second) == 0;
    if (std::ranges::count(settings, "routing", &Settings::value_type::first) == 0)
      settings.emplace_back("logits_dtype", Value::word(model_.dtype));
    std::erase_if(settings, [&](const auto& setting) {
      return !find_named(route->dims, setting.first) && !find_named(route->options, setting.first);
    });
    for (const std::int64_t tokens : experts.top_k > 0 ? tokens_ : std::vector<std::int64_t>{}) {
      ShapeEntry entry = labelled(asked_, experts.layers);
      entry.op = asked_;
      entry.settings = settings;
      entry.settings.insert(entry.settings.begin(), {"tokens", tokens});
      entry.unsupported =
          is_ours ? objection_to(*route, entry.settings) : "moe_route has no router of this model's kind";
      file_.shapes.add(std::move(entry));
    }
  }
}

void ModelShapes::add_moe() const {
  if (!asked_.empty() && (asked_ != "moe" || !is_known("inner"))) return;
  const auto add_layers = [&](const MoeRow& experts, std::int64_t calls) {
    for (const std::int64_t tokens : tokens_) {
      MoeRow row = experts;
      row.settings.insert(row.settings.begin(), {"tokens", tokens});
      file_.shapes.add(moe_entry(row, labelled("moe", calls)));
    }
  };
  for (const Model::Experts& experts : model_.experts) {
    if (experts.top_k == 0) continue;
    add_layers(experts.moe, experts.layers);
    if (asked_.empty() || experts.moe.types.a_type != "fp8" || !is_known("a_dtype")) continue;
    MoeRow narrow = experts.moe;  // as the checkpoint means it, which a caller may choose
    narrow.settings.emplace_back("a_dtype", Value::word("fp8"));
    add_layers(narrow, experts.layers);
  }
  if (asked_.empty() || !model_.experts.empty()) return;
  for (const Model::Mlp& mlp : model_.mlps) {  // a dense model's MLP stands for one expert
    MoeRow row{.settings = {{"hidden", model_.hidden}, {"inner", mlp.width}, {"experts", 1}, {"top_k", 1}},
               .types = mlp.projections.back().row,
               .function = mlp.function};
    std::erase_if(row.types.options, [](const auto& option) { return option.first == "bias"; });
    add_layers(row, mlp.layers);
  }
}

}  // namespace tb
