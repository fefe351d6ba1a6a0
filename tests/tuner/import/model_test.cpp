#include "tests/tuner/import/shape_rows.hpp"

namespace tb {
namespace {

TEST(ModelConfig, HeadsAreReplicatedAndQuantizedLayersKeepTheirTypes) {
  EXPECT_THAT(rows_in(sample("model.json"), {.op = "gemm", .tp = 4, .tokens = {3}}),
              ElementsAre("qkv: m=3 n=512 k=512 dtype=f16 bias=1 x10", "o: m=3 n=512 k=256 dtype=f16 x10",
                          "gate_up: m=3 n=1024 k=512 dtype=f16 b_dtype=i4 group_size=64 zero_points=1 x10",
                          "down: m=3 n=512 k=512 dtype=f16 b_dtype=i4 group_size=64 zero_points=1 x10",
                          "lm_head: m=3 n=251 k=512 dtype=f16 x1"));
  EXPECT_THAT(rows_in(sample("model.json"), {.tokens = {3}}),
              testing::Contains("rmsnorm: tokens=3 width=512 residual=1 dtype=f16 x20"));
  EXPECT_THAT(refusal_of(sample("model.json"), {.tp = 3}), HasSubstr("--tp 3 does not divide its"));
  EXPECT_THAT(refusal_of(R"({"model_type": "llama"})"), HasSubstr(R"(has no "hidden_size")"));
}

TEST(ModelConfig, AttentionGetsTheModelsWindowsAndLatentWidths) {
  const std::string start = R"({"hidden_size": 512, "num_hidden_layers": 3, "num_attention_heads": 8, )";
  EXPECT_THAT(
      rows_in(start + R"("num_key_value_heads": 2, "sliding_window": 16, "layer_types":
                ["sliding_attention", "full_attention", "sliding_attention"]})",
              {.tp = 4, .tokens = {99}}),
      testing::IsSupersetOf(
          {"attention: tokens=99 heads=2 kv_heads=1 head_dim=64 dtype=bf16 x1",
           "attention: tokens=99 heads=2 kv_heads=1 head_dim=64 window=16 dtype=bf16 x2",
           "paged_attention: batch=99 heads=2 context=4096 kv_heads=1 head_dim=64 window=16 dtype=bf16 x2"}));
  EXPECT_THAT(
      rows_in(start + R"("kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
                "v_head_dim": 128, "sliding_window": 16, "use_sliding_window": false})",
              {.op = "attention_backward", .tokens = {9}}),
      ElementsAre(
          "attention_backward: tokens=9 heads=8 kv_heads=8 head_dim=192 value_dim=128 dtype=bf16 x3"));
}

TEST(ModelConfig, TheRowOperatorsGetTheModelsWidthsWhetherItUsesThemOrNot) {
  const std::string phi =
      R"({"model_type": "phi", "hidden_size": 2560, "num_hidden_layers": 32, "num_attention_heads": 32,
    "intermediate_size": 10240, "hidden_act": "gelu_new", "partial_rotary_factor": 0.4, "rope_theta": 1e4,
    "max_position_embeddings": 2048, "torch_dtype": "float16"})";
  EXPECT_THAT(
      rows_in(phi, {.tp = 2, .tokens = {3}}),
      testing::IsSupersetOf(
          {"layernorm: tokens=3 width=2560 residual=1 dtype=f16 x64",
           "rope: tokens=3 heads=16 kv_heads=16 head_dim=80 table_rows=2048 rotary_dim=32 dtype=f16 x32",
           "all_reduce: n=7680 ranks=2 dtype=f16 x64",
           "activation: tokens=3 width=5120 function=gelu_tanh gated=0 dtype=f16 x32"}));
  EXPECT_THAT(rows_in(phi, {.op = "rmsnorm_backward", .tokens = {3}}),
              testing::Contains("rmsnorm_backward: tokens=3 width=2560 dtype=f16 x1"));
  EXPECT_THAT(rows_in(phi, {.op = "quantize", .tokens = {3}}),
              testing::Contains("quantize: tokens=3 width=10240 out_dtype=fp8 scale=token dtype=f16 x32"));
}

TEST(ModelConfig, WhatOneOperatorWritesIsWhatTheNextReads) {
  const Rows rows = rows_in(R"({"model_type": "deepseek_v3", "hidden_size": 1024, "num_hidden_layers": 3,
    "num_attention_heads": 4, "q_lora_rank": 256, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
    "v_head_dim": 128, "rope_theta": 1e4, "first_k_dense_replace": 1, "n_routed_experts": 8, "intermediate_size": 768, "n_shared_experts": 0,
    "quantization_config": {"quant_method": "fp8", "activation_scheme": "static"}})",
                            {.tp = 2, .tokens = {5, 999}});
  const std::string to_fp8 = " out_dtype=fp8 scale=tensor dynamic=0 dtype=bf16 x";
  EXPECT_THAT(
      rows, testing::IsSupersetOf(Rows{
                "rmsnorm: tokens=5 width=256 dtype=bf16 x3", "rmsnorm: tokens=5 width=512 dtype=bf16 x3",
                "quantize: tokens=5 width=1024" + to_fp8 + "4", "quantize: tokens=5 width=256" + to_fp8 + "6",
                "quantize: tokens=5 width=512" + to_fp8 + "3", "quantize: tokens=5 width=384" + to_fp8 + "1",
                "q_absorb: m=5 n=512 k=128 batch=2 dtype=bf16 x3",
                "v_absorb: m=5 n=128 k=512 batch=2 dtype=bf16 x3",
                "router: m=5 n=8 k=1024 dtype=bf16 out_dtype=f32 x2"}));
  EXPECT_THAT(rows,
              testing::Each(testing::Not(testing::AnyOf(HasSubstr("cache"), HasSubstr("absorb: m=999")))));
}

TEST(ModelConfig, HeadsAreNormalizedAndWhatNoOperatorComputesIsNamed) {
  const ShapeList list = list_in(R"({"model_type": "qwen3_next", "hidden_size": 512, "num_hidden_layers": 4,
    "num_attention_heads": 8, "num_key_value_heads": 2, "rms_norm_eps": 1e-6, "attn_logit_softcapping": 50,
    "layer_types": ["linear_attention", "linear_attention", "linear_attention", "full_attention"]})",
                                 {.tokens = {3}});
  EXPECT_THAT(spelled(list), testing::IsSupersetOf({"rmsnorm: tokens=24 width=64 dtype=bf16 x1",
                                                    "rmsnorm: tokens=6 width=64 dtype=bf16 x1",
                                                    "qkv: m=3 n=1280 k=512 dtype=bf16 x1"}));
  EXPECT_THAT(list.notes, testing::Contains(HasSubstr("\"linear_attention\" in 3 of its 4 layers")));
  EXPECT_THAT(spelled(list),
              testing::Contains(testing::AllOf(testing::StartsWith("attention: "), HasSubstr("capped="))));
}

TEST(ModelConfig, SizesAreFoundInTheirSections) {
  EXPECT_THAT(
      rows_in(R"({"model_type": "dbrx", "d_model": 512, "n_layers": 2, "n_heads": 8, "max_seq_len": 99,
    "attn_config": {"kv_n_heads": 2}, "rope_parameters": {"partial_rotary_factor": 0.25},
    "ffn_config": {"ffn_hidden_size": 96, "moe_num_experts": 16, "moe_top_k": 4}})",
              {.tokens = {3}}),
      testing::IsSupersetOf(
          {"moe: tokens=3 hidden=512 inner=96 experts=16 top_k=4 dtype=bf16 x2",
           "rope: tokens=3 heads=8 kv_heads=2 head_dim=64 table_rows=99 rotary_dim=16 dtype=bf16 x2"}));
}

Rows model_rows(const std::string& model, std::int64_t tp) {
  return spelled(read_shapes(
      {.files = {public_data("shapes/huggingface/" + model + "_config.json")}, .tp = tp, .tokens = {1}}));
}

TEST(PublicShapes, ModelsGiveTheWidthsOfTheirWeights) {
  SKIP_WITHOUT_PUBLIC_DATA();
  using testing::IsSupersetOf;
  EXPECT_THAT(
      model_rows("meta-llama--Meta-Llama-3.1-70B", 8),
      IsSupersetOf({"qkv: m=1 n=1280 k=8192 dtype=bf16 x80", "o: m=1 n=8192 k=1024 dtype=bf16 x80",
                    "gate_up: m=1 n=7168 k=8192 dtype=bf16 x80", "down: m=1 n=8192 k=3584 dtype=bf16 x80"}));
  // The three GEMMs also stand in AITER's list for this model.
  EXPECT_THAT(
      model_rows("deepseek-ai--DeepSeek-V3", 8),
      IsSupersetOf({"kv_a: m=1 n=576 k=7168 dtype=fp8 scale=block x61",
                    "q_b: m=1 n=3072 k=1536 dtype=fp8 scale=block x61",
                    "gate_up: m=1 n=4608 k=7168 dtype=fp8 scale=block x3",
                    "moe: tokens=1 hidden=7168 inner=256 experts=256 top_k=8 shared_experts=1 groups=8 "
                    "top_groups=4 routing=sigmoid dtype=bf16 w_dtype=fp8 scale=block x58"}));
  EXPECT_THAT(model_rows("Qwen--Qwen3-30B-A3B", 8),
              AllOf(testing::Contains("qkv: m=1 n=768 k=2048 dtype=bf16 x48"),
                    testing::Not(testing::Contains(HasSubstr("gate_up")))));
  EXPECT_THAT(model_rows("meta-llama--Llama-4-Scout-17B-16E-Instruct", 1),
              testing::Contains("moe: tokens=1 hidden=5120 inner=8192 experts=16 top_k=1 shared_experts=1 "
                                "routing=given weights_on_input=1 dtype=bf16 x48"));
  EXPECT_THAT(model_rows("openai--gpt-oss-120b", 1),
              IsSupersetOf({"o: m=1 n=2880 k=4096 dtype=bf16 bias=1 x36",
                            "moe: tokens=1 hidden=2880 inner=2880 experts=128 top_k=4 biases=1 dtype=bf16 "
                            "w_dtype=mxfp4 function=clamped_swiglu x36"}));
  EXPECT_THAT(model_rows("openai--gpt-oss-120b", 8),
              testing::Contains(testing::StartsWith("moe: tokens=1 hidden=2880 inner=384 ")));
  EXPECT_THAT(model_rows("mistralai--Mixtral-8x7B-v0.1", 8),
              testing::Contains("moe: tokens=1 hidden=4096 inner=1792 experts=8 top_k=2 dtype=bf16 x32"));
}

// A config with four layers, and these further keys.
std::string small_model(std::string_view family, std::string_view keys) {
  return fmt::format(
      R"({{"model_type": "{}", "hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2,
    "num_hidden_layers": 4, "intermediate_size": 512, "vocab_size": 1000, "torch_dtype": "bfloat16", {}}})",
      family, keys);
}
ShapeList small_list(std::string_view family, std::string_view keys, const std::string& op = "",
                     std::int64_t tp = 1) {
  return list_in(small_model(family, keys), {.op = op, .tp = tp, .tokens = {1}});
}
using testing::Contains;
using testing::Not;

TEST(ModelConfig, NothingThatShapesALayerHasASilentDefault) {
  const std::string experts = R"("num_experts": 16, "moe_intermediate_size": 128)";
  EXPECT_THAT(spelled(small_list("kimi_linear", experts + R"(, "num_experts_per_token": 4)")),
              Contains(HasSubstr("experts=16 top_k=4")));
  const ShapeList without_top_k = small_list("qwen3_moe", experts);
  EXPECT_THAT(spelled(without_top_k),
              AllOf(Contains(HasSubstr("router")), Not(Contains(HasSubstr("top_k")))));
  EXPECT_THAT(without_top_k.notes,
              ElementsAre(HasSubstr(R"(has no "num_experts_per_tok")"), HasSubstr("TUNEBOOK_RECORD")));
  const ShapeList scoring = small_list(
      "deepseek_v3", experts + R"(, "num_experts_per_tok": 2, "scoring_func": "sqrtsoftplus")", "moe");
  EXPECT_THAT(spelled(scoring), ElementsAre(HasSubstr("routing=given")));
}

TEST(ModelConfig, AnUnknownFamilyIsReadWithANote) {
  const ShapeList list = small_list("novel", R"("vision_config": {"depth": 2}, "index_topk": 64)", "gemm");
  EXPECT_EQ(spelled(list), spelled(small_list("llama", R"("a": 0)", "gemm")));
  EXPECT_THAT(list.notes, ElementsAre(HasSubstr("\"novel\" is an unknown family"), HasSubstr("indexer"),
                                      HasSubstr("vision tower"), HasSubstr("TUNEBOOK_RECORD")));
  EXPECT_THAT(rows_in(R"({"model_type": "resnet", "depths": [3, 4]})"), ElementsAre("!model: x1"));
}

TEST(ModelConfig, EachLayerHasItsOwnBlocks) {
  const std::string experts =
      R"("n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128, )";
  const ShapeList hybrid = small_list("nemotron_h", experts + R"("hybrid_override_pattern": "ME*E")");
  EXPECT_THAT(spelled(hybrid),
              AllOf(Contains("qkv: m=1 n=512 k=256 dtype=bf16 x1"), Not(Contains(HasSubstr("up: m="))),
                    Contains(testing::MatchesRegex("moe: .* inner=128 .* function=relu2 x2"))));
  EXPECT_THAT(hybrid.notes, Contains(HasSubstr("\"Mamba\" in 1 of its 4 layers")));
  EXPECT_THAT(
      spelled(small_list("mimo_v2_flash", experts + R"("moe_layer_freq": [0, 1, 1, 1])")),
      AllOf(Contains("down: m=1 n=256 k=512 dtype=bf16 x1"), Contains(testing::MatchesRegex("moe: .* x3"))));
  EXPECT_THAT(
      rows_in(
          R"({"model_type": "nemotron-nas", "hidden_size": 256, "num_attention_heads": 8, "num_hidden_layers": 2,
    "block_configs": [{"attention": {"n_heads_in_group": 4}, "ffn": {"ffn_mult": 3.0}},
                      {"attention": {"no_op": true}, "ffn": {"ffn_mult": 1.5}}]})",
          {.tokens = {1}}),
      testing::IsSupersetOf({"attention: tokens=1 heads=8 kv_heads=2 head_dim=32 dtype=bf16 x1",
                             "down: m=1 n=256 k=512 dtype=bf16 x1",
                             "activation: tokens=1 width=256 function=silu gated=1 dtype=bf16 x1"}));
}

TEST(ModelConfig, EachModuleOfEachLayerHasItsOwnQuantization) {
  const auto rows_without = [](std::string_view pattern) {
    return spelled(small_list(
        "llama",
        fmt::format(R"("quantization_config": {{"quant_method": "compressed-tensors", "ignore": ["{}"],
      "config_groups": {{"g": {{"targets": ["Linear"], "weights": {{"num_bits": 4, "type": "int", "group_size": 128}}}}}}}})",
                    pattern),
        "gemm"));
  };
  for (const char* mlp : {R"(re:.*mlp\\.(gate|up|down)_proj.*)", "*.mlp.*", "model.layers.*.mlp", "mlp"}) {
    EXPECT_THAT(rows_without(mlp), testing::IsSupersetOf({"qkv: m=1 n=512 k=256 dtype=bf16 b_dtype=i4 x4",
                                                          "gate_up: m=1 n=1024 k=256 dtype=bf16 x4"}))
        << mlp;
  }
  EXPECT_THAT(rows_without("model.layers.2.mlp.down_proj"),
              testing::IsSupersetOf(
                  {"down: m=1 n=256 k=512 dtype=bf16 b_dtype=i4 x3", "down: m=1 n=256 k=512 dtype=bf16 x1"}));
  EXPECT_THAT(rows_without("v_proj"), testing::IsSupersetOf({"qk: m=1 n=384 k=256 dtype=bf16 b_dtype=i4 x4",
                                                             "v: m=1 n=128 k=256 dtype=bf16 x4"}));
  EXPECT_EQ(rows_without("mlp.gate"), rows_without("lm_head"));
}

TEST(ModelConfig, WeightsMayBeQuantizedAlone) {
  const auto qkv_with = [](std::string_view weights) {
    const std::string keys = fmt::format(R"("quantization_config": {{"quant_method": "compressed-tensors",
      "config_groups": {{"g": {{"targets": ["Linear"], "weights": {{{}}}}}}}}})",
                                         weights);
    return spelled(small_list("llama", keys, "gemm")).front();
  };
  const std::string start = "qkv: m=1 n=512 k=256 dtype=bf16 b_dtype=";
  EXPECT_EQ(qkv_with(R"("num_bits": 4, "type": "int", "strategy": "channel")"), start + "i4 group_size=0 x4");
  EXPECT_EQ(qkv_with(R"("num_bits": 4, "type": "float", "group_size": 32)"), start + "mxfp4 x4");
  EXPECT_EQ(qkv_with(R"("num_bits": 8, "type": "float", "strategy": "channel")"),
            start + "fp8 scale=channel x4");
  EXPECT_THAT(qkv_with(R"("num_bits": 4, "type": "float", "group_size": 16)"), testing::StartsWith("!"));
}

TEST(ModelConfig, AServersOtherCallsAreListedOnRequest) {
  const char* keys =
      R"("num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128, "head_dim": 64,
    "norm_topk_prob": true, "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]})";
  EXPECT_THAT(spelled(small_list("qwen3_moe", keys, "moe_route")),
              ElementsAre("moe_route: tokens=1 experts=8 top_k=2 logits_dtype=bf16 x4"));
  EXPECT_THAT(spelled(small_list("qwen3_moe", keys, "moe")),
              ElementsAre(Not(HasSubstr("a_dtype")), HasSubstr("a_dtype=fp8")));
  EXPECT_THAT(spelled(small_list("qwen3_moe", keys, "paged_prefill")),
              ElementsAre("paged_prefill: tokens=1 batch=16 context=16384 pages=4096 heads=4 kv_heads=2 "
                          "head_dim=64 dtype=bf16 x4"));
}

TEST(ModelConfig, AShardThatCutsTheBlocksOfScalesIsNamed) {
  const char* keys =
      R"("head_dim": 128, "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 384,
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]})";
  EXPECT_THAT(small_list("qwen3_moe", keys, "", 2).notes,
              ElementsAre(HasSubstr("192 in the experts, which cuts")));
  EXPECT_THAT(small_list("qwen3_moe", keys).notes, ElementsAre());
}

TEST(ModelConfig, AFolderIsReadWithTheFileBesideItsConfig) {
  EXPECT_THAT(spelled(read_shapes({.files = {"tests/tuner/import/fp8_model"}, .tokens = {1}})),
              testing::IsSupersetOf(
                  {"qkv: m=1 n=512 k=256 dtype=fp8 x4", "lm_head: m=1 n=1000 k=256 dtype=bf16 x1"}));
}

TEST(ModelConfig, ForVllmALayersCallsFormAChainInTheOrderInWhichTheyRun) {
  const ShapeList list =
      read_shapes({.files = {"tests/tuner/import/fp8_model"}, .tokens = {4, 4096}, .engine = "vllm"});
  std::map<std::size_t, std::string> chain;
  for (const ShapeEntry& entry : list.entries) {
    for (const auto& [number, position] : entry.in_chains) {
      EXPECT_EQ(number, 0);  // 4096 tokens have none
      chain[position] = entry.name.substr(std::string_view{"vllm/"}.size());
    }
  }
  std::string names;
  for (const auto& [position, name] : chain) names += name + ' ';
  EXPECT_EQ(names, "norm qkv rope attention quantize o norm gate_up quantize down ");
}

TEST(ModelConfig, IsReadAsPythonReadsIt) {
  std::string many;
  for (int key = 0; key < 2000; ++key) many += fmt::format(R"("{}": "NaN", )", key);
  EXPECT_EQ(spelled(small_list(
                "llama", many + R"("limit": [NaN, -Infinity, Infinity], "head_dim": 32, "head_dim": 128)")),
            spelled(small_list("llama", R"("head_dim": 128)")));
}

}  // namespace
}  // namespace tb
