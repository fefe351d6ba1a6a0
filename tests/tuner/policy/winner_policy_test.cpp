#include "tuner/policy/winner_policy.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>

namespace tb {
namespace {

using testing::ElementsAre;

class Policy : public testing::Test {
 protected:
  // A trial with no time has failed.
  const TrialRow* trial(const std::string& config, std::optional<double> us, std::int64_t at = 200) {
    return standings_.trials.emplace_back(&rows_.emplace_back(TrialRow{
        .config = config, .status = std::string{us ? status::ok : status::crashed}, .us = us, .at = at}));
  }
  void set_winner(const std::string& config, double us, std::int64_t at = 100) {
    winner_ = {.us = us, .at = at};
    standings_.winner = &winner_;
    standings_.winner_config = config;
    standings_.winner_is_current = true;
  }
  [[nodiscard]] std::vector<std::string> round() const {
    std::vector<std::string> configs;
    for (const TrialRow* each : finalists(standings_)) configs.push_back(each->config);
    return configs;
  }

  std::deque<TrialRow> rows_;
  WinnerRow winner_;
  Standings standings_;
};

TEST_F(Policy, AtMostThreeThatCameCloseMeetInTheFinalRound) {
  trial("far", 10.9);
  trial("failed", std::nullopt);
  trial("second", 10.2);
  trial("first", 10);
  EXPECT_THAT(round(), ElementsAre("first", "second"));
  trial("fourth", 10.6);
  trial("third", 10.4);
  EXPECT_THAT(round(), ElementsAre("first", "second", "third"));
}

TEST_F(Policy, TheIncumbentMeetsOnlyNewChallengersAndKeepsItsPlaceInATie) {
  trial("beaten", 9.9, 50);
  trial("holder", 10, 60);
  set_winner("holder", 10);
  EXPECT_THAT(round(), ElementsAre("holder"));
  trial("new", 9.8);
  EXPECT_THAT(round(), ElementsAre("holder", "new"));
  EXPECT_EQ(winner_of_round(standings_, std::vector{10.0, 10.0}, 2), 0);
  EXPECT_EQ(winner_of_round(standings_, std::vector{10.0, 9.9, 9.5}, 2), 2);
}

TEST_F(Policy, AWinnerWhoseCodeHasChangedMustWinAgainHoweverSlowItsTrial) {
  trial("beaten", 5, 50);
  trial("holder", 10, 60);
  set_winner("holder", 4);
  standings_.winner_is_current = false;
  EXPECT_THAT(round(), ElementsAre("beaten", "holder"));
}

TEST_F(Policy, ACloserFinalTakesThoseThatTheIncumbentHasMetToo) {
  const TrialRow* beaten = trial("beaten", 10.5, 50);
  trial("far", 10.9, 50);
  const TrialRow* holder = trial("holder", 10, 60);
  EXPECT_THAT(close_finalists(standings_), testing::IsEmpty());
  set_winner("holder", 10);
  EXPECT_THAT(close_finalists(standings_), ElementsAre(holder, beaten));
  standings_.pinned = "holder";
  EXPECT_THAT(close_finalists(standings_), ElementsAre(holder));
}

TEST_F(Policy, AChainTriesNoConfigThatTheEngineWouldDecline) {
  const TrialRow *best = trial("best", 10), *roomy = trial("roomy", 12), *slow = trial("slow", 14);
  trial("far", 16);
  set_winner("best", 10);
  const auto kind_of = [](const TrialRow& each) { return each.config; };
  EXPECT_THAT(chain_finalists(standings_, kind_of), ElementsAre(best, roomy, slow));
  winner_.vendor_us = 13;
  EXPECT_THAT(chain_finalists(standings_, kind_of), ElementsAre(best, roomy));
}

TEST_F(Policy, OtherKindsOfKernelGoBeforeTheRunnersUpBesideAForeignKernel) {
  const auto lone_round = [&] {
    std::vector<std::string> configs;
    const auto kind_of = [](const TrialRow& each) { return each.config.substr(0, 1); };
    for (const TrialRow* each : lone_finalists(standings_, kind_of)) configs.push_back(each->config);
    return configs;
  };
  for (const auto& [config, us] :
       {std::pair{"a1", 100}, {"a2", 101}, {"a3", 102}, {"a4", 103}, {"b1", 120}, {"b2", 121}, {"c1", 140}})
    trial(config, us);
  set_winner("a1", 100);
  EXPECT_THAT(lone_round(), ElementsAre("a1", "b1", "a2", "a3", "a4", "b2"));
  EXPECT_EQ(lone_winner_of_round(std::vector{120.0, 101.0, 100.0}), 2);
  EXPECT_EQ(lone_winner_of_round(std::vector{101.0, 100.0}), 0);
  standings_.pinned = "a1";
  EXPECT_THAT(lone_round(), ElementsAre("a1"));
  set_winner("a1", 600);
  EXPECT_THAT(lone_round(), testing::IsEmpty());
}

TEST_F(Policy, APinThatHasPassedBeatsAnyTime) {
  trial("fast", 1);
  trial("broken", std::nullopt);
  trial("slow", 50);
  standings_.pinned = "slow";
  EXPECT_THAT(round(), ElementsAre("slow"));
  EXPECT_EQ(winner_of_round(standings_, std::vector{50.0, 1.0}, 1), 0);
  standings_.pinned = "broken";
  EXPECT_THAT(round(), ElementsAre("fast"));
}

TEST_F(Policy, ATrialStandsInOnlyUntilARoundHasBeenWon) {
  EXPECT_FALSE(stands_in(standings_, *trial("failed", std::nullopt)));
  EXPECT_TRUE(stands_in(standings_, *trial("first", 10)));
  set_winner("first", 10, 0);
  EXPECT_FALSE(stands_in(standings_, *trial("slower", 11)));
  EXPECT_TRUE(stands_in(standings_, *trial("faster", 9)));
  set_winner("first", 10);
  EXPECT_FALSE(stands_in(standings_, rows_.back()));
}

TEST_F(Policy, ABannedWinnerGivesWayToTheFastestTrialOrToNothing) {
  set_winner("banned", 1);
  trial("failed", std::nullopt);
  EXPECT_TRUE(apply_rules(standings_, true).is_removed);
  trial("slow", 3);
  const TrialRow* next = trial("next", 2);
  EXPECT_EQ(apply_rules(standings_, true).successor, next);
  EXPECT_EQ(apply_rules(standings_, false).successor, nullptr);
}

TEST_F(Policy, APinWaitsUntilItsConfigHasPassed) {
  set_winner("holder", 1);
  standings_.pinned = "pinned";
  EXPECT_TRUE(apply_rules(standings_, false).pin_must_wait);
  EXPECT_FALSE(apply_rules(standings_, false).is_removed);
  const TrialRow* pinned = trial("pinned", 9);
  EXPECT_EQ(apply_rules(standings_, false).successor, pinned);
}

TEST_F(Policy, LiftingARuleUndoesOnlyWhatTheRuleDecided) {
  const TrialRow* freed = trial("freed", 1);
  trial("holder", 2);
  set_winner("holder", 2, 100);
  EXPECT_EQ(successor_after_lifting(standings_, 50), freed);
  EXPECT_EQ(successor_after_lifting(standings_, 150), nullptr);
}

TEST_F(Policy, TheLibrarysDefaultAndItsBestMeetOursUnlessFarBehindOrOursIsPinned) {
  const Standings library{
      {trial("default", 110, 10), trial("best", 90), trial("close", 95), trial("middling", 106)}};
  standings_.trials.clear();
  trial("ours", 100);
  EXPECT_EQ(library_finalists(standings_, library),
            (TrialList{library.trials[1], library.trials[2], library.trials[0]}));
  const auto winner = [&](const std::vector<double>& apart, const std::vector<double>& together) {
    return library_winner_of_round(library, {library.trials[1], library.trials[0]}, 100, apart, together);
  };
  EXPECT_EQ(winner({100, 110}, {90, 110}), std::nullopt);
  EXPECT_EQ(winner({90, 99}, {90, 99}), 0);
  EXPECT_EQ(winner({98, 99}, {90, 99}), 1);  // the default, unless it is clearly beaten both ways
  EXPECT_EQ(winner({90, 99}, {98, 99}), 1);
  set_winner("ours", 100, 150);
  EXPECT_TRUE(library_needs_round(standings_, library, false));
  set_winner("ours", 100, 300);
  EXPECT_FALSE(library_needs_round(standings_, library, false));
  standings_.pinned = "ours";
  EXPECT_THAT(library_finalists(standings_, library), testing::IsEmpty());
  standings_.pinned.reset();
  trial("far ahead", 50);
  EXPECT_THAT(library_finalists(standings_, library), testing::IsEmpty());
}

TEST_F(Policy, ALibraryWinnerStaysBesideTheOneThatItBeatOrASlowerOne) {
  const WinnerRow algorithm{.us = 10, .at = 100};
  const Standings library{.winner = &algorithm, .winner_config = "algorithm"};
  EXPECT_FALSE(library_winner_stands(standings_, library, false));
  set_winner("ours", 9, 100);
  EXPECT_TRUE(library_winner_stands(standings_, library, false));
  EXPECT_FALSE(library_winner_stands(standings_, library, true));
  set_winner("of another run", 9, 200);
  EXPECT_FALSE(library_winner_stands(standings_, library, false));
  set_winner("of another run", 11, 200);
  EXPECT_TRUE(library_winner_stands(standings_, library, false));
}

TEST_F(Policy, AMergePrefersPinsThenFinalRoundsThenSpeedAndBansLast) {
  const BansAndPins rules{{{"op", "", "banned", "ban", 1}, {"op", "", "pinned", "pin", 2}}};
  const auto rank = [&](const std::string& config, std::optional<double> us, std::int64_t at) {
    return merge_rank({.op = "op", .us = us, .at = at}, config, rules);
  };
  const std::vector order{rank("pinned", 9, 0),       rank("a", 5, 1),     rank("b", 6, 1), rank("c", 2, 0),
                          rank("d", std::nullopt, 0), rank("banned", 1, 1)};
  for (std::size_t next = 1; next < order.size(); ++next) EXPECT_LT(order[next - 1], order[next]) << next;
}

}  // namespace
}  // namespace tb
