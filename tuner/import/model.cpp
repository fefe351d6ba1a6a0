#include "tuner/import/model.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/import/quantization.hpp"

namespace tb {
namespace {

using Keys = std::initializer_list<std::string_view>;
constexpr std::int64_t widest = 1 << 24;  // keeps every product of sizes within 64 bits
constexpr std::int64_t most_layers = 10'000;

const Json& text_model_of(const Json&& json) = delete;
const Json& text_model_of(const Json& json) {
  for (const char* key : {"text_config", "llm_config", "language_config"}) {
    if (json.contains(key) && json[key].is_object()) return json[key];
  }
  return json;
}

class ModelReader {
 public:
  ModelReader(const Json& json, const ShapeFile& file)
      : file_(file), outer_(json, file.name), model_(text_model_of(json), file.name) {
    if (tp_ < 1 || tp_ > widest) reject("--tp is {}; it counts ranks", tp_);
    if (layers_ > most_layers)
      model_.refuse(fmt::format("has more than the limit of {} layers", most_layers));
  }

  [[nodiscard]] Model read() const {
    Model model{
        .dtype = dtype_,
        .ranks = tp_,
        .hidden = hidden_,
        .layers = layers_,
        .vocabulary = (size({"vocab_size"}, 0) + tp_ - 1) / tp_,
        .positions = size({"max_position_embeddings", "n_positions", "max_seq_len"}, 8192),
        .has_layernorm = !find({"rms_norm_eps"}) && (!is_gated() || is_one_of({"cohere", "cohere2", "dbrx"})),
        .has_static_scales = has_static_scales(find_anywhere({"quantization_config"})),
        .function = function(),
        .gated = is_gated(),
        .attention = attention()};
    model.rope = rope(model.attention);
    model.experts = experts();
    const auto add_mlp = [&](const char* prefix, std::string_view module, std::int64_t width,
                             std::int64_t layers) {
      if (width == 0 || layers == 0) return;
      const bool bias = flag({"mlp_bias", "use_bias", "enable_bias"}, has_classic_biases_);
      model.mlps.push_back({prefix, share(width, "intermediate columns"), layers, layer(module, bias)});
    };
    add_mlp("", "mlp", dense_width(), layers_ - model.experts.layers);
    add_mlp("shared_", "shared_expert", shared_width(), model.experts.layers);
    if (file_.query.op.empty() || file_.query.op.find("attention") != std::string::npos) note_omissions();
    return model;
  }

 private:
  [[nodiscard]] std::optional<JsonPlace> find(Keys keys) const {
    for (const std::string_view key : keys) {
      if (auto found = model_.find(key)) return found;
      for (const char* name : {"rope_parameters", "attn_config", "ffn_config"}) {
        const auto section = model_.find(name);
        if (auto found = section && section->is_object() ? section->find(key) : std::nullopt) return found;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<JsonPlace> find_anywhere(Keys keys) const {
    if (auto found = find(keys)) return found;
    for (const std::string_view key : keys) {
      if (auto found = outer_.find(key)) return found;
    }
    return std::nullopt;
  }

  // Without a fallback, the size must be there and positive.
  [[nodiscard]] std::int64_t size(Keys keys, std::optional<std::int64_t> fallback = {}) const {
    const auto json = find(keys);
    if (!json && !fallback)
      model_.refuse(fmt::format("has no {}, which a model's config needs", quote(*keys.begin())));
    if (!json) return *fallback;
    const std::int64_t value = read_size(json->spelling(), json->key(), file_.name);
    if (value > widest || (value == 0 && fallback != 0))
      json->refuse(fmt::format("{} is out of range", value));
    return value;
  }

  [[nodiscard]] bool flag(Keys keys, bool fallback = false) const {
    const auto json = find(keys);
    return json ? read_flag(json->spelling(), json->key(), file_.name) : fallback;
  }

  [[nodiscard]] std::string word(Keys keys, const std::string& fallback) const {
    const auto json = find_anywhere(keys);
    return json ? lower_case(trim(json->text())) : fallback;
  }

  [[nodiscard]] bool is_one_of(Keys families) const { return std::ranges::count(families, family_) > 0; }

  [[nodiscard]] std::int64_t share(std::int64_t whole, std::string_view what) const {
    if (whole % tp_ != 0) model_.refuse(fmt::format("--tp {} does not divide its {} {}", tp_, whole, what));
    return whole / tp_;
  }

  [[nodiscard]] GemmRow layer(std::string_view module, bool bias = false) const {
    GemmRow row = quantized_layer(find_anywhere({"quantization_config"}), module, dtype_);
    if (bias) row.options.emplace_back("bias", 1);
    return row;
  }

  // ---- Attention

  // Every rank needs a whole key-value head, so with more ranks than heads they are replicated.
  [[nodiscard]] std::int64_t kv_heads(std::int64_t all_heads) const {
    const bool single = flag({"multi_query"}) && !flag({"new_decoder_architecture"});
    const std::int64_t all =
        single
            ? 1
            : size({"num_key_value_heads", "num_kv_heads", "kv_n_heads", "multi_query_group_num"}, all_heads);
    return tp_ % all == 0 ? 1 : share(all, "key-value heads");
  }

  [[nodiscard]] std::optional<std::int64_t> layers_whose_type(const auto& fits) const {
    const auto types = find({"layer_types"});
    if (!types) return std::nullopt;
    const auto counts = [&](const JsonPlace& type) { return fits(type.text()); };
    return std::min(layers_, std::ranges::count_if(types->items(), counts));
  }

  [[nodiscard]] std::int64_t attention_layers() const {
    const auto attends = [](std::string_view type) {
      return type.ends_with("attention") && type != "linear_attention";
    };
    return layers_whose_type(attends).value_or(layers_ / size({"full_attention_interval"}, 1));
  }

  [[nodiscard]] std::int64_t windowed_layers() const {
    if (const auto listed =
            layers_whose_type([](std::string_view type) { return type == "sliding_attention"; }))
      return *listed;
    if (family_.starts_with("qwen")) return layers_ - std::min(layers_, size({"max_window_layers"}, 0));
    const std::int64_t usual = family_ == "gemma2" ? 2 : family_.starts_with("gemma3") ? 6 : layers_ + 1;
    return layers_ - layers_ / size({"sliding_window_pattern"}, usual);
  }

  [[nodiscard]] Model::Attention attention() const {
    const std::int64_t all_heads = size({"num_attention_heads", "n_head", "n_heads"});
    Model::Attention found{.layers = attention_layers(), .heads = share(all_heads, "attention heads")};
    if (find({"kv_lora_rank"})) {  // prefill expands latent vectors into a key and a value for every head
      const std::int64_t rotary_dim = size({"qk_rope_head_dim"});
      found.latent = {size({"q_lora_rank"}, 0), size({"kv_lora_rank"}), rotary_dim};
      found.kv_heads = found.heads;
      found.head_dim = size({"qk_nope_head_dim"}) + rotary_dim;
      found.value_dim = size({"v_head_dim"});
      found.in = found.out = layer("self_attn");
    } else {
      found.kv_heads = kv_heads(all_heads);
      found.head_dim = size({"head_dim", "kv_channels"}, hidden_ / all_heads);
      if (found.head_dim == 0)
        model_.refuse("has more attention heads than its hidden size, and no head_dim");
      found.value_dim = size({"v_head_dim"}, found.head_dim);
      const bool bias = flag({"attention_bias", "use_bias", "enable_bias", "bias"}, has_classic_biases_);
      found.in = layer("self_attn", flag({"qkv_bias", "add_qkv_bias"}, bias || family_.starts_with("qwen2")));
      found.out = layer("self_attn", flag({"attention_out_bias"}, bias && !family_.starts_with("glm")));
    }
    found.norms_heads =
        flag({"use_qk_norm", "qk_layernorm"}, family_.starts_with("qwen3") || family_.starts_with("gemma3"));
    found.gates_output = flag({"attn_output_gate"}, family_ == "qwen3_next");
    found.causal = !is_one_of({"bert", "roberta"});
    if (found.causal && flag({"use_sliding_window"}, true)) found.window = size({"sliding_window"}, 0);
    if (found.window > 0) found.windowed_layers = std::min(found.layers, windowed_layers());
    return found;
  }

  // Latent attention rotates only a part of each query head, and one key that all heads share.
  [[nodiscard]] Model::Rope rope(const Model::Attention& attention) const {
    const auto& latent = attention.latent;
    const bool used =
        find({"rope_theta", "rope_parameters", "rotary_pct", "rotary_dim", "rotary_emb_base"}) ||
        family_ == "llama" || (family_ == "falcon" && !flag({"alibi"}));
    const std::int64_t without =
        attention.layers / size({"no_rope_layer_interval"}, is_llama4_ ? 4 : layers_ + 1);
    const std::int64_t whole = latent ? latent->rotary_dim : attention.head_dim;
    const auto fraction = find({"partial_rotary_factor", "rotary_pct"});
    const double part =
        fraction ? std::clamp(std::strtod(fraction->spelling().c_str(), nullptr), 0.0, 1.0) : 1;
    const auto pairs = static_cast<std::int64_t>(part * static_cast<double>(whole)) / 2;
    return {
        .layers = used ? attention.layers - without : 0,
        .kv_heads = latent ? 1 : attention.kv_heads,
        .head_dim = whole,
        .rotary_dim = size({"rotary_dim"}, 2 * std::max<std::int64_t>(1, pairs)),
        .interleaved = flag({"rope_interleave"},
                            latent || is_llama4_ || is_one_of({"gptj", "cohere", "cohere2", "glm", "glm4"}))};
  }

  // These leave the shapes as they are, but a caller must know.
  void note_omissions() const {
    const auto note = [&](bool has, std::string_view what) {
      if (has) file_.shapes.note(fmt::format("{}: no operator computes the model's {}", file_.name, what));
    };
    note(family_ == "gpt_oss", "attention sinks");
    note(find({"attn_logit_softcapping"}).has_value(), "soft cap on attention scores");
    note(flag({"alibi"}, is_one_of({"bloom", "mpt"})), "ALiBi slopes");
    note(attention_layers() < layers_,
         fmt::format("{} layers without attention, but for their norms and MLPs",
                     layers_ - attention_layers()));
  }

  // ---- MLPs and experts

  [[nodiscard]] bool is_gated() const {
    return !has_classic_biases_ && !is_one_of({"falcon", "mpt", "gptj", "nemotron", "starcoder2"});
  }

  [[nodiscard]] std::string function() const {
    return word({"hidden_activation", "hidden_act", "activation_function"}, is_gated() ? "silu" : "gelu");
  }

  [[nodiscard]] std::int64_t dense_width() const {
    return size({"intermediate_size_mlp", "intermediate_size", "ffn_hidden_size", "ffn_dim", "n_inner"},
                4 * hidden_);
  }

  [[nodiscard]] std::int64_t expert_count() const {
    return size({"n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts"}, 0);
  }

  [[nodiscard]] std::int64_t sparse_layers() const {
    if (expert_count() <= 1) return 0;
    if (const auto listed = find({"moe_layers"})) return std::min(layers_, std::ssize(listed->items()));
    const std::int64_t first = size({"first_k_dense_replace"}, 0), frequency = size({"moe_layer_freq"}, 1);
    const std::int64_t step = size({"decoder_sparse_step", "interleave_moe_layer_step"}, 1);
    std::vector<std::int64_t> dense;
    for (const JsonPlace& index : model_.items("mlp_only_layers")) dense.push_back(index.integer());
    std::int64_t count = 0;
    for (std::int64_t i = first; i < layers_; ++i) {
      if (i % frequency == 0 && (i + 1) % step == 0 && std::ranges::count(dense, i) == 0) ++count;
    }
    return count;
  }

  [[nodiscard]] std::int64_t expert_width() const {
    return size({"moe_intermediate_size", "intermediate_size"}, dense_width());
  }

  // Shared experts as wide as the others, and without a gate of their own, join them.
  [[nodiscard]] std::int64_t joined_experts() const {
    const bool alike = layer("shared_expert").a_type == layer("experts").a_type &&
                       layer("shared_expert").b_type == layer("experts").b_type;
    return alike ? size({"n_shared_experts", "num_shared_experts"}, 0) : 0;
  }

  [[nodiscard]] std::int64_t shared_width() const {
    const std::int64_t shared = size({"n_shared_experts", "num_shared_experts"}, 0) + (is_llama4_ ? 1 : 0) -
                                (file_.query.op.empty() ? joined_experts() : 0);
    return size({"shared_expert_intermediate_size"}, 0) + shared * expert_width();
  }

  [[nodiscard]] Model::Experts experts() const {
    const std::string method = word({"topk_method"}, "");
    const bool is_sigmoid_family =
        method == "noaux_tc" || family_ == "deepseek_v3" || family_.starts_with("glm4");
    const bool sigmoid = word({"scoring_func"}, is_sigmoid_family ? "sigmoid" : "") == "sigmoid";
    Model::Experts found{
        .layers = sparse_layers(),
        .count = std::max<std::int64_t>(expert_count(), 1),
        .top_k = size({"num_experts_per_tok", "experts_per_token", "moe_topk", "moe_top_k", "moe_k"}, 1),
        .width = share(expert_width(), expert_count() > 1 ? "columns of an expert" : "intermediate columns"),
        .router = {.a_type = dtype_, .out_type = sigmoid ? "f32" : ""},  // moe's logits_dtype
        .moe = {.types = layer("experts"), .function = function()}};
    MoeRow& moe = found.moe;
    if (joined_experts() > 0) moe.settings.emplace_back("shared_experts", joined_experts());
    if (sigmoid || method == "group_limited_greedy") {
      moe.settings.emplace_back("groups", size({"n_group"}, 1));
      moe.settings.emplace_back("top_groups", size({"topk_group"}, 1));
    }
    if (sigmoid) moe.settings.emplace_back("routing", Value::word("sigmoid"));
    if (!flag({"norm_topk_prob"}, true)) moe.settings.emplace_back("renormalize", 0);
    if (is_llama4_) moe.unsupported = "moe weighs the experts' outputs, not their inputs";
    if (family_ == "gpt_oss") {
      found.router.options.emplace_back("bias", 1);
      moe.unsupported = "moe's experts have no biases, and do not clamp their gates";
    }
    return found;
  }

  const ShapeFile& file_;
  JsonPlace outer_;
  JsonPlace model_;
  std::int64_t tp_ = file_.query.tp.value_or(1);
  std::string family_ = word({"model_type"}, "");
  bool is_llama4_ = family_.starts_with("llama4");
  std::string spelled_dtype_ = word({"torch_dtype", "dtype"}, "bf16");
  std::string dtype_{translate_type_name(spelled_dtype_).value_or(spelled_dtype_)};
  bool has_classic_biases_ =
      is_one_of({"gpt2", "gpt_bigcode", "gpt_neox", "opt", "bloom", "phi", "bert", "roberta"});
  std::int64_t hidden_ = size({"hidden_size", "n_embd", "d_model"});
  std::int64_t layers_ = size({"num_hidden_layers", "n_layer", "n_layers", "num_layers"});
};

}  // namespace

bool is_model_config(const Json& json) {
  const Json& model = text_model_of(json);
  return !json.contains("shapes") &&
         (model.contains("hidden_size") || model.contains("model_type") ||
          model.contains("num_attention_heads") || json.contains("architectures"));
}

Model read_model(const Json& json, const ShapeFile& file) { return ModelReader(json, file).read(); }

}  // namespace tb
