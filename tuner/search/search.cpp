#include "tuner/search/search.hpp"

#include <algorithm>
#include <unordered_set>

#include "spaces/support/error.hpp"
#include "tuner/search/guided.hpp"
#include "tuner/search/pool.hpp"

namespace tb {
namespace {

// Without a model, all that is known is the chance that the best of all trials is among the new ones.
double blind_gain(const SearchState& state, std::size_t count) {
  constexpr double usual_step = 0.1;
  if (count == 0) return 0;
  if (std::ranges::none_of(state.trials, [](const Observation& trial) { return trial.us.has_value(); }))
    return 1;
  return usual_step * static_cast<double>(count) / static_cast<double>(count + state.trials.size());
}

std::unordered_set<std::uint64_t> fingerprints_of(const std::vector<Observation>& trials) {
  std::unordered_set<std::uint64_t> fingerprints(trials.size());
  for (const Observation& trial : trials) fingerprints.insert(fingerprint(trial.config));
  return fingerprints;
}

class ExhaustiveSearch final : public Search {
 public:
  ExhaustiveSearch(const Problem& problem, const SearchState& state)
      : state_(state), spaces_(spaces_to_search(problem, state)) {
    for (const Space& space : spaces_) {
      if (state.among.empty() && space.combinations() > max_listed_configs &&
          space.size() > max_listed_configs) {
        reject(
            "{} has about {:.2g} configs, and an exhaustive search takes at most {}; use --strategy guided",
            problem.definition().variants[space.variant()].name, space.size(), max_listed_configs);
      }
    }
  }

  Proposal next(std::size_t count) override {
    const auto tried = fingerprints_of(state_.trials);
    Proposal proposal;
    const auto visit = [&](const Config& config) {
      if (proposal.configs.size() == count) return false;
      if (!tried.contains(fingerprint(config)) && (!state_.allow || state_.allow(config))) {
        proposal.configs.push_back(config);
      }
      return true;
    };
    std::ranges::for_each(state_.among, visit);
    for (const Space& space : spaces_) {
      if (state_.among.empty()) space.for_each(visit);
    }
    proposal.likely_gain = blind_gain(state_, proposal.configs.size());
    return proposal;
  }

 private:
  const SearchState& state_;
  std::vector<Space> spaces_;
};

class RandomSearch final : public Search {
 public:
  RandomSearch(const Problem& problem, const SearchState& state)
      : state_(state),
        random_(state.seed + 0x9e3779b97f4a7c15 * state.trials.size()),
        pool_(problem, state, random_) {}

  Proposal next(std::size_t count) override {
    for (; seen_ < state_.trials.size(); ++seen_) {
      if (const auto id = pool_.find(state_.trials[seen_].config)) pool_.set_taken(*id, true);
    }
    Proposal proposal;
    for (const Pool::Id id : pool_.draw(count)) proposal.configs.push_back(pool_.config(id));
    proposal.likely_gain = blind_gain(state_, proposal.configs.size());
    return proposal;
  }

 private:
  const SearchState& state_;
  std::mt19937_64 random_;
  Pool pool_;
  std::size_t seen_ = 0;
};

}  // namespace

std::unique_ptr<Search> start_search(const Problem& problem, const SearchState& state) {
  if (state.strategy == Strategy::exhaustive) return std::make_unique<ExhaustiveSearch>(problem, state);
  if (state.strategy == Strategy::random) return std::make_unique<RandomSearch>(problem, state);
  return start_guided_search(problem, state);
}

Proposal propose(const Problem& problem, const SearchState& state, std::size_t count) {
  Proposal proposal = start_search(problem, state)->next(count);
  auto taken = fingerprints_of(state.trials);
  std::vector<Config> configs;
  for (const Config& config : state.first) {
    if (config.variant != problem.definition().prepare && problem.admits(config) &&
        (!state.allow || state.allow(config)) && taken.insert(fingerprint(config)).second) {
      configs.push_back(config);
    }
  }
  if (configs.empty()) return proposal;
  const double gain = std::max(proposal.likely_gain, blind_gain(state, configs.size()));
  for (Config& config : proposal.configs) {
    if (!taken.contains(fingerprint(config))) configs.push_back(std::move(config));
  }
  configs.resize(std::min(configs.size(), count));
  return {std::move(configs), gain, /*converged=*/false};
}

}  // namespace tb
