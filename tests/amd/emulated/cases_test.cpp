// The tables of cases on the stand-in. Each table's cases go round the chips that differ for its kernels.
#include "tests/kernels/support/cases.hpp"

#include <gtest/gtest.h>

#include "tests/amd/emulated/standin.hpp"

namespace tb::test {
namespace {

// The chips differ in how a lane's sums become the next product's operand. A case takes seconds, so only two
// of the forward pass alone, and two in both passes, run unless TUNEBOOK_SAMPLES asks for more.
TEST(EmulatedAttention, FlashMatchesFloat64) {
  constexpr std::array targets{"gfx90a", "gfx942", "gfx1100", "gfx950", "gfx1201", "gfx908"};
  for (std::size_t count = 0; const Case& each : attention_table().of()) {
    const std::size_t index = count++ / 2;
    if (each.rows == Rows::skewed || (sample_factor() == 1 && index != 0 && index != 3 && index != 4))
      continue;
    EXPECT_EQ(check_case(emulated(targets[index % targets.size()]), each, {"flash"}), "");
  }
}

TEST(EmulatedAttention, PingPongMatchesFloat64) {
  constexpr std::array targets{"gfx942", "gfx950", "gfx942", "gfx90a"};
  for (std::size_t count = 0; const Case& each : attention_table().of()) {
    if (each.op != "attention" || each.rows == Rows::skewed) continue;
    const std::size_t index = count++;
    if (sample_factor() == 1 && index != 0 && index != 1 && index != 4) continue;
    EXPECT_EQ(check_case(emulated(targets[index % targets.size()]), each, {"ping_pong"}), "");
  }
}

TEST(EmulatedAttention, TheReferenceMatchesFloat64) {
  EXPECT_EQ(check_case(emulated("gfx942"), attention_table().of().back(), {"reference"}), "");
}

TEST(EmulatedAttention, FlashMatchesFloat64OverAPagedCache) {
  constexpr std::array targets{"gfx942", "gfx1100", "gfx942", "gfx1201"};
  for (std::size_t index = 0; const Case& each : paged_prefill_table().of())
    EXPECT_EQ(check_case(emulated(targets[index++ % targets.size()]), each, {"flash"}), "");
}

TEST(EmulatedDecode, TheTunedVariantMatchesFloat64) {
  constexpr std::array targets{"gfx942", "gfx1100", "gfx942",  "gfx1201",
                               "gfx950", "gfx90a",  "gfx1100", "gfx942"};
  for (std::size_t index = 0; const Case& each : decode_table().of())
    EXPECT_EQ(check_case(emulated(targets[index++ % targets.size()]), each, {"tiled"}), "");
}

TEST(EmulatedDecode, TheVariantsForCdnaMatchFloat64) {
  constexpr std::array targets{"gfx942", "gfx942", "gfx950", "gfx942", "gfx90a"};
  for (std::size_t index = 0; const Case& each : decode_table().of()) {
    const char* variant = each.op == "mla_decode" ? "many_heads" : "streaming";
    EXPECT_EQ(check_case(emulated(targets[index++ % targets.size()]), each, {variant}), "");
  }
}

// The configs that the other tests draw may leave these out.
TEST(EmulatedDecode, TransposingReadsMatchFloat64) {
  const Edit always{"#if TRANSPOSING_READS", "#if 1"};
  EXPECT_EQ(check_case(emulated("gfx950"), {"mla_decode", "batch=1 heads=20 context=40"}, {"many_heads"}, 1,
                       always),
            "");
  EXPECT_EQ(check_case(emulated("gfx950"), {"attention", "tokens=70 heads=1 kv_heads=1 head_dim=80"},
                       {"ping_pong"}, 1, always),
            "");
}

TEST(EmulatedDecode, AKernelThatLetsUnusedSlotsInIsCaught) {
  const Edit one_more{"first_key, end_key);", "first_key, end_key + 1);"};
  EXPECT_NE(check_case(emulated("gfx942"), decode_table().cases[0], {"tiled"}, 1, one_more), "");
}

TEST(EmulatedMoe, GroupedMatchesFloat64) {
  constexpr std::array targets{"gfx1100", "gfx942", "gfx1201", "gfx942", "gfx950"};
  for (std::size_t index = 0; const Case& each : moe_table().of())
    EXPECT_EQ(check_case(emulated(targets[index++ % targets.size()]), each, {"grouped"}), "");
}

TEST(EmulatedMoe, StreamingMatchesFloat64) {
  constexpr std::array targets{"gfx942", "gfx942", "gfx950"};
  for (std::size_t index = 0; const Case& each : moe_table().of()) {
    if (!takes(each, "streaming")) continue;
    EXPECT_EQ(check_case(emulated(targets[index++ % targets.size()]), each, {"streaming"}), "");
  }
}

TEST(EmulatedMoe, ScaledMatchesFloat64) {
  for (const Case& each : moe_table().of()) {
    if (!takes(each, "scaled")) continue;
    EXPECT_EQ(check_case(emulated("gfx950"), each, {"scaled"}, 2), "");
  }
}

TEST(EmulatedMoe, AWaveRoutesAsFloat64Does) {
  EXPECT_EQ(check_case(emulated("gfx942"), routing_table().cases[0], {"wave"}), "");
  EXPECT_EQ(check_case(emulated("gfx1100"), routing_table().cases[1], {"wave"}), "");
}

// A chip of each wave size and kind of 8-bit float.
TEST(EmulatedRows, TheTunedVariantsMatchFloat64) {
  constexpr std::array targets{"gfx942", "gfx1100", "gfx942", "gfx950"};
  for (std::size_t index = 0; const Case& each : row_table().of()) {
    Rig& rig = emulated(targets[++index % targets.size()]);
    std::vector<std::string> variants = tuned_variants(each, rig.device().info());
    if (index % 7 == 0) variants.emplace_back("plain");
    EXPECT_EQ(check_case(rig, each, variants), "");
  }
}

}  // namespace
}  // namespace tb::test
