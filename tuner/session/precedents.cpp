#include "tuner/session/precedents.hpp"

#include <algorithm>
#include <cmath>

#include "spaces/definition/json.hpp"
#include "spaces/support/error.hpp"
#include "tuner/session/history.hpp"

namespace tb {
namespace {

constexpr std::size_t most_precedents = 6;
constexpr int window = 100;  // of points on each side, so that the work does not grow with the file

}  // namespace

Precedents::Precedents(SharedDatabase& shared_database, const std::deque<Operator>& operators)
    : shared_database_(shared_database) {
  for (const Operator& op : operators) {
    const auto note = [&](const WinnerRow& winner) {
      try {
        insert(*op.definition, make_shape(*op.definition, parse_settings(winner.shape), ""), winner.device);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an earlier edition's shape teaches nothing
      }
    };
    shared_database.read([&](const Database& database) {
      database.scan<WinnerRow>(note, "WHERE op = ? AND us NOT NULL", op.row.op);
    });
  }
}

void Precedents::insert(const Definition& definition, const Shape& shape, const std::string& device) {
  points_[{definition.name, options_key(definition, shape.options)}].insert(
      {{shape.dims.rbegin(), shape.dims.rend()}, device});
}

void Precedents::add(const Task& task) {
  const std::scoped_lock lock{mutex_};
  insert(task.definition(), task.shape, task.model->row.id);
}

std::vector<Precedent> Precedents::near(const Task& task) {
  const std::scoped_lock lock{mutex_};
  const auto& points = points_[{task.definition().name, options_key(task.definition(), task.shape.options)}];
  const Point own{{task.shape.dims.rbegin(), task.shape.dims.rend()}, task.model->row.id};
  auto point = points.lower_bound(own);
  for (int step = 0; step < window && point != points.begin(); ++step) --point;

  std::vector<std::pair<double, const Point*>> nearest;
  for (int step = 0; step < 2 * window && point != points.end(); ++step, ++point) {
    if (*point == own) continue;
    double distance = point->device == own.device ? 0 : 0.5;
    for (std::size_t dim = 0; dim < own.reversed_dims.size(); ++dim) {
      distance += std::abs(std::log1p(point->reversed_dims[dim]) - std::log1p(own.reversed_dims[dim]));
    }
    nearest.emplace_back(distance, &*point);
  }
  std::ranges::stable_sort(nearest, {}, &decltype(nearest)::value_type::first);
  nearest.resize(std::min(nearest.size(), most_precedents));
  std::vector<Precedent> precedents;
  precedents.reserve(nearest.size());
  for (const auto& [distance, neighbour] : nearest) precedents.push_back(load(task, *neighbour));
  return precedents;
}

Precedent Precedents::load(const Task& task, const Point& point) {
  const Definition& definition = task.definition();
  Precedent precedent{
      .shape = {{point.reversed_dims.rbegin(), point.reversed_dims.rend()}, task.shape.options}};
  const std::string key = shape_key(definition, precedent.shape);
  shared_database_.read([&](const Database& database) {
    precedent.device = parse_device_json(database.get<DeviceRow>(point.device).facts);
    std::set<std::string> seen;
    const auto take = [&](const std::string& id, std::optional<double> us) {
      if (!configs_.contains(id)) configs_[id] = stored_config(database, definition, id);
      if (configs_[id] && seen.insert(id).second) precedent.trials.push_back({*configs_[id], us});
    };
    database.scan<TrialRow>([&](const TrialRow& trial) { take(trial.config, trial.us); },
                            "WHERE device = ? AND op = ? AND shape = ? ORDER BY at DESC", point.device,
                            definition.name, key);
    // A packed file has winners without their trials.
    if (const auto winner = database.find<WinnerRow>(point.device, definition.name, key);
        winner && winner->us) {
      take(database.get<KernelRow>(winner->kernel).config, winner->us);
    }
  });
  return precedent;
}

}  // namespace tb
