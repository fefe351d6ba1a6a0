// The tables of cases, compiled for NVIDIA. It needs no GPU.
#include <gtest/gtest.h>

#include <set>

#include "runtime/driver/chips.hpp"
#include "tests/kernels/on_nvrtc.hpp"
#include "tests/kernels/support/gemm_cases.hpp"

namespace tb::test {
namespace {

class PortableOnNvrtc : public OnNvrtc {
 protected:
  static constexpr std::array targets{"sm_80", "sm_89", "sm_90a"};

  static void expect_compiles(const Case& each, std::string_view target, std::string_view variant) {
    const OperatorSource op = each.source();
    const Problem problem = each.problem(op, typical_device(target));
    const Config config = most_promising(problem, variant).value_or(Config{op.definition->plain});
    EXPECT_TRUE(variant == "plain" || each.rows == Rows::skewed || config.variant != op.definition->plain)
        << each << ": " << variant;
    EXPECT_NO_THROW(compile_unit(unit_of(op, problem, config))) << each << ": " << variant;
  }
};

TEST_F(PortableOnNvrtc, EveryRowCaseCompiles) {
  for (int index = 0; const Case& each : row_table().of()) expect_compiles(each, targets[index++ % 3], "");
}

TEST_F(PortableOnNvrtc, TheModelsCasesCompile) {
  for (const Case& each : all_cases(Size::model)) {
    if (!each.target.starts_with("sm_")) continue;
    for (const char* variant : {"", "plain"}) expect_compiles(each, each.target, variant);
  }
}

// These take seconds each. So Hopper's variants get the cases that bring a new value of some option, and the
// portable ones, which the stand-in runs, each operator's first with and without fp8. TUNEBOOK_SAMPLES asks
// for all.
TEST_F(PortableOnNvrtc, EveryOptionOfAttentionDecodeAndMoeCompiles) {
  for (const auto& [table, portable] :
       {std::pair{&attention_table(), "flash"}, {&decode_table(), "tiled"}, {&moe_table(), "grouped"}}) {
    std::set<std::string> operators, settings;
    for (const Case& each : table->of()) {
      const OperatorSource op = each.source();
      const Shape shape = each.problem(op, typical_device("sm_90a")).shape();
      const std::size_t before = settings.size();
      for (std::size_t i = 0; i < shape.options.size(); ++i)
        settings.insert(op.definition->options[i].name + "=" + shape.options[i].to_string());
      const bool fp8 = each.shape.find("fp8") != std::string::npos;
      const bool is_first =
          operators.insert(each.op + (fp8 ? " with fp8" : "")).second || sample_factor() > 1;
      if (is_first) expect_compiles(each, fp8 ? "sm_89" : "sm_80", portable);
      if (!takes(each, "hopper"))
        expect_compiles(each, "sm_90a", portable);
      else if (is_first || settings.size() > before)
        expect_compiles(each, "sm_90a", "hopper");
    }
  }
}

TEST_F(PortableOnNvrtc, DecodeInClustersCompiles) {
  for (const int index : {1, 9}) expect_compiles(decode_table().cases[index], "sm_90a", "hopper_cluster");
}

TEST_F(PortableOnNvrtc, PagedPrefillCompiles) {
  expect_compiles(paged_prefill_table().cases[1], "sm_90a", "hopper");
  expect_compiles(paged_prefill_table().cases[2], "sm_89", "flash");
}

TEST_F(PortableOnNvrtc, EveryMemberOfTheGemmFamilyCompiles) {
  for (int member = 0; const std::string& options : gemm_family()) {
    const Problem problem =
        gemm_problem(typical_device(targets[member++ % 3]), options + " m=32 n=1024 k=1024");
    const Config config = sample_configs(problem, "tiled", 1, member).at(0);
    EXPECT_NO_THROW(compile_unit(unit_of(gemm(), problem, config))) << describe(problem.definition(), config);
  }
}

}  // namespace
}  // namespace tb::test
