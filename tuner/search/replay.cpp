#include "tuner/search/replay.hpp"

#include <algorithm>
#include <limits>
#include <unordered_map>

namespace tb {

ReplayResult replay(const RecordedSpace& space, const std::vector<std::vector<Observation>>& warm,
                    const ReplaySettings& settings) {
  constexpr double never = std::numeric_limits<double>::infinity();
  const Problem problem(*space.definition, {}, {});
  SearchState state{.strategy = settings.strategy, .without_hints = settings.without_hints};
  std::unordered_map<std::uint64_t, std::optional<double>> times;
  double best_recorded = never;
  for (const Observation& trial : space.trials) {
    state.among.push_back(trial.config);
    times[fingerprint(trial.config)] = trial.us;
    best_recorded = std::min(best_recorded, trial.us.value_or(never));
  }
  for (const auto& trials : warm) state.precedents.push_back({.trials = trials});

  const std::size_t evals = std::min(settings.evals, times.size());
  const auto seeds = static_cast<double>(settings.seeds);
  ReplayResult result{.curve = std::vector<double>(evals)};
  for (std::size_t run = 0; run < settings.seeds; ++run) {
    state.seed = settings.first_seed + run;
    state.trials.clear();
    std::unique_ptr<Search> search;
    double best = never;
    while (state.trials.size() < evals) {
      if (!search || settings.batch > 1) search = start_search(problem, state);  // afresh, as the tuner does
      const Proposal proposal = search->next(std::min(settings.batch, evals - state.trials.size()));
      if (proposal.configs.empty() || (proposal.converged && settings.stop_when_converged)) break;
      for (const Config& config : proposal.configs) {
        const auto us = times.at(fingerprint(config));
        best = std::min(best, us.value_or(never));
        result.curve[state.trials.size()] += best_recorded / best;
        state.trials.push_back({config, us});
      }
    }
    for (std::size_t i = state.trials.size(); i < evals; ++i) result.curve[i] += best_recorded / best;
    result.by_seed.push_back(best_recorded / best);
    result.mean_evals += static_cast<double>(state.trials.size());
  }
  result.mean_evals /= seeds;
  for (double& fraction : result.curve) fraction /= seeds;
  return result;
}

}  // namespace tb
