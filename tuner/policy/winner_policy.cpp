#include "tuner/policy/winner_policy.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace tb {
namespace {

constexpr double challenge_margin = 1.08;  // a trial this close to the best meets it again
constexpr std::size_t most_challengers = 3;

const TrialRow* passed_trial(const TrialList& trials, const std::string& config) {
  const auto trial = std::ranges::find(trials, config, &TrialRow::config);
  return trial != trials.end() && (*trial)->status == status::ok ? *trial : nullptr;
}

// Trials run back to back, where our kernels overlap each other. One that is slower than this cannot catch up
// when they do not.
double reach_of(const TrialRow& best) { return 1.3 * *best.us + 3; }

const TrialRow* default_of(const Standings& library) {
  return library.trials.empty() ? nullptr : *std::ranges::min_element(library.trials, {}, &TrialRow::at);
}

// The incumbent, the fastest of up to `kinds` other kinds, and then the fastest of the rest, up to `most`
// challengers in all.
TrialList varied_finalists(const Standings& standings, const KindOf& kind_of, std::size_t kinds,
                           std::size_t most, double slowest_us) {
  TrialList chosen{standings.incumbent()};
  if (standings.pin() != nullptr) return chosen;
  TrialList others = standings.ranked();
  std::erase_if(others, [&](const TrialRow* trial) { return trial == chosen[0] || *trial->us > slowest_us; });
  std::set seen{kind_of(*chosen[0])};
  for (const TrialRow* trial : others) {
    if (chosen.size() <= kinds && seen.insert(kind_of(*trial)).second) chosen.push_back(trial);
  }
  for (const TrialRow* trial : others) {
    if (chosen.size() <= most && std::ranges::count(chosen, trial) == 0) chosen.push_back(trial);
  }
  return chosen;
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

TrialList close_finalists(const Standings& standings) {
  constexpr std::size_t most = 8;
  const TrialRow* incumbent = standings.incumbent();
  if (incumbent == nullptr) return {};
  TrialList chosen{incumbent};
  const TrialList ranked = standings.pin() != nullptr ? TrialList{} : standings.ranked();
  for (const TrialRow* trial : ranked) {
    if (trial != incumbent && chosen.size() < most && *trial->us <= challenge_margin * *incumbent->us)
      chosen.push_back(trial);
  }
  return chosen;
}

TrialList lone_finalists(const Standings& standings, const KindOf& kind_of) {
  constexpr std::size_t most_kinds = 7, most = 8;
  if (standings.incumbent() == nullptr || standings.winner->us > longest_lone_us) return {};
  return varied_finalists(standings, kind_of, most_kinds, most, reach_of(*standings.ranked().front()));
}

TrialList chain_finalists(const Standings& standings, const KindOf& kind_of) {
  constexpr std::size_t most_kinds = 7, most = 11;
  constexpr double most_saved_us = 5;  // by a better fit with the neighbours
  if (standings.incumbent() == nullptr) return {};
  // An engine keeps its own kernel in place of one that is slower alone, and that is often the vendor's.
  const double best_us = *standings.ranked().front()->us;
  const double still_taken_us = std::max(best_us, 0.97 * standings.winner->vendor_us.value_or(HUGE_VAL));
  return varied_finalists(standings, kind_of, most_kinds, most,
                          std::min(1.03 * best_us + most_saved_us, still_taken_us));
}

std::size_t lone_winner_of_round(std::span<const double> us) {
  constexpr double least_gain = 1.02;  // the round is brief, and a second kernel makes the file larger
  const auto best = std::ranges::min_element(us);
  return least_gain * *best <= us.front() ? static_cast<std::size_t>(best - us.begin()) : 0;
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
  const TrialList ranked = standings.ranked();
  if (won_before(*standings.winner, ruled_since) || ranked.empty() ||
      ranked.front()->config == standings.winner_config)
    return nullptr;
  return ranked.front();
}

std::tuple<bool, bool, bool, bool, double> merge_rank(const WinnerRow& winner, const std::string& config,
                                                      const BansAndPins& rules) {
  return {rules.bans(winner.shape, config), winner.is_stale(),
          rules.pinned(winner.op, winner.shape) != config, winner.at == 0, winner.us.value_or(HUGE_VAL)};
}

TrialList library_finalists(const Standings& own, const Standings& library) {
  const TrialList ours = own.ranked();
  if (own.pin() != nullptr || ours.empty()) return {};
  if (const TrialRow* pin = library.pin()) return {pin};
  const double within_reach = reach_of(*ours.front());
  const TrialList ranked = library.ranked();
  TrialList chosen;
  for (const TrialRow* trial : ranked) {
    // The order of trials says less of the order in which the round will put them, so the margin is wider.
    const bool is_close = chosen.size() < most_challengers && *trial->us <= 1.15 * *ranked.front()->us;
    const bool is_default = trial == default_of(library);
    if (trial == library.incumbent() || ((is_close || is_default) && *trial->us <= within_reach))
      chosen.push_back(trial);
  }
  return chosen;
}

bool library_needs_round(const Standings& own, const Standings& library, bool search_ends) {
  const TrialList round = library_finalists(own, library);
  const TrialRow* ours = own.incumbent();
  if (round.empty() || ours == nullptr) return !round.empty();
  if (std::ranges::any_of(round, [&](const TrialRow* trial) { return trial->at > own.winner->at; }))
    return true;
  if (library.winner != nullptr)
    return std::ranges::count(round, library.incumbent()) == 0 || library.winner->at != own.winner->at;
  // A rule, or a run without the library, may have taken its place away.
  return library.pin() != nullptr || (search_ends && challenge_margin * *round.front()->us < *ours->us);
}

std::optional<std::size_t> library_winner_of_round(const Standings& library, const TrialList& round,
                                                   double own_us, std::span<const double> apart,
                                                   std::span<const double> together) {
  // A smaller gain over the default often turns into a loss in another program, with its other addresses.
  constexpr double least_gain = 1.03;
  const auto usual = static_cast<std::size_t>(std::ranges::find(round, default_of(library)) - round.begin());
  std::optional<std::size_t> best;
  for (std::size_t index = 0; index < apart.size(); ++index) {
    const bool is_safe =
        usual == round.size() || index == usual ||
        (least_gain * apart[index] <= apart[usual] && least_gain * together[index] <= together[usual]);
    if (is_safe && (best ? apart[index] < apart[*best] : apart[index] < own_us || library.pin() != nullptr))
      best = index;
  }
  return best;
}

const TrialRow* library_successor(const Standings& own, const Standings& library) {
  if (own.winner == nullptr || own.pinned == own.winner_config) return nullptr;
  if (const TrialRow* pin = library.pin()) return pin;
  const TrialList ranked = library.ranked();
  return !ranked.empty() && ranked.front()->us < own.winner->us ? ranked.front() : nullptr;
}

bool library_winner_stands(const Standings& own, const Standings& library, bool is_banned) {
  if (is_banned || own.winner == nullptr || own.pinned == own.winner_config) return false;
  if (library.pinned == library.winner_config) return true;
  const bool won_their_round = library.winner->at != 0 && library.winner->at == own.winner->at;
  return library.pin() == nullptr && (won_their_round || library.winner->us < own.winner->us);
}

}  // namespace tb
