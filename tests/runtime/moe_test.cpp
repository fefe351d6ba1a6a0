#include <tunebook/moe.hpp>

#include "tests/runtime/tuned.hpp"

namespace tb::test {
namespace {

TEST(TypedMoeCall, ReachesItsOperatorWithEveryArgumentInItsPlaceAndNeedsAWorkspace) {
  const InTemporaryFolder folder;
  output_of(
      {"tune", "--op", "moe", "--device", "cpu", "tokens=1", "hidden=1", "inner=1", "experts=2", "top_k=1"});
  const tunebook::Book book{"tunebook.db"};

  // Every gate is 32 or more, which silu leaves alone. The experts give 32, 64 and, the shared one, 128 times
  // x^2.
  constexpr std::uint16_t one = 0x3f80, two = 0x4000, four = 0x4080, thirty_two = 0x4200;
  const std::array<std::uint16_t, 3> x{one, 0, two}, down{one, one, four};
  const std::array<std::uint16_t, 6> logits{0, one, four, one, 0, four};
  const std::array<std::uint16_t, 6> gate_up{thirty_two, one, thirty_two, two, thirty_two, one};
  std::array<std::uint16_t, 5> y{};
  const tunebook::MoeCall call{.tokens = 2,
                               .hidden = 1,
                               .inner = 1,
                               .experts = 2,
                               .top_k = 1,
                               .shared_experts = 1,
                               .x = x.data(),
                               .logits = logits.data(),
                               .gate_up = gate_up.data(),
                               .down = down.data(),
                               .y = y.data(),
                               .routed_scale = 2,
                               .ldx = 2,
                               .ld_logits = 3,
                               .ldy = 4};
  const tunebook::Moe moe{book};
  EXPECT_THAT([&] { moe(call); }, testing::ThrowsMessage<tunebook::Error>(HasSubstr("workspace")));

  const std::size_t bytes = moe.workspace_size(call);
  alignas(256) std::array<std::byte, 2048> scratch{};
  ASSERT_LE(bytes, scratch.size());
  moe(call, {.workspace = scratch.data(), .workspace_bytes = bytes});
  EXPECT_THAT(y, ElementsAre(0x4380, 0, 0, 0, 0x4440));  // 2 * 64 + 128, and 4 * (2 * 32 + 128)
}

TEST(TypedMoeCall, TheRouterAloneGivesIdsAndWeights) {
  const InTemporaryFolder folder;
  output_of({"tune", "--op", "moe_route", "--device", "cpu", "tokens=1", "experts=3", "top_k=2"});
  constexpr std::uint16_t one = 0x3f80, four = 0x4080;
  const std::array<std::uint16_t, 7> logits{one, 0, one, four, 0, four, four};
  std::array<std::int32_t, 4> ids{};
  std::array<float, 4> weights{};
  tunebook::MoeRoute{tunebook::Book{"tunebook.db"}}({.tokens = 2,
                                                     .experts = 3,
                                                     .top_k = 2,
                                                     .logits = logits.data(),
                                                     .ids = ids.data(),
                                                     .routing_weights = weights.data(),
                                                     .routed_scale = 3,
                                                     .ld_logits = 4});
  EXPECT_THAT(ids, ElementsAre(0, 2, 1, 2));
  EXPECT_THAT(weights, testing::Each(testing::FloatEq(1.5F)));
}

}  // namespace
}  // namespace tb::test
