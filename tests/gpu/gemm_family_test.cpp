// gemm's options on an NVIDIA GPU, against the reference.
#include <fmt/core.h>

#include <algorithm>

#include "spaces/support/hash.hpp"

#include "tests/gpu/gemm_fixture.hpp"
#include "tuner/vendor/baseline.hpp"

namespace tb::test {
namespace {

class HopperCase : public GemmOnHopper, public ::testing::WithParamInterface<HopperConfig> {};

// Small enough to run under compute-sanitizer.
TEST_P(HopperCase, MatchesTheReferenceTwice) {
  const Problem problem = problem_of(std::string{GetParam().shape});
  Bench bench{rig().harness(), problem, nullptr};
  const Expected expected = run_reference(problem, bench);
  const Plan plan =
      rig().plan(gemm(), problem, most_promising(problem, GetParam().variant, GetParam().params).value());
  EXPECT_EQ(bench.check(plan, expected, true).fault, std::nullopt);
}
INSTANTIATE_TEST_SUITE_P(Gemm, HopperCase, ::testing::ValuesIn(hopper_cases()));

class HopperOptions : public GemmOnHopper, public ::testing::WithParamInterface<std::string> {};

TEST_P(HopperOptions, SampledConfigsAreRightOnEveryShapeThatTheyAdmit) {
  const int samples = 3 * sample_factor();
  const auto problem_at = [&](std::string_view dims) {
    return problem_of(fmt::format("{} {}", dims, GetParam().substr(0, GetParam().find(" batch="))));
  };
  const Problem first = problem_at("m=328 n=1280 k=2176");
  const auto seed = static_cast<int>(hash_bytes(GetParam()) % 1000);
  std::vector<Config> configs = sample_configs(first, "hopper_persistent", samples, seed);
  std::ranges::copy(sample_configs(first, "hopper_split", samples, seed), std::back_inserter(configs));
  for (const char* variant : {"hopper_stream", "hopper_split_blocks", "hopper_persistent_narrow"})
    std::ranges::copy(sample_configs(first, variant, 1, seed), std::back_inserter(configs));
  if (GetParam().starts_with("dtype=f32") || GetParam().starts_with("dtype=fp8 b_dtype=mxfp4") ||
      (GetParam().starts_with("dtype=fp8") && GetParam().find("trans_") != std::string::npos))
    GTEST_SKIP() << "wgmma has no f32 and no 4-bit floats, and transposes only 16-bit operands";
  ASSERT_GE(configs.size(), samples);
  for (const std::string_view dims : {"m=328 n=1280 k=2176", "m=1 n=32 k=128", "m=7 n=1002 k=1280",
                                      "m=72 n=96 k=1152 batch=3", "m=2056 n=4384 k=384"}) {
    const Problem problem = problem_at(dims);
    Bench bench{rig().harness(), problem, nullptr};
    const Expected expected = run_reference(problem, bench);
    for (const Config& config : configs) {
      if (!problem.admits(config)) continue;
      ASSERT_EQ(bench.check(rig().plan(gemm(), problem, config), expected, true).fault, std::nullopt)
          << dims << ", " << describe(problem.definition(), config);
    }
  }
}
INSTANTIATE_TEST_SUITE_P(Small, HopperOptions, ::testing::ValuesIn(gemm_family()));
INSTANTIATE_TEST_SUITE_P(Large, HopperOptions, ::testing::ValuesIn(gemm_family(Size::large)));

TEST_F(GemmOnHopper, ReachesRowsBeyondTwoToTheThirtyOneElements) {
  Layout layout;
  for (const std::string& name : gemm().definition->strides) {
    layout.strides.push_back(name == "lda" || name == "ldc" ? 34'816 : name == "ldb" ? 208 : Layout::dense);
  }
  const Problem problem = {*gemm().definition, rig().device().info(),
                           problem_of("m=65536 n=72 k=201").shape(), layout};
  Bench bench{rig().harness(), problem, nullptr};
  const Expected expected = run_reference(problem, bench);
  for (const std::string_view variant : {"hopper_persistent", "hopper_split"}) {
    EXPECT_EQ(
        bench.check(rig().plan(gemm(), problem, most_promising(problem, variant).value()), expected, true)
            .fault,
        std::nullopt)
        << variant;
  }
}

// The tolerance must be tight enough for the check to mean something at the longest k.
TEST_F(GemmOnHopper, TheCheckCatchesSixteenDroppedProducts) {
  for (const std::string_view options : {"dtype=bf16", "dtype=fp8 activation=gated_silu"}) {
    const Problem problem = problem_of(fmt::format("m=64 n=512 k=28672 {}", options));
    const Config config = most_promising(problem, "hopper_persistent").value();
    Bench bench{rig().harness(), problem, nullptr};
    const Expected expected = run_reference(problem, bench);
    EXPECT_EQ(bench.check(rig().plan(gemm(), problem, config), expected, true).fault, std::nullopt);

    const Edit skip_sixteen{"Corner{k, row + first, batch}",
                            "Corner{k + (k == 28672 - slab_k ? 16 : 0), row + first, batch}"};
    EXPECT_NE(bench.check(rig().plan(gemm(), problem, config, skip_sixteen), expected, true).fault,
              std::nullopt)
        << options;
  }
}

// A comparison of speeds is fair only if the peer computes the same thing.
TEST_F(GemmOnNvidia, TheVendorBaselineComputesTheSameProduct) {
  std::vector<std::string_view> options{"dtype=bf16",
                                        "dtype=f16 bias=true activation=relu",
                                        "residual=true batch=3",
                                        "trans_a=true",
                                        "trans_b=true",
                                        "dtype=f32"};
  if (rig().device().info().sm == 90)
    options.insert(options.end(), {"dtype=fp8", "dtype=fp8 scale=token_channel"});
  for (const std::string_view each : options) {
    const Problem problem = problem_of(fmt::format("m=272 n=528 k=320 {}", each));
    Bench bench{rig().harness(), problem, nullptr};
    const Expected expected = run_reference(problem, bench);
    void* c = bench.arguments()[c_index].address;
    rig().device().fill(c, 0xFF, bench.operands()[c_index].bytes, stream());
    vendor_baselines(rig().device(), problem).at(0)(bench.arguments(), stream());
    EXPECT_EQ(wrong_elements(problem, c, expected), 0) << each;
  }
}

}  // namespace
}  // namespace tb::test
