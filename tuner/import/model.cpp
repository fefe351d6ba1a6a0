#include "tuner/import/model.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/import/model_config.hpp"
#include "tuner/import/quantization.hpp"

namespace tb {
namespace {

constexpr std::int64_t most_layers = 10'000;

template <class Block>
void count_layer(std::vector<Block>& blocks, Block block) {
  for (Block& known : blocks) {
    block.layers = known.layers;
    if (block == known) return void(++known.layers);
  }
  block.layers = 1;
  blocks.push_back(std::move(block));
}

class ModelReader {
 public:
  ModelReader(const Json& json, const ShapeFile& file)
      : file_(file), config_(json), quantization_(config_.find_key("quantization_config"), file) {
    if (tp_ < 1 || tp_ > 1 << 24) reject("--tp is {}; it counts ranks", tp_);
  }

  Model read() {
    config_.select(0);
    try {
      model_.hidden = config_.size("HIDDEN");
      model_.layers = config_.size("LAYERS");
    } catch (const Underivable& cause) {
      if (config_.is_known() && !config_.is_nested())
        reject("{}: is no whole config of {}: {}", file_.name, config_.family(), cause.what());
      unlisted_.insert(fmt::format("its layers could not be listed: {}", cause.what()));
    }
    if (model_.layers > most_layers)
      reject("{}: has more than the limit of {} layers", file_.name, most_layers);
    if (model_.layers > 0) {
      derive("its types and norms", [&] { read_common(); });
      derive("its head", [&] { model_.head = head(); });
    }
    for (std::int64_t layer = 0; layer < model_.layers; ++layer) {
      config_.select(layer);
      read_layer();
    }
    write_notes();
    return std::move(model_);
  }

 private:
  enum class Split { none, outputs, inputs };  // what the ranks divide among them

  void note(std::string_view text) const { file_.shapes.note(fmt::format("{}: {}", file_.name, text)); }

  void derive(std::string_view part, const std::function<void()>& read) {
    try {
      read();
    } catch (const Underivable& cause) {
      unlisted_.insert(fmt::format("{} could not be listed: {}", part, cause.what()));
    }
  }

  void read_common() {
    const auto dtype = config_.find("DTYPE");
    if (!dtype) note("names no dtype, so bf16 is assumed");
    if (dtype) model_.dtype = type_word(dtype->to_string()).to_string();
    if (model_.dtype == "f32" && !file_.query.engine.empty()) {
      note("is f32, and the plug-ins run 16 bits, so bf16 is listed; load the model in bf16");
      model_.dtype = "bf16";
    }
    model_.has_layernorm = config_.flag("LAYERNORM");
    model_.has_static_scales = quantization_.has_static_scales();
    const Value positions = *config_.find("POSITIONS");
    if (positions.is_integer() && positions.integer() > 0) model_.positions = positions.integer();
  }

  void read_layer() {
    derive("its attention", [&] {
      static const std::set<std::string> attending{"attention",
                                                   "full_attention",
                                                   "sliding_attention",
                                                   "chunked_attention",
                                                   "deepseek_sparse_attention",
                                                   "minimax_m3_sparse"};
      const std::string kind = config_.word("KIND");
      if (kind == "none") return;
      ++model_.blocks;
      if (attending.contains(kind))
        return count_layer(model_.attentions, attention(kind == "sliding_attention"));
      ++other_layers_[config_.word("OTHER_KIND")];
    });
    derive("its MLPs", [&] {
      const bool dense = config_.flag("DENSE"), sparse = config_.flag("SPARSE");
      model_.blocks += dense || sparse ? 1 : 0;
      if (sparse) derive("its experts", [&] { count_layer(model_.experts, experts()); });
      if (dense) count_layer(model_.mlps, mlp("", "MLP_MODULE", config_.size("WIDTH")));
    });
    derive("its other parts", [&] {
      for (std::string& what : config_.omissions()) omitted_.insert(std::move(what));
    });
  }

  void write_notes() {
    if (!config_.is_known()) {
      note(fmt::format(
          "{}, so its keys are read as Llama's are. That assumes RMSNorm, rope, gated MLPs, no biases but "
          "those that a key names, and no other projections",
          config_.family().empty() ? "has no \"model_type\""
                                   : quote(config_.family()) + " is an unknown family of models"));
    }
    if (const auto& keys = config_.defaulted(); !keys.empty())
      note(fmt::format("leaves out {}, so {}'s defaults are used", join_words({keys.begin(), keys.end()}),
                       config_.family()));
    for (const std::string& what : omitted_) note("no operator computes the model's " + what);
    for (const auto& [kind, count] : other_layers_) {
      note(fmt::format(
          "no operator computes the model's {} in {} of its {} layers, and their projections are not listed",
          quote(kind), count, model_.layers));
    }
    for (const std::string& text : unlisted_) note(text);
    if (!config_.is_known() || !other_layers_.empty() || !unlisted_.empty()) {
      note(
          "for the shapes that really run, record a run with TUNEBOOK_RECORD=DIR or with PyTorch's "
          "TunableOp, and give "
          "its file in place of this one");
    }
  }

  [[nodiscard]] std::int64_t share(std::int64_t whole, std::string_view what) const {
    if (whole % tp_ != 0) reject("{}: --tp {} does not divide its {} {}", file_.name, tp_, whole, what);
    return whole / tp_;
  }

  // The names that a checkpoint may give to a projection of this layer.
  std::vector<std::string> module_names(const std::string& block, const std::string& projection) {
    static const std::map<std::string, std::string> also{
        {"qkv", "q_proj"}, {"gate_up", "gate_proj"}, {"down", "w2"}};
    const auto renamed = config_.find(upper_case(projection) + "_MODULE");
    std::vector<std::string> leaves{renamed ? renamed->to_string() : projection + "_proj"};
    if (also.contains(projection)) leaves.push_back(also.at(projection));
    std::vector<std::string> roots{config_.word("LAYERS_MODULE")}, names;
    if (config_.is_nested())
      roots.insert(roots.end(), {"language_model." + roots[0], "model.language_model.layers"});
    for (const std::string& root : roots) {
      for (const std::string& leaf : leaves)
        names.push_back(fmt::format("{}.{}.{}.{}", root, config_.layer(), block, leaf));
    }
    return names;
  }

  void check_blocks(const GemmRow& row, std::string_view name, std::int64_t share) const {
    if (tp_ == 1 || share % 128 == 0 ||
        std::ranges::count(row.options, Value::word("block"), &Settings::value_type::second) == 0)
      return;
    note(
        fmt::format("--tp {} leaves each rank a width of {} in {}, which cuts the checkpoint's blocks of 128 "
                    "x 128 weights; "
                    "an engine cannot load it so",
                    tp_, share, name));
  }

  Projection project(const std::string& name, std::string_view block, std::int64_t n, std::int64_t k,
                     Split split, bool bias) {
    GemmRow row = quantization_.layer(module_names(config_.word(block), name), model_.dtype);
    row.n = n, row.k = k;
    if (bias) row.options.emplace_back("bias", 1);
    if (split != Split::none) check_blocks(row, name, split == Split::outputs ? n : k);
    return {name, std::move(row)};
  }

  [[nodiscard]] Projection unquantized(const std::string& name, std::int64_t n, std::int64_t k,
                                       bool bias = false) const {
    return {name,
            {.n = n, .k = k, .a_type = model_.dtype, .options = bias ? Settings{{"bias", 1}} : Settings{}},
            false};
  }

  Projection head() {
    GemmRow row = quantization_.head(model_.dtype);
    row.n = (config_.size("VOCABULARY") + tp_ - 1) / tp_;
    row.k = config_.find("HEAD_INPUT") ? config_.size("HEAD_INPUT") : model_.hidden;
    if (config_.flag("HEAD_BIAS")) row.options.emplace_back("bias", 1);
    const bool quantizes_input = row.a_type != model_.dtype;
    return {"lm_head", std::move(row), quantizes_input};
  }

  Model::Attention attention(bool slides) {
    using Norm = Model::Attention::Norm;
    Model::Attention found{.heads = share(config_.size("HEADS"), "attention heads"),
                           .head_dim = config_.size("HEAD_DIM"),
                           .value_dim = config_.size("VALUE_DIM"),
                           .causal = config_.flag("CAUSAL")};
    found.has_sinks = config_.flag("SINKS");
    found.is_capped = config_.flag("SOFT_CAP");
    if (slides && found.causal) found.window = config_.size("WINDOW");
    if (config_.flag("QK_NORM"))
      found.qk_norm = config_.flag("QK_NORM_SPANS_HEADS") ? Norm::all_heads : Norm::each_head;
    const std::int64_t hidden = model_.hidden, rotary_dim = config_.size("ROTARY_DIM", 0);
    const bool bias = config_.flag("QKV_BIAS");
    const auto add = [&](const char* name, std::int64_t n, std::int64_t k, Split split, bool has_bias,
                         bool has_own_input) {
      found.projections.push_back(project(name, "ATTENTION_MODULE", n, k, split, has_bias));
      found.projections.back().has_own_input = has_own_input;
    };
    const std::int64_t queries = found.heads * found.head_dim * (config_.flag("GATE_IN_QUERY") ? 2 : 1);
    if (const std::int64_t kv_rank = config_.size("KV_RANK", 0); kv_rank > 0) {
      // Prefill expands the latent vector into a key and a value for every head. Rope turns a part of each
      // query head, and one key that all heads share.
      const std::int64_t q_rank = config_.size("Q_RANK", 0);
      found.latent = {q_rank, kv_rank, rotary_dim};
      found.kv_heads = found.heads;
      found.rope = {.kv_heads = 1, .head_dim = rotary_dim};
      if (q_rank > 0) add("q_a", q_rank, hidden, Split::none, bias, true);
      add(q_rank > 0 ? "q_b" : "q", queries, q_rank > 0 ? q_rank : hidden, Split::outputs, false, true);
      add("kv_a", kv_rank + rotary_dim, hidden, Split::none, bias, false);
      add("kv_b", found.heads * (found.head_dim - rotary_dim + found.value_dim), kv_rank, Split::outputs,
          false, true);
    } else {
      // Every rank needs a whole key-value head, so with more ranks than heads they are replicated.
      const std::int64_t all = config_.size("KV_HEADS");
      found.kv_heads = tp_ % all == 0 ? 1 : share(all, "key-value heads");
      found.rope = {.kv_heads = found.kv_heads, .head_dim = found.head_dim};
      const std::int64_t keys = found.kv_heads * found.head_dim, values = found.kv_heads * found.value_dim;
      if (config_.flag("FUSED_QKV")) {
        add("qkv", queries + keys + values, hidden, Split::outputs, bias, true);
      } else {
        add("q", queries, hidden, Split::outputs, bias, true);
        if (config_.flag("PROJECTS_KEYS")) add("k", keys, hidden, Split::outputs, bias, false);
        if (config_.flag("PROJECTS_VALUES")) add("v", values, hidden, Split::outputs, bias, false);
      }
    }
    if (const std::int64_t gate = config_.size("GATE_DIM", 0); gate > 0)
      add("attention_gate", found.heads * gate, hidden, Split::outputs, false, false);
    add("o", hidden, found.heads * found.value_dim, Split::inputs, config_.flag("OUT_BIAS"), true);
    found.rope.used = config_.flag("ROPE") && rotary_dim > 0;
    found.rope.rotary_dim = found.rope.used ? rotary_dim : found.rope.head_dim;
    found.rope.interleaved = config_.flag("INTERLEAVED");
    return found;
  }

  Model::Mlp mlp(const std::string& prefix, std::string_view block, std::int64_t whole_width) {
    Model::Mlp found{.width = share(whole_width, "intermediate columns"),
                     .function = config_.word("FUNCTION"),
                     .gated = config_.flag("GATED")};
    const bool bias = config_.flag("MLP_BIAS"), is_fused = found.gated && config_.flag("FUSED_GATE_UP");
    auto& all = found.projections;
    if (found.gated && !is_fused)
      all.push_back(project("gate", block, found.width, model_.hidden, Split::outputs, bias));
    all.push_back(project(is_fused ? "gate_up" : "up", block, found.width * (is_fused ? 2 : 1), model_.hidden,
                          Split::outputs, bias));
    all.back().has_own_input = all.size() == 1;
    all.push_back(project("down", block, model_.hidden, found.width, Split::inputs, bias));
    for (Projection& each : all) each.name = prefix + each.name;
    return found;
  }

  Model::Experts experts() {
    const std::string routing = config_.word("ROUTING");
    const std::int64_t hidden = model_.hidden, input = config_.size("EXPERT_INPUT");
    Model::Experts found{.count = config_.size("EXPERTS")};
    found.projections.push_back(unquantized("router", found.count, hidden, config_.flag("ROUTER_BIAS")));
    if (routing == "sigmoid") found.projections[0].row.out_type = "f32";  // moe's logits_dtype
    if (input != hidden) {
      for (const auto& [name, n, k] :
           {std::tuple{"fc1_latent", input, hidden}, {"fc2_latent", hidden, input}})
        found.projections.push_back(project(name, "MLP_MODULE", n, k, Split::none, config_.flag("MLP_BIAS")));
    }
    const std::int64_t shared_width = config_.size("SHARED_WIDTH", 0);
    if (shared_width > 0) found.shared = mlp("shared_", "SHARED_MODULE", shared_width);
    const bool shared_gate = found.shared && config_.flag("SHARED_GATE");
    if (shared_gate) found.projections.push_back(unquantized("shared_expert_gate", 1, hidden));

    derive("its experts", [&] {
      const std::int64_t top_k = config_.size("TOP_K"), whole_width = config_.size("EXPERT_WIDTH");
      found.width = share(whole_width, "columns of an expert");
      found.moe = routed(
          routing, {{"hidden", input}, {"inner", found.width}, {"experts", found.count}, {"top_k", top_k}});
      found.top_k = top_k;
      check_blocks(found.moe.types, "the experts", found.width);
      if (found.moe.types.b_type == "mxfp4" &&
          whole_width % 32 == 0)  // ranks take whole groups, and pad with zeros
        found.moe.settings[1].second = (found.width + 31) / 32 * 32;
      // Shared experts like the others, and without a gate of their own, join them.
      if (!found.shared || shared_gate || input != hidden || shared_width % whole_width != 0) return;
      const auto alike = [&](const Projection& each) {
        GemmRow types = each.row;
        types.n = types.k = 0;
        return types == found.moe.types;
      };
      MoeRow joined = found.moe;
      joined.settings.insert(joined.settings.begin() + 4, {"shared_experts", shared_width / whole_width});
      MoeRow trial = joined;
      trial.settings.emplace_back("tokens", 1);
      found.moe_takes_shared =
          std::ranges::all_of(found.shared->projections, alike) && moe_entry(trial, {}).unsupported.empty();
      if (found.moe_takes_shared) found.moe = std::move(joined);
    });
    return found;
  }

  MoeRow routed(const std::string& routing, Settings sizes) {
    MoeRow moe{.settings = std::move(sizes),
               .types = quantization_.layer(module_names(config_.word("EXPERTS_MODULE") + ".0", "down"),
                                            model_.dtype),
               .function = our_function(config_.word("EXPERT_FUNCTION"))};
    if (const auto weights = config_.find("EXPERT_WEIGHTS");
        weights && type_word(weights->to_string()) != type_word(moe.types.a_type))
      moe.types = {.a_type = model_.dtype, .b_type = weights->to_string()};
    const bool is_given = routing != "softmax" && routing != "sigmoid";  // by a router that runs before
    if (const std::int64_t groups = config_.size("GROUPS"); !is_given && (groups > 1 || routing == "sigmoid"))
      moe.settings.insert(moe.settings.end(),
                          {{"groups", groups}, {"top_groups", config_.size("TOP_GROUPS")}});
    if (routing != "softmax") moe.settings.emplace_back("routing", Value::word(is_given ? "given" : routing));
    if (!is_given && !config_.flag("RENORMALIZE")) moe.settings.emplace_back("renormalize", 0);
    if (config_.flag("GATED") == (moe.function == "relu2"))
      moe.unsupported = "moe's experts have no gate if their function is relu2, and otherwise have one";
    if (config_.flag("EXPERT_BIAS")) moe.settings.emplace_back("biases", 1);
    if (config_.flag("WEIGHTS_ON_INPUT")) moe.settings.emplace_back("weights_on_input", 1);
    return moe;
  }

  const ShapeFile& file_;
  ModelConfig config_;
  Quantization quantization_;
  std::int64_t tp_ = file_.query.tp.value_or(1);
  Model model_{.dtype = "bf16", .ranks = tp_, .positions = 8192};
  std::set<std::string> omitted_, unlisted_;
  std::map<std::string, std::int64_t> other_layers_;  // by what they have in place of attention
};

}  // namespace

std::string our_function(const std::string& function) {
  if (function == "swish") return "silu";
  if (function == "swigluoai") return "clamped_swiglu";
  const bool is_tanh = function == "gelu_new" || function == "gelu_fast" || function == "gelu_pytorch_tanh";
  return is_tanh ? "gelu_tanh" : function;
}

std::vector<Projection> fused(const std::vector<Projection>& projections) {
  std::vector<Projection> all;
  for (const Projection& each : projections) {
    const bool is_part =
        each.name == "k" || each.name == "v" || each.name == "up" || each.name == "shared_up";
    GemmRow as_last = each.row;
    if (!all.empty()) as_last.n = all.back().row.n;
    if (!is_part || all.empty() || as_last != all.back().row) {
      all.push_back(each);
      continue;
    }
    all.back().name += each.name.ends_with("up") ? "_up" : each.name;
    all.back().row.n += each.row.n;
  }
  return all;
}

Model read_model(const Json& json, const ShapeFile& file) { return ModelReader(json, file).read(); }

}  // namespace tb
