#include <gtest/gtest.h>

#include "runtime/driver/chips.hpp"
#include "tests/kernels/on_nvrtc.hpp"
#include "tests/kernels/support/moe_cases.hpp"

namespace tb::test {
namespace {

class MoeOnCpu : public testing::Test {
 protected:
  static Rig& rig() {
    static Rig shared{open_device(Backend::cpu, 0)};
    return shared;
  }
};

TEST_F(MoeOnCpu, PlainMatchesFloat64) {
  for (const MoeCase& each : moe_cases()) EXPECT_EQ(check_moe_case(rig(), each, "plain"), "");
  for (int tokens = 1; tokens <= 9; ++tokens) {
    const MoeCase few{fmt::format("tokens={} hidden=40 inner=24 experts=8 top_k=2", tokens)};
    EXPECT_EQ(check_moe_case(rig(), few, "plain"), "");
  }
}

TEST_F(MoeOnCpu, EightDroppedProductsOfAModelsWidthAreCaught) {
  const MoeCase wide{"tokens=4 hidden=7168 inner=16 experts=2 top_k=2"};
  EXPECT_EQ(check_moe_case(rig(), wide, "plain"), "");
  EXPECT_NE(check_moe_case(rig(), wide, "plain", 1, {"of_run +=", "if (k != 64 || i >= 8) of_run +="}), "");
}

using MoeOnNvrtc = OnNvrtc;

TEST_F(MoeOnNvrtc, TheTunedVariantsCompile) {
  for (const auto& [target, variant, index] : {std::tuple{"sm_90a", "hopper", 0}, {"sm_80", "grouped", 1}}) {
    const Problem problem =
        problem_with_rows(*moe().definition, typical_device(target), moe_cases()[index].shape, Rows::dense);
    EXPECT_NO_THROW(compile_unit(unit_of(moe(), problem, most_promising(problem, variant).value())));
  }
}

}  // namespace
}  // namespace tb::test
