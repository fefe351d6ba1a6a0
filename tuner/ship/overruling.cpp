#include "tuner/ship/overruling.hpp"

#include <limits>

#include "db/bans_and_pins.hpp"

namespace tb {
namespace {

// The fastest trial that passed and is the latest word on a config that `wanted` accepts.
template <class Wanted>
std::optional<TrialRow> best_trial(const Database& database, const WinnerRow& winner, const Wanted& wanted) {
  std::map<std::string, TrialRow> latest;
  database.scan<TrialRow>([&](const TrialRow& trial) { latest[trial.config] = trial; },
                          "WHERE device = ? AND op = ? AND shape = ? ORDER BY at", winner.device, winner.op,
                          winner.shape);
  std::optional<TrialRow> best;
  for (const auto& [config, trial] : latest) {
    if (trial.status == status::ok && wanted(config) && (!best || trial.us < best->us)) best = trial;
  }
  return best;
}

void promote(Database& database, const WinnerRow& old, const TrialRow& trial) {
  database.put(WinnerRow{old.device,
                         old.op,
                         old.shape,
                         trial.kernel,
                         trial.fingerprint,
                         trial.us,
                         trial.spread,
                         {},
                         {},
                         old.driver});
}

}  // namespace

Overruled enforce_rules(Database& database) {
  const BansAndPins bans_and_pins{database.all<RuleRow>()};
  Overruled overruled;
  if (bans_and_pins.rows().empty()) return overruled;
  for (WinnerRow& winner : database.all<WinnerRow>()) {
    const std::string config = database.get<KernelRow>(winner.kernel).config;
    const auto pinned = bans_and_pins.pinned(winner.op, winner.shape);
    const bool banned = bans_and_pins.bans(winner.shape, config);
    if (!banned && pinned.value_or(config) == config) continue;
    auto next = best_trial(database, winner, [&](const std::string& id) { return id == pinned; });
    overruled.waiting += pinned && !next ? 1 : 0;
    if (!next && banned)
      next = best_trial(database, winner,
                        [&](const std::string& id) { return !bans_and_pins.bans(winner.shape, id); });
    if (next) {
      promote(database, winner, *next);
      ++overruled.replaced;
    } else if (banned) {
      database.remove<WinnerRow>("WHERE device = ? AND op = ? AND shape = ?", winner.device, winner.op,
                                 winner.shape);
      ++overruled.removed;
    } else {
      winner.searched.clear();
      database.put(winner);
    }
  }
  return overruled;
}

Overruled add_rule(Database& database, const RuleRow& rule) {
  const BansAndPins before{database.all<RuleRow>()};
  database.put(rule);
  auto ruled_since = std::numeric_limits<std::int64_t>::max();
  for (const RuleRow& earlier : before.rows()) {
    if (earlier.config == rule.config) ruled_since = std::min(ruled_since, earlier.at);
  }
  std::size_t restored = 0;
  for (const WinnerRow& winner : rule.ruling == ruling::lifted
                                     ? database.all<WinnerRow>("WHERE op = ?", rule.op)
                                     : std::vector<WinnerRow>{}) {
    const bool was_ruled =
        before.bans(winner.shape, rule.config) || before.pinned(winner.op, winner.shape) == rule.config;
    if (!was_ruled || (!rule.shape.empty() && rule.shape != winner.shape)) continue;
    if (winner.at != 0 && winner.at < ruled_since) continue;  // it won a round that the rule had no part in
    const auto best = best_trial(database, winner, [&](const std::string& id) {
      return id == rule.config || !before.bans(winner.shape, id);
    });
    if (!best || best->config == database.get<KernelRow>(winner.kernel).config) continue;
    promote(database, winner, *best);
    ++restored;
  }
  Overruled overruled = enforce_rules(database);
  overruled.replaced += restored;
  return overruled;
}

}  // namespace tb
