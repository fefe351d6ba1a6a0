// A model's attention. A token count is one sequence's length in prefill, and the batch in decode.
#include "spaces/support/error.hpp"
#include "tuner/import/model_shapes.hpp"

namespace tb {

void ModelShapes::add_prefill(const Model::Attention& attention) const {
  Shapes shapes{
      asked_ == "attention_backward" ? asked_ : "attention",
      true,
      attention.layers,
      {{"heads", attention.heads}, {"kv_heads", attention.kv_heads}, {"head_dim", attention.head_dim}}};
  if (attention.value_dim != attention.head_dim)
    shapes.settings.emplace_back("value_dim", attention.value_dim);
  if (attention.window > 0) shapes.settings.emplace_back("window", attention.window);
  if (!attention.causal) shapes.settings.emplace_back("causal", 0);
  if (attention.has_sinks) shapes.settings.emplace_back("sinks", 1);
  if (attention.is_capped) shapes.settings.emplace_back("capped", 1);
  if (shapes.op == "attention_backward" && (attention.has_sinks || attention.is_capped))
    shapes.lacking = no_such_operator("attention_backward with sinks or a soft cap");
  if (const auto width = std::max(attention.head_dim, attention.value_dim); width > 256)
    shapes.lacking = no_such_operator(fmt::format("{} with heads of {}", shapes.op, width));
  add(std::move(shapes));
}

void ModelShapes::add_decode(const Model::Attention& attention) const {
  constexpr std::int64_t usual_context = 4096;
  Shapes common{
      .calls = attention.layers,
      .settings = {{"heads", attention.heads}, {"context", std::min(model_.positions, usual_context)}},
      .for_each_token = {"batch", 1}};
  if (asked_.empty() || file_.query.tokens.empty()) common.most_tokens = largest_batch;

  Shapes latent = common;
  latent.op = "mla_decode";
  latent.used = attention.latent.has_value();
  if (const auto& rows = attention.latent; rows && (rows->kv_rank != 512 || rows->rotary_dim != 64))
    latent.lacking =
        no_such_operator(fmt::format("mla_decode with rows of {} + {}", rows->kv_rank, rows->rotary_dim));
  add(std::move(latent));

  const std::int64_t width = attention.value_dim;
  Shapes paged = common;
  paged.op = "paged_attention";
  paged.used = attention.causal && !attention.latent;
  paged.settings.insert(paged.settings.end(), {{"kv_heads", attention.kv_heads}, {"head_dim", width}});
  if (attention.window > 0) paged.settings.emplace_back("window", attention.window);
  if (attention.has_sinks) paged.settings.emplace_back("sinks", 1);
  if (attention.is_capped) paged.settings.emplace_back("capped", 1);
  if (width % 8 != 0 || width > 256 || (paged.used && width != attention.head_dim))
    paged.lacking = no_such_operator(fmt::format("paged_attention with heads of {}", attention.head_dim));
  add(paged);

  // A server's step: chunks of prompts beside decodes, in a cache of the size that recordings are tuned at.
  paged.op = "paged_prefill";
  paged.used = false;
  paged.for_each_token.first = "tokens";
  paged.most_tokens = Shapes{}.most_tokens;
  std::erase_if(paged.settings, [](const auto& setting) { return setting.first == "context"; });
  paged.settings.insert(paged.settings.begin(), {{"batch", 16}, {"context", 16384}, {"pages", 4096}});
  if (!paged.lacking.empty())
    paged.lacking = no_such_operator(fmt::format("paged_prefill with heads of {}", attention.head_dim));
  add(std::move(paged));
}

}  // namespace tb
