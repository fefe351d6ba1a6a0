// The portable variant for the NVIDIA targets that have no kernels of their own. It needs no GPU.
#include <gtest/gtest.h>

#include "runtime/driver/chips.hpp"
#include "tests/kernels/on_nvrtc.hpp"
#include "tests/kernels/support/decode_cases.hpp"

namespace tb::test {
namespace {

class PortableOnNvrtc : public OnNvrtc {
 protected:
  static constexpr std::array targets{"sm_80", "sm_89", "sm_90a"};
};

TEST_F(PortableOnNvrtc, EveryRowCaseCompiles) {
  for (int index = 0; const RowCase& each : row_cases()) {
    const OperatorSource op = each.source();
    const Problem problem = each.problem(op, typical_device(targets[index++ % 3]));
    const Config config = most_promising(problem).value_or(Config{op.definition->plain});
    EXPECT_NO_THROW(compile_unit(unit_of(op, problem, config))) << each.op << " " << each.shape;
  }
}

TEST_F(PortableOnNvrtc, TheCollectivesCompile) {
  for (const RowCase& each : {RowCase{"all_reduce", "n=1048576"}, RowCase{"reduce_scatter", "n=5 ranks=3"}}) {
    const OperatorSource op = each.source();
    const Problem problem = each.problem(op, typical_device("sm_80"));
    for (const Config& config : {most_promising(problem).value(), Config{op.definition->plain}})
      EXPECT_NO_THROW(compile_unit(unit_of(op, problem, config))) << each.op;
  }
}

TEST_F(PortableOnNvrtc, DecodeCompilesWithDirectCopiesAndWithFp8) {
  for (std::size_t index = 0; index < targets.size(); ++index) {
    const RowCase& each = decode_cases()[index];
    const OperatorSource op = each.source();
    const Problem problem = each.problem(op, typical_device(targets[index]));
    EXPECT_NO_THROW(compile_unit(unit_of(op, problem, most_promising(problem, "tiled").value())))
        << each.shape;
  }
}

TEST_F(PortableOnNvrtc, DecodeCompilesForHopper) {
  for (const std::size_t index : {0, 5}) {
    const RowCase& each = decode_cases()[index];
    const OperatorSource op = each.source();
    const Problem problem = each.problem(op, typical_device("sm_90a"));
    EXPECT_NO_THROW(compile_unit(unit_of(op, problem, most_promising(problem, "hopper").value())))
        << each.shape;
  }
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
