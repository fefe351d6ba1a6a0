// Choosing configs by the time of a whole chain of calls.
#include "tuner/trial/chain.hpp"

#include <gmock/gmock.h>

namespace tb::test {
namespace {

using Chosen = std::vector<std::size_t>;

ChainChoice choose(const Chosen& counts, const std::function<double(const Chosen&)>& us, Chosen roomy = {}) {
  roomy.resize(counts.size());
  return choose_in_chain(counts, roomy, [&](const std::vector<Chosen>& choices) {
    std::vector<double> times(choices.size());
    std::ranges::transform(choices, times.begin(), us);
    return times;
  });
}

TEST(Chain, ALinkChangesAgainOnceItsNeighbourHasMadeRoom) {
  // The first link's third config is slow, unless the last link has its second.
  const ChainChoice choice = choose({3, 1, 2}, [](const Chosen& chosen) {
    return 100.0 - 2.0 * static_cast<double>(chosen[2]) +
           (chosen[0] == 0                     ? 0
            : chosen[0] == 2 && chosen[2] == 1 ? -5
                                               : 1);
  });
  EXPECT_EQ(choice.chosen, (Chosen{2, 0, 1}));
  EXPECT_EQ(choice.before_us, 100);
  EXPECT_EQ(choice.after_us, 93);
}

TEST(Chain, FindsTwoConfigsThatPayOnlyTogetherIfBothLeaveRoom) {
  const auto us = [](const Chosen& chosen) {
    return chosen[0] != chosen[1] ? 101 : chosen[0] == 0 ? 100 : 95;
  };
  EXPECT_EQ(choose({2, 2}, us).after_us, 100);
  EXPECT_EQ(choose({2, 2}, us, {1, 1}).after_us, 95);
}

TEST(Chain, KeepsTheWinnersForAGainWithinTheNoise) {
  const auto us = [](const Chosen& chosen) { return chosen[0] == 1 ? 99.9 : 100; };
  EXPECT_EQ(choose({2, 2}, us).chosen, (Chosen{0, 0}));
}

TEST(Chain, KeepsTheWinnersIfTheGainDoesNotRepeat) {
  bool is_lucky = true;
  const ChainChoice choice = choose({2}, [&](const Chosen& chosen) {
    return chosen[0] == 0 ? 100 : std::exchange(is_lucky, false) ? 90 : 101;
  });
  EXPECT_EQ(choice.chosen, Chosen{0});
  EXPECT_EQ(choice.after_us, choice.before_us);
}

}  // namespace
}  // namespace tb::test
