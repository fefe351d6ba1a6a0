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

// With one sequence, the three batches have 2048, 513 and 256 tokens.
TEST(DecodeOnCpu, AWideTableIsCheckedOnALongARaggedAndAShortBatch) {
  const auto fault_at = [](const char* pages, int length) {
    return fault_on_cpu(
        {"paged_attention",
         fmt::format("batch=1 heads=1 kv_heads=1 head_dim=8 context=4096 pages={}", pages)},
        {"clamped(entry, context)", fmt::format("entry == {} ? 0 : clamped(entry, context)", length)});
  };
  for (const int length : {2048, 513, 256}) EXPECT_NE(fault_at("128", length), "") << length;
  EXPECT_NE(fault_at("0", 4096), "");
  EXPECT_EQ(fault_at("0", 512), "");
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
