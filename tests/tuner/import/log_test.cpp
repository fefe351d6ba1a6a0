#include "tests/tuner/import/shape_rows.hpp"

namespace tb {
namespace {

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
              ElementsAre("m=2 n=1280 k=512 dtype=bf16 out_dtype=f32 bias=1 activation=gelu_tanh x1",
                          "m=20 n=30 k=10 batch=6 dtype=f32 residual=1 trans_a=1 trans_b=1 x12",
                          "m=4 n=8 k=2 dtype=f16 x1", "!n=1000 x1", "m=5 n=96 k=64 dtype=fp8 x32",
                          "m=2 n=3 k=1 dtype=f32 x4"));
  EXPECT_THAT(list_in("rocblas-bench -f gemm -r h -m 8 -n 4 -k 2 --beta 0.5").entries[0].unsupported,
              HasSubstr("beta"));
  EXPECT_EQ(refusal_of("ok\nhipblaslt-bench -m 1 -n 2"), "file: line 2: has no k");
  EXPECT_THAT(refusal_of("- { function: matmul, M: [1"), HasSubstr("line 1: is not valid YAML"));
}

constexpr std::string_view logged_call =
    "hipblaslt-bench --api_method c -m 1280 -n 2 -k 512 --lda 512 --transA T --a_type bf16_r --d_type "
    "bf16_r\n";
constexpr std::string_view logged_row = "GemmTunableOp_Half_TN,tn_6144_24_4096_ld_4096_4096_6144\n";

TEST(Log, KindsOfLinesMixAndOnlyCountsAreCounts) {
  const auto with_prefix = [](std::string_view prefix) {
    return rows_in(fmt::format("{0}{1}{0}{2}", prefix, logged_call, logged_row));
  };
  EXPECT_THAT(with_prefix("      3 "),
              ElementsAre("m=2 n=1280 k=512 dtype=bf16 x3", "m=24 n=6144 k=4096 dtype=f16 x3"));
  EXPECT_EQ(with_prefix("3 [rank 1] "), with_prefix("      3 "));
  for (const char* prefix : {"", "1740830401 ", "7: ", "2025-03-01 12:00:01 ", "(Worker pid=77) "}) {
    EXPECT_THAT(with_prefix(prefix),
                ElementsAre("m=2 n=1280 k=512 dtype=bf16 x1", "m=24 n=6144 k=4096 dtype=f16 x1"))
        << prefix;
  }
}

TEST(Log, ABadLineIsCountedAndNeverBecomesAShape) {
  for (const char* line :
       {"hipblaslt-bench --api_method c -m 4096 -n 16 -k 10\n", "rocblas-bench -f gemm -m 4096 -n 16 -k 10",
        "GemmTunableOp_Half_TN,tn_4096_16_10", "rocblas-bench -m 40rocblas-bench -m 8 -n 8 -k 8\n",
        "GemmTunableOp_Half_TN,tn_40\n", "- { function: matmul, M: [1\n",
        "function matmul_kernel finished: {M: 64, N: 4, K: 4}\n"}) {
    const ShapeList list = list_in(fmt::format("{}{}{}", logged_call, logged_row, line));
    EXPECT_EQ(list.entries.size(), 2) << line;
    EXPECT_THAT(list.notes, testing::Contains(HasSubstr("passed over 1 of 3 lines"))) << line;
  }
  const ShapeList unended = list_in(fmt::format("{0}{0}", logged_row).substr(0, 2 * logged_row.size() - 1));
  EXPECT_EQ(unended.entries.at(0).calls, 2);
}

TEST(Log, Tf32IsNamed) {
  for (const char* line :
       {"GemmTunableOp_tf32_NN,nn_48_96_16", "hipblaslt-bench -m 8 -n 8 -k 8 -r f32_r --compute_type xf32_r"})
    EXPECT_THAT(list_in(line).notes, ElementsAre(HasSubstr("TF32"))) << line;
}

}  // namespace
}  // namespace tb
