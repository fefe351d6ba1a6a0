// A model's matrix products. q, k and v are one, as are gate and up; those split n over the ranks, and the
// projections after them split k.
#include "tuner/import/model_shapes.hpp"

namespace tb {

std::vector<ModelShapes::Projection> ModelShapes::projections() const {
  std::vector<Projection> all;
  const auto project = [&](const std::string& name, GemmRow row, std::int64_t n, std::int64_t k,
                           std::int64_t calls) -> Projection& {
    row.n = n, row.k = k;
    return all.emplace_back(Projection{name, std::move(row), calls});
  };
  const Model::Attention& attention = model_.attention;
  const std::int64_t hidden = model_.hidden, heads = attention.heads, layers = attention.layers;
  const GemmRow unquantized{.a_type = model_.dtype};
  if (attention.latent) {  // the projections down are replicated, and those up split by heads
    const auto [q_rank, kv_rank, rotary_dim] = *attention.latent;
    const std::int64_t plain_dim = attention.head_dim - rotary_dim;
    if (q_rank > 0) project("q_a", attention.in, q_rank, hidden, layers);
    project(q_rank > 0 ? "q_b" : "q", attention.in, heads * attention.head_dim, q_rank > 0 ? q_rank : hidden,
            layers);
    project("kv_a", attention.in, kv_rank + rotary_dim, hidden, layers).has_own_input = false;
    project("kv_b", attention.in, heads * (plain_dim + attention.value_dim), kv_rank, layers);
    if (asked_.empty()) {  // mla_decode works on latent rows, so kv_b's halves go before it and after it
      GemmRow each_head = unquantized;
      each_head.batch = heads;
      project("q_absorb", each_head, kv_rank, plain_dim, layers).only_in_decode = true;
      project("v_absorb", each_head, attention.value_dim, kv_rank, layers).only_in_decode = true;
    }
  } else {
    const std::int64_t query_heads = attention.gates_output ? 2 * heads : heads;
    project(
        "qkv", attention.in,
        (query_heads + attention.kv_heads) * attention.head_dim + attention.kv_heads * attention.value_dim,
        hidden, layers);
  }
  project("o", attention.out, hidden, heads * attention.value_dim, layers);
  for (const auto& [prefix, width, calls, row] : model_.mlps) {
    project(prefix + (model_.gated ? "gate_up" : "up"), row, model_.gated ? 2 * width : width, hidden, calls);
    project(prefix + "down", row, hidden, width, calls);
  }
  project("router", model_.experts.router, model_.experts.count, hidden, model_.experts.layers)
      .has_own_input = false;
  project("lm_head", unquantized, model_.vocabulary, hidden, model_.vocabulary > 0 ? 1 : 0).has_own_input =
      false;
  std::erase_if(all, [](const Projection& each) { return each.calls == 0; });
  return all;
}

void ModelShapes::add_gemms() const {
  const Definition* own = file_.query.definition.get();
  for (Projection& each : projections()) {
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

void ModelShapes::add_moe() const {
  const Model::Experts& experts = model_.experts;
  if (asked_.empty() ? experts.layers == 0 : asked_ != "moe" || !is_known("inner")) return;
  for (const std::int64_t tokens : tokens_) {
    MoeRow row = experts.moe;
    row.settings.insert(row.settings.begin(), {{"tokens", tokens},
                                               {"hidden", model_.hidden},
                                               {"inner", experts.width},
                                               {"experts", experts.count},
                                               {"top_k", experts.top_k}});
    file_.shapes.add(moe_entry(row, labelled("moe", experts.layers > 0 ? experts.layers : model_.layers)));
  }
}

}  // namespace tb
