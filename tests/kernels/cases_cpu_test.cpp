// `plain` on the CPU, against float64; and that each table's check can fail.
#include <gtest/gtest.h>

#include "spaces/support/error.hpp"
#include "tests/kernels/support/cases.hpp"

namespace tb::test {
namespace {

std::string fault_on_cpu(const Case& each, const Edit& edit = {}) {
  static Rig rig{open_device(Backend::cpu, 0)};
  return check_case(rig, each, {"plain"}, 1, edit);
}

class CaseOnCpu : public testing::TestWithParam<Case> {};

TEST_P(CaseOnCpu, PlainMatchesFloat64) { EXPECT_EQ(fault_on_cpu(GetParam()), ""); }

INSTANTIATE_TEST_SUITE_P(Small, CaseOnCpu, testing::ValuesIn(all_cases(Size::small)));

TEST(AttentionOnCpu, AWindowOneKeyTooWideIsCaught) {
  for (const char* op : {"attention", "attention_backward"})
    EXPECT_NE(
        fault_on_cpu({op, "tokens=420 heads=2 kv_heads=1 head_dim=64 window=70"}, {"window - 1", "window"}),
        "");
}

TEST(DecodeOnCpu, OneKeyTooFewIsCaught) {
  EXPECT_NE(fault_on_cpu({"mla_decode", "batch=3 heads=16 context=150"}, {"- 1 - token", "- token"}), "");
}

TEST(MoeOnCpu, EveryFewTokensMatchFloat64) {
  for (int tokens = 1; tokens <= 9; ++tokens)
    EXPECT_EQ(fault_on_cpu({"moe", fmt::format("tokens={} hidden=40 inner=24 experts=8 top_k=2", tokens)}),
              "");
}

TEST(MoeOnCpu, EightDroppedProductsOfAModelsWidthAreCaught) {
  const Case wide{"moe", "tokens=4 hidden=7168 inner=16 experts=2 top_k=2"};
  EXPECT_EQ(fault_on_cpu(wide), "");
  EXPECT_NE(fault_on_cpu(wide, {"of_run +=", "if (k != 64 || i >= 8) of_run +="}), "");
}

TEST(RowsOnCpu, AVarianceAboutTheWrongMeanIsCaught) {
  EXPECT_NE(fault_on_cpu({"layernorm", "tokens=2 width=100"}, {"x - mean;", "x;"}), "");
}

}  // namespace
}  // namespace tb::test
