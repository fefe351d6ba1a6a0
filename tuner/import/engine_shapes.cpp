#include "tuner/import/engine_shapes.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/import/operator_source.hpp"

namespace tb {
namespace {

constexpr std::int64_t most_sequences = 512;  // of a decode step, and so the most rows of the head
constexpr std::int64_t most_in_chain = 128;   // with more tokens, the gaps between kernels hardly count

// vLLM pads a step of up to 512 tokens to the size of one of its graphs, and gives a longer one up to 16,384.
std::vector<std::int64_t> token_counts(bool for_vllm) {
  std::vector<std::int64_t> counts{1, 2, 4};
  for (std::int64_t count = 8; count <= 512; count += !for_vllm ? count : count < 256 ? 8 : 16)
    counts.push_back(count);
  for (std::int64_t count = 1024; count <= (for_vllm ? 16384 : 8192); count *= 2) {
    if (for_vllm) counts.push_back(count / 4 * 3);
    counts.push_back(count);
  }
  return counts;
}

Value* setting(Settings& settings, std::string_view name) {
  const auto found = std::ranges::find(settings, name, &Settings::value_type::first);
  return found == settings.end() ? nullptr : &found->second;
}

void erase(Settings& settings, std::initializer_list<std::string_view> names) {
  std::erase_if(settings, [&](const auto& each) { return std::ranges::count(names, each.first) > 0; });
}

class EngineShapes {
 public:
  EngineShapes(const Model& model, const ShapeFile& file) : model_(model), file_(file) {
    if (tokens_.empty()) tokens_ = token_counts(for_vllm_);
  }

  void add_all() {
    in_layer_ = for_vllm_;  // Transformers runs kernels of its own between ours
    for (const Model::Attention& attention : model_.attentions) add_attention(attention);
    for (const Model::Mlp& mlp : model_.mlps) add_mlp(mlp, mlp.layers, true);
    for (const Model::Experts& experts : model_.experts) add_experts(experts);
    in_layer_ = false;
    if (model_.head) {
      Projection head = *model_.head;
      if (for_vllm_) head.row.n = (head.row.n * model_.ranks + 63) / 64 * 64 / model_.ranks;  // it pads
      add_projection(head, 1, false, for_vllm_ ? most_sequences : INT64_MAX);
    }
    if (model_.has_layernorm) return;
    add("rmsnorm", "norm", for_vllm_ ? 1 : 1 + model_.blocks, {{"width", model_.hidden}});
    if (for_vllm_)
      add("rmsnorm", "norm", std::max<std::int64_t>(norms_left_, 0),
          {{"width", model_.hidden}, {"residual", 1}});
  }

 private:
  [[nodiscard]] ShapeEntry labelled(const std::string& name, std::int64_t calls,
                                    bool is_of_step = true) const {
    return {.name = is_of_step ? file_.query.engine + '/' + name : name,
            .calls = static_cast<double>(calls),
            .place = file_.name + ": " + name};
  }

  // A layer's calls are added in the order in which they run.
  void add_entry(ShapeEntry entry, std::int64_t tokens) {
    if (!file_.query.op.empty() && file_.query.op != entry.op) return;
    if (in_layer_ && file_.query.op.empty() && entry.calls > 0 && tokens > 0 && tokens <= most_in_chain) {
      if (!next_in_chain_.contains(tokens)) next_in_chain_[tokens] = {file_.shapes.new_chain()};
      entry.in_chains = {next_in_chain_[tokens]};
      ++next_in_chain_[tokens].position;
    }
    file_.shapes.add(std::move(entry));
  }

  // Capacities get the size at which a recording would be tuned.
  [[nodiscard]] ShapeEntry entry_of(const std::string& op, ShapeEntry entry, std::int64_t count,
                                    const Settings& settings) {
    DefinitionPtr& definition = definitions_[op];
    if (!definition) definition = load_operator(op).definition;
    entry.op = op;
    entry.settings = {{definition->dims[0].name, count}, {"dtype", Value::word(model_.dtype)}};
    entry.settings.insert(entry.settings.end(), settings.begin(), settings.end());
    use_capacities(*definition, entry.settings);
    entry.unsupported = objection_to(*definition, entry.settings);
    return entry;
  }

  void add(const std::string& op, const std::string& name, std::int64_t calls, const Settings& settings,
           std::int64_t rows_a_token = 1) {
    for (const std::int64_t tokens : tokens_) {
      if (op == "paged_attention" && tokens > most_sequences) continue;
      add_entry(entry_of(op, labelled(name, calls, rows_a_token == 1), tokens * rows_a_token, settings),
                tokens);
    }
  }

  // vLLM's norm before attention or an MLP. Gives false for a model whose norms stay with the engine.
  bool add_block_norm(std::int64_t layers, Settings settings = {}) {
    if (!for_vllm_ || model_.has_layernorm) return false;
    settings.insert(settings.begin(), {{"width", model_.hidden}, {"residual", 1}});
    add("rmsnorm", "norm", layers, settings);
    norms_left_ -= layers;
    return true;
  }

  // The steps before a product. A norm also quantizes for it, unless the scales are by group.
  void add_input(GemmRow& row, std::int64_t calls, bool follows_norm) {
    Value* const scale = setting(row.options, "scale");
    if (scale == nullptr || type_word(row.a_type) != Value::word("fp8") || !row.unsupported.empty()) {
      if (follows_norm) add_block_norm(calls);
      return;
    }
    // A scale for the whole input is found only ahead of time. Otherwise each token gets one.
    if (*scale == Value::word("tensor") && !model_.has_static_scales) *scale = Value::word("token_channel");
    const bool is_static = *scale == Value::word("tensor"), by_group = *scale == Value::word("block");
    Settings settings{{"out_dtype", Value::word("fp8")},
                      {"scale", Value::word(is_static  ? "tensor"
                                            : by_group ? "group"
                                                       : "token")},
                      {"dynamic", !is_static}};
    const bool is_fused =
        follows_norm && add_block_norm(calls, by_group ? Settings{} : settings) && !by_group;
    settings.emplace_back("width", row.k);
    add("quantize", "quantize", is_fused ? 0 : calls, settings);  // without its compiler, vLLM still calls it
  }

  void add_projection(Projection projection, std::int64_t calls, bool follows_norm = false,
                      std::int64_t most_tokens = INT64_MAX) {
    GemmRow& row = projection.row;
    if (!for_vllm_ && (row.a_type != model_.dtype || !row.b_type.empty()))
      row.unsupported = "tunebook.accelerate leaves quantized layers to Transformers";
    add_input(row, calls, follows_norm);
    for (const std::int64_t tokens : tokens_) {
      if (tokens > most_tokens) continue;
      row.m = tokens;
      ShapeEntry entry = gemm_entry(row, labelled(projection.name, calls));
      if (for_vllm_) entry.settings.emplace_back("constant_b", 1);
      add_entry(std::move(entry), tokens);
    }
    // Of a row layer's ranks, only the first adds the bias.
    if (model_.ranks > 1 && setting(row.options, "bias") != nullptr &&
        (projection.name == "o" || projection.name.ends_with("down"))) {
      erase(row.options, {"bias"});
      add_projection(std::move(projection), 0);
    }
  }

  void add_attention(const Model::Attention& attention) {
    std::vector<Projection> projections = fused(attention.projections);
    const auto down = std::ranges::find(projections, "q_a", &Projection::name);
    const auto beside = std::ranges::find(projections, "kv_a", &Projection::name);
    if (for_vllm_ && down != projections.end() && beside != projections.end()) {
      down->name = "qkv_a", down->row.n += beside->row.n;
      projections.erase(beside);
    }
    for (const Projection& each : projections) {
      if (&each == &projections.back()) add_between_projections(attention);
      add_projection(each, attention.layers, &each == &projections.front());
    }
  }

  void add_between_projections(const Model::Attention& attention) {
    add_attention_norms(attention);
    if (attention.latent)
      return file_.shapes.note(file_.name + ": latent attention stays on the engine's kernels");
    const Settings heads{
        {"heads", attention.heads}, {"kv_heads", attention.kv_heads}, {"head_dim", attention.head_dim}};
    const auto with_heads = [&](Settings more) {
      more.insert(more.begin(), heads.begin(), heads.end());
      return more;
    };
    if (rope_is_fused(attention)) {
      add("rope", "rope", attention.layers,
          with_heads({{"rotary_dim", attention.rope.rotary_dim},
                      {"table_dtype", Value::word(model_.dtype)},
                      {"interleaved", attention.rope.interleaved},
                      {"cache", 1},
                      {"norm", attention.qk_norm == Model::Attention::Norm::each_head}}));
    }
    if (!attention.causal || attention.value_dim != attention.head_dim) return;
    Settings in_vllm{
        {"window", attention.window}, {"sinks", attention.has_sinks}, {"capped", attention.is_capped}};
    if (file_.query.block_size) in_vllm.emplace_back("page_size", *file_.query.block_size);
    add("paged_attention", "attention", attention.layers,
        with_heads(for_vllm_ ? in_vllm : Settings{{"page_size", 1}}));
    if (for_vllm_) add_prefill(attention.layers, with_heads(in_vllm));
  }

  // It is no part of a decode step, and its counts are not padded, so a few will do.
  void add_prefill(std::int64_t layers, const Settings& settings) {
    constexpr std::int64_t fewest_tokens = 32;
    for (const std::int64_t tokens : tokens_) {
      if (tokens < fewest_tokens || !std::has_single_bit(static_cast<std::uint64_t>(tokens))) continue;
      if (file_.query.op.empty() || file_.query.op == "paged_prefill")
        file_.shapes.add(entry_of("paged_prefill", labelled("prefill", layers, false), tokens, settings));
    }
  }

  [[nodiscard]] bool rope_is_fused(const Model::Attention& attention) const {
    return for_vllm_ && attention.rope.used && !attention.latent &&
           attention.qk_norm != Model::Attention::Norm::all_heads;
  }

  void add_attention_norms(const Model::Attention& attention) {
    if (model_.has_layernorm) return;
    if (attention.latent) {
      for (const std::int64_t rank : {attention.latent->q_rank, attention.latent->kv_rank}) {
        if (rank > 0) add("rmsnorm", "latent_norm", attention.layers, {{"width", rank}});
      }
    }
    for (const std::int64_t heads : {attention.heads, attention.kv_heads}) {
      if (attention.qk_norm == Model::Attention::Norm::all_heads)
        add("rmsnorm", "head_norm", attention.layers, {{"width", heads * attention.head_dim * model_.ranks}});
      if (attention.qk_norm == Model::Attention::Norm::each_head && !rope_is_fused(attention))
        add("rmsnorm", "head_norm", attention.layers, {{"width", attention.head_dim}}, heads);
    }
  }

  void add_mlp(const Model::Mlp& mlp, std::int64_t layers, bool follows_norm) {
    const std::string function = our_function(mlp.function);
    std::vector<Projection> projections = fused(mlp.projections);
    const bool is_plain =
        function == "gelu" || function == "gelu_tanh" || function == "relu" || function == "silu";
    if (mlp.gated && function == "silu" && projections.size() == 2) {
      projections[0].row.options.emplace_back("activation", Value::word("gated_silu"));
    } else if (!for_vllm_) {
      projections = mlp.projections;
      if (!mlp.gated && is_plain)
        projections[0].row.options.emplace_back("activation", Value::word(function));
    }
    for (const Projection& each : projections)
      add_projection(each, layers, follows_norm && &each == &projections.front());
  }

  void add_experts(const Model::Experts& experts) {
    add_block_norm(experts.layers);
    for (const Projection& each : experts.projections) {
      // Transformers' routers multiply by themselves, as vLLM's do where they give f32.
      if (each.name != "router" || (for_vllm_ && each.row.out_type.empty()))
        add_projection(each, experts.layers);
    }
    if (experts.shared) add_mlp(*experts.shared, experts.layers, false);
    if (experts.top_k == 0) return;
    MoeRow row = experts.moe;
    erase(row.settings, {"shared_experts"});
    if (!for_vllm_) {
      erase(row.settings, {"routing", "renormalize", "groups", "top_groups"});
      row.settings.emplace_back("routing", Value::word("given"));
    }
    row.settings.emplace_back("tokens", 0);
    for (const std::int64_t tokens : tokens_) {
      row.settings.back().second = tokens;
      add_entry(moe_entry(row, labelled("experts", experts.layers)), tokens);
    }
  }

  const Model& model_;
  const ShapeFile& file_;
  bool for_vllm_ = file_.query.engine == "vllm";
  std::vector<std::int64_t> tokens_ = file_.query.tokens;
  std::int64_t norms_left_ = model_.blocks;
  std::map<std::string, DefinitionPtr> definitions_;
  bool in_layer_ = false;
  std::map<std::int64_t, ShapeEntry::InChain> next_in_chain_;  // by token count
};

}  // namespace

void check_engine(const ShapeQuery& query) {
  const std::string& engine = query.engine;
  if (!engine.empty() && engine != "vllm" && engine != "transformers")
    reject("--for is {}; it is vllm or transformers", quote(engine));
  if (query.block_size && engine != "vllm") reject("--block-size is vLLM's, so it needs --for vllm");
}

void add_engine_shapes(const Model& model, const ShapeFile& file) {
  if (file.query.engine == "transformers" && model.ranks > 1)
    reject("--for transformers takes no --tp: tunebook.accelerate leaves sharded layers alone");
  EngineShapes{model, file}.add_all();
}

}  // namespace tb
