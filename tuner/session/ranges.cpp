#include "tuner/session/ranges.hpp"

#include <algorithm>
#include <cmath>

#include "spaces/support/error.hpp"
#include "tuner/session/history.hpp"
#include "tuner/session/untried.hpp"
#include "tuner/trial/user_data.hpp"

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

// The task with a value of `dim` between two others. Empty if they are close enough, or no such value is
// allowed.
std::optional<Task> midpoint_of(const Task& task, std::size_t dim, std::int64_t low, std::int64_t high) {
  if (high - low <= std::max<std::int64_t>(1, low / 16)) return std::nullopt;
  std::vector<std::int64_t> dims = task.shape.dims;
  dims[dim] = round_middle(low, high);
  try {
    Task midpoint = with_dims(task, dims);
    const std::int64_t value = midpoint.shape.dims[dim];  // `canonical` may have moved it
    if (low < value && value < high) return midpoint;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the operator allows no value this fine
  }
  return std::nullopt;
}

// A shape without its token count.
using Layer = std::tuple<std::string, std::string, std::vector<std::int64_t>>;
Layer layer_of(const Task& task) {
  const std::vector<std::int64_t>& dims = task.shape.dims;
  return {
      task.op->row.op, options_key(task.definition(), task.shape.options), {dims.begin() + 1, dims.end()}};
}

struct Point {
  const Task* task = nullptr;
  std::size_t order = 0;  // in which the tasks were added
  std::optional<Config> winner;
  std::string winner_id;
  double us = 0;
};

Point point_of(const Task& task, std::size_t order, const Database& database) {
  const auto winner = database.find<WinnerRow>(task.model->row.id, task.op->row.op, task.key);
  if (!winner) return {&task, order};
  const std::string id = database.get<KernelRow>(winner->kernel).config;
  return {&task, order, stored_config(database, task.definition(), id), id, winner->us.value_or(0)};
}

// The share of their time that calls between two points may lose; 0 if it is not worth a search.
double likely_loss(const Point& low, const Point& high, const Database& database) {
  constexpr double usual = 0.03;  // of untuned counts, which is also about the noise of two trials
  constexpr double most = 0.25;   // the runtime has other kernels to choose from
  const auto& [earlier, later] = low.order < high.order ? std::tie(low, high) : std::tie(high, low);
  if (!later.task->gap) return low.winner_id == high.winner_id ? usual / 2 : usual;
  const auto us_at_later = [&task = *later.task, &database](const std::string& config) {
    const auto trials = database.all<TrialRow>(
        "WHERE device = ? AND op = ? AND shape = ? AND config = ? ORDER BY at DESC LIMIT 1",
        task.model->row.id, task.op->row.op, task.key, config);
    return trials.empty() ? std::nullopt : trials.front().us;
  };
  const auto outer = us_at_later(earlier.winner_id), best = us_at_later(later.winner_id);
  if (!outer || !best) return usual;
  const double loss = *outer / *best - 1;
  return loss < usual ? 0 : std::min(loss, most) / 2;  // it falls to nothing at the far end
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
    winners[value] =
        shared_database.read([&](const Database& database) { return point_of(*point, 0, database).winner; });
  }

  std::vector<Task> midpoints;
  for (auto high = winners.begin(); high != winners.end(); ++high) {
    if (high == winners.begin()) continue;
    const auto low = std::prev(high);
    if (!low->second || !high->second) continue;
    auto midpoint = midpoint_of(first, range.dim, low->first, high->first);
    if (!midpoint) continue;
    try {
      midpoint->contest = contest_at(midpoint->problem(), *low->second, *high->second);
    } catch (const Error&) {
      continue;  // its sizes overflow
    }
    if (midpoint->contest.size() > 1) midpoints.push_back(std::move(*midpoint));
  }
  return midpoints;
}

std::vector<Task> bisect_gaps(const std::vector<const Task*>& points, SharedDatabase& shared_database) {
  std::vector<Task> midpoints;
  shared_database.read([&](const Database& database) {
    std::map<Layer, std::map<std::int64_t, Point>> layers;
    for (std::size_t order = 0; order < points.size(); ++order) {
      const Task& task = *points[order];
      if (!counts_tokens(task.definition()) || has_input_files(task.definition())) continue;
      layers[layer_of(task)][task.shape.dims[0]] = point_of(task, order, database);
    }
    for (const auto& [layer, counts] : layers) {
      for (auto high = std::next(counts.begin()); high != counts.end(); ++high) {
        const auto& [fewer, below] = *std::prev(high);
        const auto& [more, above] = *high;
        if (!below.winner || !above.winner || below.task->is_recheck || above.task->is_recheck) continue;
        const double loss = likely_loss(below, above, database);
        auto midpoint = loss > 0 ? midpoint_of(*below.task, 0, fewer, more) : std::nullopt;
        if (!midpoint || layer_of(*midpoint) != layer) continue;  // `canonical` may change other dims too
        // Token counts are taken to be spread evenly over their logarithms.
        const double share = std::log1p(more) - std::log1p(fewer);
        midpoint->contest.clear();
        midpoint->calls = std::min(below.task->calls, above.task->calls);
        midpoint->gap = {{*below.winner, *above.winner},
                         midpoint->calls * share * loss * (below.us + above.us) / 2};
        midpoints.push_back(std::move(*midpoint));
      }
    }
  });
  // The rest wait, since the halves of these may matter more.
  std::ranges::stable_sort(midpoints, std::greater{},
                           [](const Task& task) { return task.gap->likely_loss_us; });
  constexpr std::size_t least = 16;
  midpoints.resize(std::min(midpoints.size(), std::max(least, midpoints.size() / 4)));
  return midpoints;
}

}  // namespace tb
