#include "tuner/policy/winner_policy.hpp"

#include <algorithm>
#include <cmath>

namespace tb {
namespace {

constexpr double challenge_margin = 1.08;  // a trial this close to the best meets it again
constexpr std::size_t most_challengers = 3;

const TrialRow* passed_trial(const TrialList& trials, const std::string& config) {
  const auto trial = std::ranges::find(trials, config, &TrialRow::config);
  return trial != trials.end() && (*trial)->status == status::ok ? *trial : nullptr;
}

}  // namespace

TrialList Standings::ranked() const {
  TrialList passed = trials;
  std::erase_if(passed, [](const TrialRow* trial) { return trial->status != status::ok; });
  std::ranges::stable_sort(passed, {}, &TrialRow::us);
  return passed;
}

const TrialRow* Standings::pin() const { return pinned ? passed_trial(trials, *pinned) : nullptr; }

const TrialRow* Standings::incumbent() const {
  return winner != nullptr && winner->at > 0 && winner_is_current ? passed_trial(trials, winner_config)
                                                                  : nullptr;
}

bool stands_in(const Standings& standings, const TrialRow& trial) {
  const WinnerRow* winner = standings.winner;
  if (trial.status != status::ok) return false;
  return winner == nullptr || !winner->us ||
         (winner->at == 0 && trial.us < winner->us && standings.pin() == nullptr);
}

TrialList finalists(const Standings& standings) {
  if (const TrialRow* pin = standings.pin()) return {pin};
  const TrialRow* incumbent = standings.incumbent();
  TrialList chosen;
  if (incumbent != nullptr) chosen.push_back(incumbent);
  const TrialList ranked = standings.ranked();
  std::size_t challengers = 0;
  for (const TrialRow* trial : ranked) {
    const bool has_met = incumbent != nullptr && (trial == incumbent || trial->at <= standings.winner->at);
    const bool is_close =
        challengers < most_challengers && *trial->us <= challenge_margin * *ranked.front()->us;
    const bool is_stored_winner = standings.winner != nullptr && trial->config == standings.winner_config;
    if (has_met || !(is_close || is_stored_winner)) continue;
    chosen.push_back(trial);
    ++challengers;
  }
  return chosen;
}

std::size_t winner_of_round(const Standings& standings, std::span<const double> us, std::size_t finalists) {
  const auto eligible = standings.pin() != nullptr ? us.first(finalists) : us;
  return static_cast<std::size_t>(std::ranges::min_element(eligible) - eligible.begin());
}

Succession apply_rules(const Standings& standings, bool winner_is_banned) {
  if (!winner_is_banned && standings.pinned.value_or(standings.winner_config) == standings.winner_config)
    return {};
  if (const TrialRow* pin = standings.pin()) return {.successor = pin};
  const TrialList ranked = winner_is_banned ? standings.ranked() : TrialList{};
  return {.successor = ranked.empty() ? nullptr : ranked.front(),
          .is_removed = winner_is_banned && ranked.empty(),
          .pin_must_wait = standings.pinned.has_value()};
}

const TrialRow* successor_after_lifting(const Standings& standings, std::int64_t ruled_since) {
  const bool won_before_the_rule = standings.winner->at != 0 && standings.winner->at < ruled_since;
  const TrialList ranked = standings.ranked();
  if (won_before_the_rule || ranked.empty() || ranked.front()->config == standings.winner_config)
    return nullptr;
  return ranked.front();
}

std::tuple<bool, bool, bool, double> merge_rank(const WinnerRow& winner, const std::string& config,
                                                const BansAndPins& rules) {
  return {rules.bans(winner.shape, config), rules.pinned(winner.op, winner.shape) != config, winner.at == 0,
          winner.us.value_or(HUGE_VAL)};
}

}  // namespace tb
