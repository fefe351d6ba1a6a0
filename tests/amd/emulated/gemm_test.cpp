#include <gtest/gtest.h>

#include <algorithm>

#include "tests/amd/emulated/standin.hpp"
#include "tests/kernels/support/gemm_on_gpu.hpp"

namespace tb::test {
namespace {

class EmulatedGemm : public testing::TestWithParam<std::string_view> {
 protected:
  // `tiled` on MI300X gets the whole family. Otherwise a chip gets every `stride`th member, from its own
  // start. Each further kind of weights goes to one chip, in `tiled` and in `skinny`.
  static void expect_family(std::string_view variant, int stride) {
    const auto chip = std::ranges::find(emulated_targets, GetParam()) - emulated_targets.begin();
    for (int member = 0; member < std::ssize(gemm_family()); ++member) {
      const bool is_usual = (GetParam() == "gfx942" && variant == "tiled") || (member + chip) % stride == 0;
      const bool is_own = (variant == "tiled" || variant == "skinny") &&
                          (member + chip + std::ssize(variant)) % std::ssize(emulated_targets) == 0;
      const bool chosen = member < first_kind_of_weights ? is_usual : is_own;
      if ((!chosen && sample_factor() == 1) ||
          !serves(rig().device().info(), variant == "ragged" ? "tiled" : variant, member))
        continue;
      ASSERT_EQ(variant == "ragged" ? check_ragged_family_member(rig(), member)
                                    : check_family_member(rig(), variant, member),
                "");
    }
  }

  static Rig& rig() { return emulated(GetParam()); }
};

TEST_P(EmulatedGemm, TiledMatchesFloat64) { expect_family("tiled", 3); }
TEST_P(EmulatedGemm, TiledTakesOddSizesStridesAndAlignments) { expect_family("ragged", 5); }
TEST_P(EmulatedGemm, SkinnyMatchesFloat64) { expect_family("skinny", 3); }
TEST_P(EmulatedGemm, DotMatchesFloat64) { expect_family("dot", 4); }

TEST_P(EmulatedGemm, PingPongMatchesFloat64) {
  if (!serves(rig().device().info(), "ping_pong", 0)) GTEST_SKIP() << "it is for CDNA3 and CDNA4";
  expect_family("ping_pong", 3);
}

TEST_P(EmulatedGemm, PlainAndReferenceMatchFloat64) {
  const int member = GetParam() == "gfx942" ? 5 : static_cast<int>(GetParam().back()) % 12;
  for (const char* variant : {"plain", "reference"})
    ASSERT_EQ(check_family_member(rig(), variant, member), "");
}

TEST_P(EmulatedGemm, TheMostPromisingConfigForALargeShapeIsRight) {
  const Problem large = gemm_problem(rig().device().info(), "m=8192 n=8192 k=8192");
  EXPECT_EQ(GemmCase(rig(), "m=300 n=520 k=328").fault_of(most_promising(large).value()), "");
}

TEST(EmulatedGemmEdges, BothScaledInstructionsMatchFloat64) {
  Rig& rig = emulated("gfx950");
  GemmCase gated{rig, gemm_family().back() + " m=50 n=72 k=608", Rows::padded};
  GemmCase plain{rig, "dtype=fp8 b_dtype=mxfp4 out_dtype=f32 m=19 n=100 k=2080"};
  const Config small = most_promising(gated.problem(), "scaled", "MMA_SIZE=16 BLOCK_M=32 SPLIT_K=1").value();
  const Config large =
      most_promising(plain.problem(), "scaled", "MMA_SIZE=32 PREFETCH=4 SPLIT_K=2 STAGGER=1").value();
  EXPECT_EQ(gated.fault_of(small), "");
  EXPECT_EQ(plain.fault_of(large), "");
  EXPECT_NE(gated.fault_of(small, {"lowest_byte = 0", "lowest_byte = 1"}).find("the reference gives"),
            std::string::npos);
}

TEST(EmulatedGemmEdges, TheLastRowOfTensorsWithMoreThanTwoToThe31ElementsIsRight) {
  for (const char* variant : {"tiled", "skinny"}) {
    EXPECT_EQ(far_corner_product(emulated("gfx942"), variant, 3, 5), 15) << variant;
  }
}

INSTANTIATE_TEST_SUITE_P(Chips, EmulatedGemm, testing::ValuesIn(emulated_targets),
                         [](const auto& each) { return std::string{each.param}; });

}  // namespace
}  // namespace tb::test
