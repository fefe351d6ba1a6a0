// A model's row operators, rope and collectives.
#include <algorithm>

#include "spaces/support/error.hpp"
#include "tuner/import/model_shapes.hpp"

namespace tb {
namespace {

// The type of a projection's input, if that is quantized.
std::optional<Value> quantized_input(const GemmRow& row) {
  const std::string_view type = translate_type_name(row.a_type).value_or("");
  if (type == "i8" || type == "fp8" || type.starts_with("e4m3")) return Value::word(type);
  return std::nullopt;
}

// quantize's `scale` that feeds gemm's.
Value input_scale(const GemmRow& row) {
  for (const auto& [name, value] : row.options) {
    if (name == "scale" && value == Value::word("block")) return Value::word("group");
    if (name == "scale" && value == Value::word("tensor")) return value;
  }
  return Value::word("token");
}

}  // namespace

void ModelShapes::add_norms() const {
  using Norm = Model::Attention::Norm;
  for (const std::string op : {"rmsnorm", "layernorm"}) {
    const auto add_norm = [&](const Settings& settings, std::int64_t calls, std::int64_t rows_a_token = 1) {
      add({op, model_.has_layernorm == (op == "layernorm"), calls, settings, {"tokens", rows_a_token}});
      add({op + "_backward", false, calls, settings, {"tokens", rows_a_token}});
    };
    add_norm({{"width", model_.hidden}}, 1);
    add_norm({{"width", model_.hidden}, {"residual", 1}}, model_.blocks);
    if (!asked_.empty()) continue;
    for (const Model::Attention& attention : model_.attentions) {
      if (attention.latent) {
        if (attention.latent->q_rank > 0) add_norm({{"width", attention.latent->q_rank}}, attention.layers);
        add_norm({{"width", attention.latent->kv_rank}}, attention.layers);
      }
      for (const std::int64_t heads : {attention.heads, attention.kv_heads}) {
        if (attention.qk_norm == Norm::each_head)
          add_norm({{"width", attention.head_dim}}, attention.layers, heads);
        if (attention.qk_norm == Norm::all_heads)
          add_norm({{"width", heads * attention.head_dim}}, attention.layers);
      }
    }
  }
}

void ModelShapes::add_rope(const Model::Attention& attention) const {
  constexpr std::int64_t longest_table = 1 << 18;  // Llama 4's ten million rows would take 5 GB
  const Model::Attention::Rope& rope = attention.rope;
  Shapes shapes{"rope",
                rope.used,
                attention.layers,
                {{"heads", attention.heads},
                 {"kv_heads", rope.kv_heads},
                 {"head_dim", rope.head_dim},
                 {"table_rows", std::min(model_.positions, longest_table)}}};
  if (rope.rotary_dim != rope.head_dim) shapes.settings.emplace_back("rotary_dim", rope.rotary_dim);
  if (rope.interleaved) shapes.settings.emplace_back("interleaved", 1);
  add(shapes);
  shapes.settings.emplace_back("cache", 1);
  if (!attention.latent) add(std::move(shapes));  // a latent cache is not the one that rope writes
}

void ModelShapes::add_activations() const {
  const auto add_mlp = [&](const Model::Mlp& mlp, bool used) {
    const std::string function = our_function(mlp.function);
    const bool known = function == "silu" || function == "gelu" || function == "gelu_tanh";
    for (const std::string op : {"activation", "activation_backward"}) {
      add({.op = op,
           .used = used && op == "activation",
           .calls = mlp.layers,
           .settings = {{"width", mlp.width},
                        {"function", Value::word(function)},
                        {"gated", mlp.gated ? 1 : 0}},
           .lacking = known ? "" : no_such_operator("the activation " + mlp.function)});
    }
  };
  const std::vector<Model::Mlp> all = mlps();
  for (const Model::Mlp& mlp : all) add_mlp(mlp, true);
  for (const Model::Experts& experts : model_.experts) {
    if (all.empty() && experts.top_k > 0)
      add_mlp({experts.layers, experts.width, experts.moe.function, true}, false);
  }
}

// Each projection's input as it wants it, or to fp8 for each token in a model where none wants it quantized.
void ModelShapes::add_quantization() const {
  const std::vector<Product> all = products();
  const bool used =
      std::ranges::any_of(all, [](const Product& each) { return quantized_input(each.row).has_value(); });
  for (const Product& each : all) {
    const std::optional<Value> type = used ? quantized_input(each.row) : Value::word("fp8");
    if (!type || !each.has_own_input) continue;
    const Value scale = input_scale(each.row);
    Settings settings{{"width", each.row.k}, {"out_dtype", *type}, {"scale", scale}};
    if (used && model_.has_static_scales) settings.emplace_back("dynamic", 0);
    add({"quantize", used, each.calls, settings});
    add({"dequantize", false, each.calls, {{"width", each.row.k}, {"in_dtype", *type}, {"scale", scale}}});
  }
}

// A layer adds up the ranks' shares after attention and after the MLP. Without --tp there are eight ranks.
void ModelShapes::add_collectives() const {
  constexpr std::int64_t most_ranks = 8;
  const std::int64_t ranks = model_.ranks > 1 ? model_.ranks : most_ranks;
  const std::string lacking = ranks > most_ranks ? no_such_operator("a collective of over 8 ranks") : "";
  const std::int64_t calls = model_.blocks, share = std::max<std::int64_t>(1, model_.hidden / ranks);
  add({"all_reduce", model_.ranks > 1, calls, {{"ranks", ranks}}, {"n", model_.hidden}, lacking});
  for (const char* half : {"reduce_scatter", "all_gather"})
    add({half, false, calls, {{"ranks", ranks}}, {"n", share}, lacking});
}

}  // namespace tb
