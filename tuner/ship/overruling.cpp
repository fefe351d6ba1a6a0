#include "tuner/ship/overruling.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>

#include "db/schema.hpp"
#include "spaces/definition/definition.hpp"
#include "tuner/policy/winner_policy.hpp"

namespace tb {
namespace {

// The rules on a config that have just been lifted, and when they began.
struct Lifted {
  std::string config;
  std::int64_t since = 0;
};

// One stored shape, on which rules are enforced.
class Overruler {
 public:
  Overruler(Database& database, const BansAndPins& rules, std::map<std::string, DefinitionPtr>& definitions,
            WinnerRow winner)
      : database_(database),
        rules_(rules),
        winner_(std::move(winner)),
        library_winner_(database.find<LibraryWinnerRow>(winner_.device, winner_.op, winner_.shape)) {
    const KernelRow kernel = database.get<KernelRow>(winner_.kernel);
    const auto keep_latest = [&](const TrialRow& trial) {
      if (!latest_.insert_or_assign(trial.config, trial).second && trial.config == kernel.config)
        measured_again_at_ = trial.at;
    };
    database.scan<TrialRow>(keep_latest, "WHERE device = ? AND op = ? AND shape = ? ORDER BY at",
                            winner_.device, winner_.op, winner_.shape);
    DefinitionPtr& definition = definitions[kernel.definition];
    if (!definition)
      definition = parse_definition(database.get<DefinitionRow>(kernel.definition).json, database.name());
    const auto standings_of = [&](const std::string& config) -> Standings& {
      const auto variant = definition->find_variant(database.get<ConfigRow>(config).variant);
      return variant && definition->variants[*variant].is_library() ? library_ : own_;
    };
    for (const auto& [config, trial] : latest_) {
      if (!rules.bans(winner_.shape, config)) standings_of(config).trials.push_back(&trial);
    }
    if (const auto pinned = rules.pinned(winner_.op, winner_.shape)) standings_of(*pinned).pinned = pinned;
    own_.winner = &winner_;
    own_.winner_config = kernel.config;
    if (!library_winner_) return;
    library_.winner = &*library_winner_;
    library_.winner_config = database.get<KernelRow>(library_winner_->kernel).config;
  }
  Overruler(const Overruler&) = delete;

  void enforce(Overruled& overruled, const std::optional<Lifted>& lifted) {
    const std::string before = library_winner_ ? library_.winner_config : own_.winner_config;
    const bool frees_algorithm =
        lifted && std::ranges::count(library_.trials, lifted->config, &TrialRow::config) != 0;
    const bool decided_by_lifted_rule = lifted && (frees_algorithm || lifted->config == own_.winner_config) &&
                                        !(library_winner_ && won_before(*library_winner_, lifted->since));
    if (const TrialRow* restored =
            lifted && !frees_algorithm ? successor_after_lifting(own_, lifted->since) : nullptr)
      promote(*restored);
    const Succession succession = apply_rules(own_, rules_.bans(winner_.shape, own_.winner_config));
    if (succession.successor != nullptr) promote(*succession.successor);
    if (succession.is_removed) {
      database_.erase<WinnerRow>(winner_.device, winner_.op, winner_.shape);
      own_.winner = nullptr;
      ++overruled.removed;
    }
    const std::string library_config = enforce_on_library(decided_by_lifted_rule);
    const bool waits = succession.pin_must_wait || library_.pinned.value_or(library_config) != library_config;
    overruled.waiting += waits ? 1 : 0;
    if (succession.is_removed) return;
    overruled.replaced += (library_config.empty() ? own_.winner_config : library_config) != before ? 1 : 0;
    if (!waits && library_config == library_.winner_config) return;
    if (!winner_.is_stale()) winner_.searched.clear();  // so that the next run looks at this shape again
    database_.put(winner_);
  }

 private:
  [[nodiscard]] WinnerRow row_for(const TrialRow& trial) const {
    const bool is_stale = winner_.is_stale() || trial.at < measured_again_at_;
    return {.device = trial.device,
            .op = trial.op,
            .shape = trial.shape,
            .kernel = trial.kernel,
            .fingerprint = trial.fingerprint,
            .us = trial.us,
            .spread = trial.spread,
            .driver = winner_.driver,
            .searched = is_stale ? std::string{WinnerRow::stale} : "",
            .written_by = tunebook_version()};
  }

  void promote(const TrialRow& trial) {
    database_.put(winner_ = row_for(trial));
    own_.winner_config = trial.config;
  }

  // Returns the config of the algorithm that then goes first, if one does.
  std::string enforce_on_library(bool decide_afresh) {
    const bool stands =
        library_winner_ &&
        library_winner_stands(own_, library_, rules_.bans(winner_.shape, library_.winner_config));
    if (stands && !decide_afresh) return library_.winner_config;
    if (!library_winner_ && !decide_afresh && library_.pin() == nullptr) return {};
    const TrialRow* successor = library_successor(own_, library_);
    if (successor == nullptr) {
      database_.erase<LibraryWinnerRow>(winner_.device, winner_.op, winner_.shape);
      return {};
    }
    if (successor->config != library_.winner_config) database_.put(LibraryWinnerRow{row_for(*successor)});
    return successor->config;
  }

  Database& database_;
  const BansAndPins& rules_;
  WinnerRow winner_;
  std::optional<LibraryWinnerRow> library_winner_;
  std::map<std::string, TrialRow> latest_;
  std::int64_t measured_again_at_ = 0;  // the winner, after a change; earlier trials may be of the old source
  Standings own_, library_;
};

Overruled enforce(Database& database,
                  const std::function<std::optional<Lifted>(const WinnerRow&)>& lifted_on) {
  const BansAndPins rules{database.all<RuleRow>()};
  std::map<std::string, DefinitionPtr> definitions;
  Overruled overruled;
  for (const WinnerRow& winner : database.all<WinnerRow>()) {
    const bool is_ruled = std::ranges::count(rules.rows(), winner.op, &RuleRow::op) != 0;
    if (is_ruled || database.find<LibraryWinnerRow>(winner.device, winner.op, winner.shape))
      Overruler{database, rules, definitions, winner}.enforce(overruled, lifted_on(winner));
  }
  return overruled;
}

}  // namespace

Overruled enforce_rules(Database& database) {
  return enforce(database, [](const WinnerRow&) { return std::nullopt; });
}

Overruled add_rule(Database& database, const RuleRow& rule) {
  const BansAndPins before{database.all<RuleRow>()};
  database.put(rule);
  auto ruled_since = std::numeric_limits<std::int64_t>::max();
  for (const RuleRow& earlier : before.rows()) {
    if (earlier.config == rule.config) ruled_since = std::min(ruled_since, earlier.at);
  }
  return enforce(database, [&](const WinnerRow& winner) {
    const bool is_lifted = rule.ruling == ruling::lifted && winner.op == rule.op &&
                           (rule.shape.empty() || rule.shape == winner.shape);
    const bool was_ruled =
        before.bans(winner.shape, rule.config) || before.pinned(winner.op, winner.shape) == rule.config;
    return is_lifted && was_ruled ? std::optional{Lifted{rule.config, ruled_since}} : std::nullopt;
  });
}

}  // namespace tb
