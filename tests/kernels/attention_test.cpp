#include <gtest/gtest.h>

#include "runtime/driver/chips.hpp"
#include "tests/kernels/on_nvrtc.hpp"
#include "tests/kernels/support/attention_cases.hpp"

namespace tb::test {
namespace {

class AttentionOnCpu : public testing::Test {
 protected:
  static Rig& rig() {
    static Rig shared{open_device(Backend::cpu, 0)};
    return shared;
  }
};

TEST_F(AttentionOnCpu, PlainMatchesFloat64) {
  for (const AttentionCase& each : attention_cases()) {
    for (const bool backward : {false, true}) EXPECT_EQ(check_attention(rig(), each, backward, "plain"), "");
  }
}

TEST_F(AttentionOnCpu, AWindowOneKeyTooWideIsCaught) {
  for (const bool backward : {false, true})
    EXPECT_NE(check_attention(rig(), attention_cases()[2], backward, "plain", 1, {"window - 1", "window"}),
              "");
}

using AttentionOnNvrtc = OnNvrtc;

TEST_F(AttentionOnNvrtc, TheTiledVariantsCompile) {
  for (const bool backward : {false, true}) {
    for (const auto& [target, variant] : {std::pair{"sm_80", "flash"}, {"sm_90a", "hopper"}}) {
      const OperatorSource& op = attention_operator(backward);
      const Problem problem = problem_with_rows(*op.definition, typical_device(target),
                                                "tokens=2048 heads=64 kv_heads=8 head_dim=64", Rows::dense);
      EXPECT_NO_THROW(compile_unit(unit_of(op, problem, most_promising(problem, variant).value())));
    }
  }
}

}  // namespace
}  // namespace tb::test
