#include "spaces/support/text.hpp"
#include "tests/spaces/every_key.hpp"
#include "tests/tuner/import/shape_rows.hpp"

namespace tb {
namespace {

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
  EXPECT_THAT(list_in("GemmTunableOp_Half_TN,tn_3_1_2\n,tn_4_1_2").notes,
              ElementsAre(HasSubstr("passed over 1 of 2")));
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

TEST(ShapeTable, AitersMinusOneIsAnUnsupportedRow) {
  EXPECT_THAT(rows_in("token,model_dim,inter_dim,expert,topk\n4,256,128,8,2\n4,256,128,8,-1.0"),
              ElementsAre(testing::StartsWith("tokens=4"), testing::StartsWith("!tokens=4")));
}

TEST(ShapeSource, AFileOfAnotherKindGetsTheKindsThatAreRead) {
  for (const char* text : {"\x1f\x8b\x08", R"({"device_name": "A100", "tune_params": {}, "cache": {}})",
                           R"({"1": {"BLOCK_SIZE_M": 16}, "2": {"BLOCK_SIZE_M": 32}})", "some words"}) {
    EXPECT_THAT(refusal_of(text), HasSubstr("shapes are read from")) << text;
  }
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
