#include "tuner/ship/overruling.hpp"

#include <limits>
#include <map>

#include "db/schema.hpp"
#include "tuner/policy/winner_policy.hpp"

namespace tb {
namespace {

// A stored winner's standings, with the trials that they point to.
class StoredStandings : public Standings {
 public:
  StoredStandings(const Database& database, const WinnerRow& row, const BansAndPins& rules) {
    database.scan<TrialRow>([&](const TrialRow& trial) { latest_[trial.config] = trial; },
                            "WHERE device = ? AND op = ? AND shape = ? ORDER BY at", row.device, row.op,
                            row.shape);
    for (const auto& [config, trial] : latest_) {
      if (!rules.bans(row.shape, config)) trials.push_back(&trial);
    }
    winner = &row;
    winner_config = database.get<KernelRow>(row.kernel).config;
    pinned = rules.pinned(row.op, row.shape);
  }
  StoredStandings(const StoredStandings&) = delete;

 private:
  std::map<std::string, TrialRow> latest_;
};

void promote(Database& database, const WinnerRow& old, const TrialRow& trial) {
  database.put(WinnerRow{.device = old.device,
                         .op = old.op,
                         .shape = old.shape,
                         .kernel = trial.kernel,
                         .fingerprint = trial.fingerprint,
                         .us = trial.us,
                         .spread = trial.spread,
                         .driver = old.driver,
                         .written_by = tunebook_version()});
}

}  // namespace

Overruled enforce_rules(Database& database) {
  const BansAndPins rules{database.all<RuleRow>()};
  Overruled overruled;
  if (rules.rows().empty()) return overruled;
  for (WinnerRow& winner : database.all<WinnerRow>()) {
    const StoredStandings standings{database, winner, rules};
    const Succession succession = apply_rules(standings, rules.bans(winner.shape, standings.winner_config));
    overruled.waiting += succession.pin_must_wait ? 1 : 0;
    if (succession.successor != nullptr) {
      promote(database, winner, *succession.successor);
      ++overruled.replaced;
    } else if (succession.is_removed) {
      database.erase<WinnerRow>(winner.device, winner.op, winner.shape);
      ++overruled.removed;
    } else if (succession.pin_must_wait) {
      winner.searched.clear();
      database.put(winner);
    }
  }
  return overruled;
}

Overruled add_rule(Database& database, const RuleRow& rule) {
  const BansAndPins before{database.all<RuleRow>()};
  database.put(rule);
  const BansAndPins after{database.all<RuleRow>()};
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
    const StoredStandings standings{database, winner, after};
    const TrialRow* successor = successor_after_lifting(standings, ruled_since);
    if (successor == nullptr) continue;
    promote(database, winner, *successor);
    ++restored;
  }
  Overruled overruled = enforce_rules(database);
  overruled.replaced += restored;
  return overruled;
}

}  // namespace tb
