#include <gtest/gtest.h>

#include "runtime/driver/chips.hpp"
#include "tests/kernels/support/gemm_cases.hpp"

namespace tb::test {
namespace {

Rig& cpu_rig() {
  static Rig rig{open_device(Backend::cpu, 0)};
  return rig;
}

class GemmOnCpu : public testing::TestWithParam<int> {
 protected:
  [[nodiscard]] static std::string options() { return gemm_family()[GetParam()]; }
  [[nodiscard]] static bool has_int4() { return has_4_bit_weights(options()); }
};

TEST_P(GemmOnCpu, EveryVariantMatchesFloat64OnARaggedShapeWithSkewedRows) {
  GemmCase many{cpu_rig(), options() + (has_int4() ? " m=67 n=270 k=640" : " m=67 n=270 k=601"),
                Rows::skewed};
  for (const char* variant : {"plain", "reference", "cpu_tiled"}) {
    EXPECT_EQ(many.fault_of_sample(variant, 1, GetParam()), "");
  }
  GemmCase few{cpu_rig(), options() + (has_int4() ? " m=3 n=70 k=1152" : " m=3 n=70 k=1111"), Rows::skewed};
  EXPECT_EQ(few.fault_of_sample("cpu_dot", 1, GetParam()), "");
}

INSTANTIATE_TEST_SUITE_P(Family, GemmOnCpu, testing::Range(0, static_cast<int>(gemm_family().size())));

TEST(GemmOnCpuEdges, AnEmptySumLeavesTheBiasAndTheResidual) {
  GemmCase empty{cpu_rig(), "dtype=f16 bias=true activation=gelu residual=true m=2 n=5 k=0"};
  for (const char* variant : {"plain", "reference", "cpu_tiled", "cpu_dot"}) {
    EXPECT_EQ(empty.fault_of_sample(variant, 1, 1), "");
  }
}

TEST(GemmOnCpuEdges, TheCheckCatchesOneDroppedProductAtTheLongestK) {
  GemmCase longest{cpu_rig(), "dtype=bf16 m=4 n=64 k=28672"};
  const Config config = most_promising(longest.problem(), "cpu_dot").value();
  EXPECT_EQ(longest.fault_of(config), "");
  const std::string convert = "block.convert_a(tokens[i], i, k0)";
  EXPECT_NE(longest.fault_of(config, {convert, convert + ", tokens[i].at[5] *= k0 > 0"})
                .find("the reference gives"),
            std::string::npos);
}

// Code for wider vectors than this CPU's is compiled only.
TEST(GemmOnCpuEdges, OtherVectorWidthsCompileAndRun) {
  const DeviceInfo& host = cpu_rig().device().info();
  if (!host.target.starts_with("x86")) GTEST_SKIP() << "only x86-64 has several widths";
  const std::string settings = "dtype=f16 m=5 n=70 k=1100";
  GemmCase on_host{cpu_rig(), settings};
  for (const char* target : {"x86-64", "x86-64-v4"}) {
    const Problem problem = gemm_problem(typical_device(target), settings);
    for (const char* variant : {"cpu_tiled", "cpu_dot"}) {
      const Config config = most_promising(problem, variant).value();
      const Plan plan = cpu_rig().plan(gemm(), problem, config);
      if (runs_on(target, host)) {
        EXPECT_EQ(on_host.fault_of(plan), "") << target << " " << variant;
      }
    }
  }
}

TEST(GemmOnCpuEdges, TheLastRowOfTensorsWithMoreThanTwoToThe31ElementsIsRight) {
  for (const char* variant : {"plain", "reference", "cpu_tiled", "cpu_dot"}) {
    EXPECT_EQ(far_corner_product(cpu_rig(), variant, 3, 5), 15) << variant;
  }
}

}  // namespace
}  // namespace tb::test
