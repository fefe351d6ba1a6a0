#include "tuner/session/ranges.hpp"

#include <cmath>

#include "spaces/support/error.hpp"
#include "tuner/session/history.hpp"
#include "tuner/session/untried.hpp"

namespace tb {
namespace {

// The roundest value near the middle, since tiles end at round values. It is strictly between the two.
std::int64_t round_middle(std::int64_t low, std::int64_t high) {
  const std::int64_t middle = low + (high - low) / 2;
  std::int64_t step = 1;
  while (step * 8 <= high - low) step *= 2;
  return std::max(middle / step * step, low + 1);
}

// The winners on either side and, where their tiles fit badly, the config that the estimate prefers by far.
std::vector<Config> contest_at(const Problem& problem, const Config& below, const Config& above) {
  constexpr double worthwhile = 0.92;
  std::vector<Config> contest{below};
  if (above != below) contest.push_back(above);
  const auto cost = [&](const Config& config) { return problem.cost(config).value_or(HUGE_VAL); };
  for (Config& config : most_promising(problem, 1)) {
    if (cost(config) < worthwhile * std::min(cost(below), cost(above))) contest.push_back(std::move(config));
  }
  return contest;
}

}  // namespace

std::vector<Task> bisect_range(const TaskRange& range, const std::vector<const Task*>& points,
                               SharedDatabase& shared_database) {
  const Task& first = range.first;
  std::map<std::int64_t, std::optional<Config>> winners;
  for (const Task* point : points) {
    if (point->op != first.op) continue;
    const std::int64_t value = point->shape.dims[range.dim];
    if (value < first.shape.dims[range.dim] || value > range.last) continue;
    Shape shape = first.shape;
    shape.dims[range.dim] = value;
    if (canonical(first.definition(), std::move(shape)) != point->shape) continue;
    winners[value] = shared_database.read([&](const Database& database) -> std::optional<Config> {
      const auto winner = database.find<WinnerRow>(first.model->row.id, first.op->row.op, point->key);
      return winner
                 ? stored_config(database, first.definition(), database.get<KernelRow>(winner->kernel).config)
                 : std::nullopt;
    });
  }

  std::vector<Task> midpoints;
  for (auto high = winners.begin(); high != winners.end(); ++high) {
    if (high == winners.begin()) continue;
    const auto low = std::prev(high);
    const bool close_enough = high->first - low->first <= std::max<std::int64_t>(1, low->first / 16);
    if (close_enough || !low->second || !high->second) continue;
    std::vector<std::int64_t> dims = first.shape.dims;
    dims[range.dim] = round_middle(low->first, high->first);
    try {
      Task midpoint = with_dims(first, dims);
      const std::int64_t value = midpoint.shape.dims[range.dim];
      if (value <= low->first || value >= high->first) continue;  // `canonical` has moved it
      midpoint.contest = contest_at(midpoint.problem(), *low->second, *high->second);
      if (midpoint.contest.size() > 1) midpoints.push_back(std::move(midpoint));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the operator allows no value this fine
    }
  }
  return midpoints;
}

}  // namespace tb
