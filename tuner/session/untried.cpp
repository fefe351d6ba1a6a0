#include "tuner/session/untried.hpp"

#include <algorithm>
#include <set>

#include "db/keys.hpp"
#include "spaces/problem/cliff.hpp"
#include "spaces/support/error.hpp"
#include "tuner/search/search.hpp"
#include "tuner/trial/probes.hpp"

namespace tb {
namespace {

bool needs_workspace(const Problem& problem, const Config& config) {
  try {
    return problem.launch(config).workspace_bytes > 0;
  } catch (const Error&) {
    return true;  // its sizes overflow, so it serves no caller
  }
}

bool overlaps(const Problem& problem, const Config& config) {
  return std::ranges::any_of(problem.launch(config).steps, &Step::overlap);
}

std::vector<Config> with_one_change(const Definition& definition, const std::vector<Config>& configs) {
  constexpr std::size_t most_values = 8;  // a parameter with more is no switch
  std::vector<Config> changed;
  for (const Config& config : configs) {
    const std::vector<Param>& params = definition.variants[config.variant].params;
    for (std::size_t index = 0; index < params.size(); ++index) {
      if (params[index].values.size() > most_values) continue;
      for (const Value& value : params[index].values) {
        if (value != config.params[index]) changed.emplace_back(config).params[index] = value;
      }
    }
  }
  return changed;
}

}  // namespace

std::optional<Config> without_overlap(const Problem& problem, const Config& config) {
  if (!overlaps(problem, config)) return std::nullopt;
  const Macros macros = problem.macros(config);
  std::vector<Config> others{config};
  for (int changes = 1; changes <= 2; ++changes) {
    others = with_one_change(problem.definition(), others);
    for (const Config& other : others) {
      try {
        if (problem.admits(other) && !overlaps(problem, other) && problem.macros(other) == macros)
          return other;
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its sizes overflow
      }
    }
  }
  return std::nullopt;
}

std::function<bool(const Config&)> unbanned(const Definition& definition, const std::string& shape,
                                            const BansAndPins& bans_and_pins) {
  if (bans_and_pins.rows().empty()) return {};
  return [&definition, shape, &bans_and_pins](const Config& config) {
    return !bans_and_pins.bans(shape, config_id(definition, config));
  };
}

std::vector<Config> most_promising(const Problem& problem, std::size_t count,
                                   const std::function<bool(const Config&)>& allow) {
  return propose(problem, {.allow = allow, .is_hurried = true}, count).configs;
}

std::vector<Candidate> standing_by(const Task& task, const Problem& problem, std::vector<Config> configs,
                                   CompilePool& compilers) {
  std::vector<Candidate> candidates;
  candidates.reserve(configs.size());
  for (Config& config : configs) candidates.emplace_back(task, problem, std::move(config), true);
  if (!candidates.empty()) candidates.front().submit(compilers);
  return candidates;
}

std::vector<std::vector<Config>> general_configs(const Problem& problem,
                                                 const std::function<bool(const Config&)>& allow) {
  constexpr std::size_t most_tries = 3;
  constexpr std::int64_t large = 1024;
  const auto best_for = [&](const Problem& other, bool may_need_workspace = true) {
    return most_promising(other, most_tries, [&](const Config& config) {
      return config.variant != problem.definition().plain && !other.bakes_shape(config) &&
             problem.admits(config) && (!allow || allow(config)) &&
             (may_need_workspace || !needs_workspace(problem, config));
    });
  };
  std::vector<std::vector<Config>> lists;
  const auto add = [&](std::vector<Config> configs) {
    if (!configs.empty()) lists.push_back(std::move(configs));
  };
  for (const std::int64_t least : {std::int64_t{1}, large}) add(best_for(awkward_version(problem, least)));

  std::set<std::size_t> covered;
  for (const auto& list : lists) covered.insert(list.front().variant);
  for (const std::int64_t tokens : {std::int64_t{1}, 4 * large}) {
    const auto resized = resized_version(problem, tokens);
    if (!resized) continue;
    const auto [fewer, more] = std::minmax(problem.shape().dims[0], resized->shape().dims[0]);
    if (more / 8 <= fewer) continue;  // this shape's winner serves there
    std::vector<Config> configs = best_for(*resized);
    if (!configs.empty() && !covered.contains(configs.front().variant)) add(std::move(configs));
  }

  const std::vector<Config> likely = best_for(problem);
  const auto is_hungry = [&](const auto& list) { return needs_workspace(problem, list.front()); };
  if (!likely.empty() && (needs_workspace(problem, likely.front()) || std::ranges::all_of(lists, is_hungry)))
    add(best_for(problem, false));
  if (const auto many =
          resized_version(problem, 4 * large)) {  // the one that needs none here may take only few
    const auto serves = [&](const auto& list) {
      return !list.empty() && !is_hungry(list) && many->admits(list.front());
    };
    if (!serves(likely) && std::ranges::none_of(lists, serves)) add(best_for(*many, false));
  }

  const auto is_fast = [&](const std::vector<Config>& list) {
    return !list.empty() && !is_last_resort(problem, list.front().variant);
  };
  for (std::size_t dim = 0; dim < problem.shape().dims.size() && is_fast(likely); ++dim) {
    const std::int64_t own = problem.shape().dims[dim];
    for (const std::int64_t size : {own + 1, dim == 0 ? own : (own + 1) / 2}) {  // half: on twice the ranks
      const auto next = resized_version(problem, size, dim);
      const auto serves = [&](const auto& list) { return is_fast(list) && next->admits(list.front()); };
      if (!next || serves(likely) || std::ranges::any_of(lists, serves)) continue;
      if (auto configs = best_for(*next); is_fast(configs)) add(std::move(configs));
    }
  }
  return lists;
}

std::vector<std::vector<Candidate>> general_candidates(const Task& task, const Problem& problem,
                                                       const BansAndPins& bans_and_pins,
                                                       CompilePool& compilers) {
  std::vector<std::vector<Candidate>> lists;
  for (auto& configs : general_configs(problem, unbanned(problem.definition(), "", bans_and_pins)))
    lists.push_back(standing_by(task, problem, std::move(configs), compilers));
  return lists;
}

}  // namespace tb
