#include <map>

#include "spaces/support/text.hpp"
#include "tests/spaces/every_key.hpp"
#include "tuner/import/readers.hpp"

namespace tb {
namespace {

using Rows = std::vector<std::string>;

// "qkv: m=1 n=8 k=8 dtype=bf16 x80", after a "!" if nothing can run it.
Rows spelled(const ShapeList& list) {
  Rows rows;
  for (const ShapeEntry& entry : list.entries) {
    std::string row = (entry.unsupported.empty() ? "" : "!") + (entry.name.empty() ? "" : entry.name + ": ");
    for (const auto& [name, value] : entry.settings) row += name + '=' + value.to_string() + ' ';
    rows.push_back(fmt::format("{}x{}", row, entry.calls));
  }
  return rows;
}

ShapeList list_in(std::string_view text, const ShapeQuery& query = {}, const std::string& name = "file") {
  ShapeCollector shapes;
  read_shape_text(text, {name, query, shapes});
  return shapes.finish();
}

Rows rows_in(std::string_view text, const ShapeQuery& query = {}) { return spelled(list_in(text, query)); }
std::string refusal_of(std::string_view text, const ShapeQuery& query = {}) {
  return rejection([&] { list_in(text, query); });
}
std::string sample(const std::string& name) { return read_file("tests/tuner/import/samples/" + name); }

TEST(ShapeJson, ListsExpandAndRangesAreKept) {
  const ShapeList list = list_in(sample("shapes.json"));
  EXPECT_THAT(spelled(list),
              ElementsAre("qkv: m=1 n=64 k=32 x80", "qkv: m=1 n=128 k=32 x80", "qkv: m=8 n=64 k=32 x80",
                          "qkv: m=8 n=128 k=32 x80", "m=1 n=8 k=8 x1"));
  EXPECT_EQ(list.entries[4].range->to, 99);
  EXPECT_EQ(list.entries[4].place, "file: shape 2");
  EXPECT_THAT(rows_in(R"([{"n": 8.0, "m": "4", "captured": true}, {"m": 4, "n": 8, "calls": 0.5}])"),
              ElementsAre("n=8 m=4 x1.5"));
}

TEST(ShapeJson, MistakesNameTheShape) {
  EXPECT_EQ(refusal_of(R"([{"m": 1}, {"m": []}])"), "file: shape 2: m: the list is empty");
  EXPECT_THAT(refusal_of(R"([{"m": 1, "calls": -1}])"), HasSubstr("shape 1: calls"));
  EXPECT_THAT(refusal_of(R"([{"m": 1e30}])"), HasSubstr("does not fit in 64 bits"));
  EXPECT_THAT(refusal_of(R"([{"m": {"from": 9, "to": 1}}])"), HasSubstr("from <= to"));
  EXPECT_THAT(refusal_of(R"([{"m": 1, "m": 2}])"), HasSubstr("is repeated"));
  EXPECT_THAT(refusal_of(R"([{"m": 1},])"), HasSubstr("line 1, column 11"));
  const std::string thousand = Json(std::vector<int>(1000, 1)).dump();
  EXPECT_THAT(refusal_of(fmt::format(R"([{{"m": {0}, "n": {0}, "k": {0}}}])", thousand)),
              HasSubstr("limit of 500000 shapes"));
}

TEST(ShapeSource, ABareNameFindsABundledListAndFilesAddUp) {
  const ShapeList list = read_shapes({.files = {"llama70b.json", "llama70b"}});
  ASSERT_EQ(list.entries.size(), 96);
  EXPECT_EQ(list.entries[0].calls, 160);
  EXPECT_THAT(list.notes[0], HasSubstr("bundled"));
  EXPECT_THAT(rejection([] { read_shapes({.files = {"lama.json"}}); }), HasSubstr("llama70b.json"));
}

TEST(ShapeTable, TypesBiasAndCallsCarryOver) {
  EXPECT_THAT(
      rows_in(sample("table.csv")),
      ElementsAre("m=1 n=1280 k=8192 dtype=bf16 x2", "m=16 n=1280 k=8192 dtype=f16 out_dtype=f32 bias=1 x1",
                  "m=4 n=64 k=128 dtype=e4m3fnuz x1",
                  testing::StartsWith("!m=4 n=64 k=128 dtype=torch.float8_e5m2")));
  EXPECT_THAT(rows_in("B,M,N,K,q_dtype_w\n16,1,2,3,torch.float8_e4m3fn"),
              ElementsAre("m=1 n=2 k=3 batch=16 dtype=e4m3fn scale=token_channel x1"));
  EXPECT_THAT(spelled(list_in("M,N,K\n1,2,3", {}, "a8w8_blockscale_gemm.csv")),
              ElementsAre("m=1 n=2 k=3 dtype=fp8 scale=block x1"));
  EXPECT_THAT(rows_in("token,model_dim,inter_dim,expert\n1,2,3,4"),
              ElementsAre("!tokens=1 hidden=2 inner=3 experts=4 dtype=bf16 x1"));
}

TEST(ShapeTable, ReadsFilesAsPeopleSaveThem) {
  for (const char* text :
       {"\xef\xbb\xbfm,n,k,dtype\r\n7,8192,64,bf16\r\n", "K; DType ;N;M\n64;bf16_r;8192,0;7\n;;;\n",
        "Our \"new shapes, March\n\nm\tn\tk\n\n7\t8 192\t64.0\t\n",
        "m,n,k,,\r7,\"8,192\",6.4e1,,\rm,n,k\r# end",
        "sep=;\n\"m\";\"n\";\"k\";dtype\n\"7\";\"8.192,00\";\"64\";BFloat16"}) {
    EXPECT_THAT(rows_in(text), ElementsAre("m=7 n=8192 k=64 dtype=bf16 x1")) << text;
  }
}

TEST(ShapeTable, WhatIsAmbiguousNamesItsLine) {
  EXPECT_THAT(refusal_of("m;n;k\n\n1;8,192;3"),
              AllOf(HasSubstr("file: line 3"), HasSubstr("may group thousands")));
  EXPECT_THAT(refusal_of("m;n;k\n1;32.000;3"), HasSubstr("may group thousands"));
  EXPECT_THAT(refusal_of("m,n,k\n1,8,192,3"), HasSubstr("line 2: has 4 cells"));
  EXPECT_THAT(refusal_of("m,n,k\n1,2"), HasSubstr("line 2: has no k"));
  EXPECT_THAT(refusal_of("m,n,k\n1,-2,3"), HasSubstr(R"(line 2: n is "-2")"));
  EXPECT_THAT(refusal_of("m,n,k,M\n1,2,3,4"), HasSubstr("mean the same"));
  EXPECT_THAT(refusal_of("m,n,k,transA\n1,2,3,T"), HasSubstr("column-major"));
  EXPECT_THAT(refusal_of("m,n,k,name\n1,2,3,\"open\n4,5,6,b"), HasSubstr("line 2: a quote is not closed"));
  EXPECT_THAT(refusal_of("m,n\n1,2"), HasSubstr("no CSV header with m, n and k"));
}

TEST(ShapeSource, NoRowIsTakenForACommentOrForNoise) {
  EXPECT_THAT(rows_in("name,m,n,k\n#1,1,2,3\n# a remark"), ElementsAre("#1: m=1 n=2 k=3 dtype=bf16 x1"));
  EXPECT_THAT(refusal_of("m,n,k\n#N/A,2,3"), HasSubstr(R"(line 2: m is "#N/A")"));
  EXPECT_THAT(rows_in("tn_3_1_2,GemmTunableOp_Half_TN"), ElementsAre("m=1 n=3 k=2 dtype=f16 x1"));
  EXPECT_THAT(refusal_of("GemmTunableOp_Half_TN,tn_3_1_2\n,tn_4_1_2"),
              HasSubstr("line 2: has sizes, but no operation"));
}

TEST(TunableOp, ItsNCountsTokens) {
  EXPECT_THAT(rows_in(sample("tunableop.csv")),
              ElementsAre("m=24 n=6144 k=4096 dtype=bf16 x1",
                          "m=20 n=30 k=10 dtype=f32 bias=1 trans_a=1 trans_b=1 x1",
                          "m=256 n=64 k=128 batch=12 dtype=f16 trans_b=1 x1",
                          "m=16 n=512 k=256 dtype=e4m3fn out_dtype=f16 scale=token_channel bias=1 x1",
                          "!m=8 n=8 k=8 dtype=double x1"));
  EXPECT_THAT(refusal_of("\nGemmTunableOp_Half_TN,tn_1_2"), HasSubstr("line 2"));
}

TEST(BlasLog, CommandsAndYamlAreFoundAmongOtherLines) {
  const ShapeList list = list_in(sample("blas.log"));
  EXPECT_THAT(spelled(list),
              ElementsAre("m=2 n=1280 k=512 dtype=bf16 out_dtype=f32 bias=1 activation=gelu x1",
                          "m=20 n=30 k=10 batch=6 dtype=f32 residual=1 trans_a=1 trans_b=1 x12",
                          testing::StartsWith("!m=4 n=8 k=2 dtype=f16"), "!n=1000 x1",
                          "m=5 n=96 k=64 dtype=fp8 x32", "m=2 n=3 k=1 dtype=f32 x4"));
  EXPECT_THAT(list.entries[2].unsupported, HasSubstr("alpha"));
  EXPECT_EQ(refusal_of("ok\nhipblaslt-bench -m 1 -n 2"), "file: line 2: has no k");
  EXPECT_THAT(refusal_of("- { function: matmul, M: [1"), HasSubstr("line 1: is not valid YAML"));
}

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
    "v_head_dim": 128, "rope_theta": 1e4, "first_k_dense_replace": 1, "n_routed_experts": 8, "intermediate_size": 768,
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
  EXPECT_THAT(list.notes, ElementsAre(HasSubstr("soft cap"), HasSubstr("3 layers without attention")));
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

TEST(ShapeSource, AUsersOperatorGetsShapesFromTablesAndModels) {
  const ShapeQuery query{
      .op = "every_key", .tokens = {3}, .definition = parse_definition(every_key_text(), "")};
  EXPECT_THAT(rows_in("Cols,Rows,Bias\n8,2,yes", query), ElementsAre("bias=1 rows=2 cols=8 x1"));
  EXPECT_THAT(rows_in(sample("model.json"), query), ElementsAre("every_key: rows=3 cols=512 dtype=f16 x10"));
  ShapeQuery namesake = query;
  namesake.op = "rmsnorm";
  EXPECT_THAT(rows_in(sample("model.json"), namesake), ElementsAre(HasSubstr("rows=3 cols=512")));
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
              testing::Contains("shared_gate_up: m=1 n=16384 k=5120 dtype=bf16 x48"));
  EXPECT_THAT(
      model_rows("openai--gpt-oss-120b", 1),
      IsSupersetOf(
          {"o: m=1 n=2880 k=4096 dtype=bf16 bias=1 x36",
           "!moe: tokens=1 hidden=2880 inner=2880 experts=128 top_k=4 dtype=bf16 w_dtype=mxfp4 x36"}));
  EXPECT_THAT(model_rows("mistralai--Mixtral-8x7B-v0.1", 8),
              testing::Contains("moe: tokens=1 hidden=4096 inner=1792 experts=8 top_k=2 dtype=bf16 x32"));
}

TEST(ShapeTable, AitersExpertsAreShapesOfMoe) {
  const std::string start = "tokens=4 hidden=64 inner=32 experts=8 top_k=2 dtype=bf16 ";
  EXPECT_THAT(
      rows_in("token,model_dim,inter_dim,expert,topk,act_type,dtype,q_dtype_w,q_type,use_g1u1\n"
              "4,64,32,8,2,ActivationType.Gelu,torch.bfloat16,torch.bfloat16,QuantType.No,1\n"
              "4,64,32,8,2,ActivationType.Silu,torch.bfloat16,torch.float8_e4m3fnuz,QuantType.per_Token,1\n"
              "4,64,32,8,2,ActivationType.Silu,torch.bfloat16,torch.int8,QuantType.per_Tensor,1\n"
              "4,64,32,8,2,ActivationType.Silu,torch.bfloat16,torch.bfloat16,QuantType.No,0\n"),
      testing::ElementsAre(start + "function=gelu x1", start + "w_dtype=e4m3fnuz scale=channel x1",
                           "!" + start + "w_dtype=i8 scale=tensor x1", "!" + start + "x1"));
}

TEST(PublicShapes, NoRowOfATableOrLogIsLost) {
  SKIP_WITHOUT_PUBLIC_DATA();
  for (const auto& file : std::filesystem::recursive_directory_iterator(public_data("shapes"))) {
    if (!file.is_regular_file() || file.path().extension() == ".json" || file.path().extension() == ".yaml")
      continue;
    const std::string text = read_file(file.path());
    double rows = file.path().parent_path().filename() == "aiter" ? -1 : 0;
    for (const std::string_view line : split(text, "\r\n"))
      rows += trim(line).empty() || line.starts_with("Validator") ? 0 : 1;
    for (const ShapeEntry& entry : read_shapes({.files = {file.path()}}).entries) rows -= entry.calls;
    EXPECT_EQ(rows, 0) << file.path();
  }
}

}  // namespace
}  // namespace tb
