#include "tuner/session/spares.hpp"

#include <algorithm>
#include <cmath>
#include <future>
#include <numbers>
#include <thread>

#include "spaces/support/error.hpp"
#include "tuner/session/batch_run.hpp"
#include "tuner/session/untried.hpp"

namespace tb {
namespace {

constexpr std::size_t most_spares = 6;  // the runtime estimates each for every new shape
constexpr std::size_t most_gaps = 64, samples_a_gap = 3;
constexpr double least_mean_gain = 0.001;

struct Gap {
  std::vector<std::int64_t> dims;  // at its lower end
  std::int64_t high = 0;
  std::vector<Config> winners;  // two on either side
};

// An untuned shape, and the least estimate there of the kernels that are stored or chosen.
struct Sample {
  Task task;
  Problem problem;
  double us = HUGE_VAL;

  [[nodiscard]] double estimate(const Config& config) const {
    return problem.admits(config) ? problem.cost(config).value_or(HUGE_VAL) : HUGE_VAL;
  }
  [[nodiscard]] double gain(const Config& config) const {
    return std::max(0.0, std::log(us / (spare_handicap * estimate(config))));
  }
};

std::vector<Gap> wide_gaps(const Database& database, const Task& task) {
  std::map<std::vector<std::int64_t>, std::map<std::int64_t, Config>> layers;
  for (const WinnerRow& winner :
       database.all<WinnerRow>("WHERE device = ? AND op = ?", task.model->row.id, task.op->row.op)) {
    try {
      Shape shape = make_shape(task.definition(), parse_settings(winner.shape), task.model->info.fp8());
      if (shape.options != task.shape.options) continue;
      auto config = stored_config(database, task.definition(), database.get<KernelRow>(winner.kernel).config);
      const std::int64_t tokens = std::exchange(shape.dims[0], 0);
      if (config) layers[shape.dims].emplace(tokens, std::move(*config));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): today's definition does not have this shape
    }
  }
  std::vector<Gap> gaps;
  for (const auto& [dims, by_tokens] : layers) {
    const std::vector<std::pair<std::int64_t, Config>> points(by_tokens.begin(), by_tokens.end());
    for (std::size_t high = 1; high < points.size(); ++high) {
      const std::int64_t fewer = points[high - 1].first, more = points[high].first;
      if (more - fewer < std::max<std::int64_t>(32, fewer / 4)) continue;
      Gap& gap = gaps.emplace_back(Gap{dims, more});
      gap.dims[0] = fewer;
      for (std::size_t near = high - std::min<std::size_t>(high, 2); near < std::min(high + 2, points.size());
           ++near)
        gap.winners.push_back(points[near].second);
    }
  }
  return gaps;
}

// They lie closer together just above a tuned count, where its tiles fit worst.
std::vector<Sample> samples_in(const std::vector<Gap>& gaps, const Task& task) {
  std::vector<Sample> samples;
  double place = 0;
  for (std::size_t index = 0; index < gaps.size(); index += gaps.size() / (most_gaps + 1) + 1) {
    const Gap& gap = gaps[index];
    for (std::size_t count = 0; count < samples_a_gap; ++count) {
      place = std::fmod(place + std::numbers::phi, 1);
      std::vector<std::int64_t> dims = gap.dims;
      dims[0] += 1 + static_cast<std::int64_t>(static_cast<double>(gap.high - dims[0] - 1) * place * place);
      try {
        const Task untuned = with_dims(task, std::move(dims));
        Sample sample{untuned, untuned.problem()};
        for (const Config& winner : gap.winners) sample.us = std::min(sample.us, sample.estimate(winner));
        if (std::isfinite(sample.us)) samples.push_back(std::move(sample));
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the operator does not allow this count
      }
    }
  }
  return samples;
}

struct Favourite {
  Config config;
  const Task* task = nullptr;  // the smallest sample that prefers it, where it is checked
};

std::vector<Favourite> favourites_of(const std::vector<Sample>& samples, const Context& context) {
  const auto best_at = [&](const Sample& sample) {
    return most_promising(sample.problem, 1, unbanned(sample.task.definition(), "", context.bans_and_pins));
  };
  std::vector<std::future<std::vector<Config>>> searches;
  std::vector<Favourite> favourites;
  for (std::size_t index = 0; index < samples.size(); ++index) {
    if (context.stop.requested()) throw Stopped{};
    while (searches.size() < std::min(samples.size(), index + 1 + std::thread::hardware_concurrency()))
      searches.push_back(std::async(std::launch::async, best_at, std::cref(samples[searches.size()])));
    const Sample& sample = samples[index];
    for (Config& config : searches[index].get()) {
      if (sample.problem.bakes_shape(config)) continue;
      const auto known = std::ranges::find(favourites, config, &Favourite::config);
      if (known == favourites.end()) {
        favourites.push_back({std::move(config), &sample.task});
      } else if (sample.task.work_us < known->task->work_us) {
        known->task = &sample.task;
      }
    }
  }
  return favourites;
}

// Its id, if it is right where it is preferred and on ragged shapes.
std::optional<std::string> keep_checked(Context& context, DeviceWorker& device, const Favourite& favourite) {
  Batch batch = empty_batch(context, *favourite.task);
  BatchRun run{context, device, batch};
  device.set_stage(stage_of(run));
  Candidate candidate{*favourite.task, batch.problem, favourite.config, context.settings.must_repeat};
  if (candidate.submit(context.compilers).build().status != status::ok) return std::nullopt;
  const TrialRequest check{candidate.code(context.shared_database), TrialRequest::check_only,
                           context.settings.must_repeat};
  if (device.ask(check).status != status::ok || !keep_as_fallback(run, candidate, role::spare))
    return std::nullopt;
  return candidate.kernel.id;
}

std::set<std::string> keep_best(Context& context, DeviceWorker& device, std::vector<Sample> samples) {
  std::vector<Favourite> favourites = favourites_of(samples, context);
  const auto mean_gain = [&](const Favourite& favourite) {
    double gain = 0;
    for (const Sample& sample : samples) gain += sample.gain(favourite.config);
    return gain / static_cast<double>(samples.size());
  };
  std::set<std::string> kept;
  while (kept.size() < most_spares && !favourites.empty()) {
    const auto best = std::ranges::max_element(favourites, {}, mean_gain);
    if (mean_gain(*best) < least_mean_gain) break;
    if (const auto id = keep_checked(context, device, *best)) {
      kept.insert(*id);
      for (Sample& sample : samples) sample.us /= std::exp(sample.gain(best->config));
    }
    favourites.erase(best);
  }
  return kept;
}

}  // namespace

void keep_spares(Context& context, DeviceWorker& device, const Task& task) {
  if (!counts_tokens(task.definition()) || !has_fitted_costs(task.problem())) return;
  const auto stored = [&](const Database& database) {
    return database.all<FallbackRow>("WHERE device = ? AND op = ? AND options = ? AND role = ?",
                                     task.model->row.id, task.op->row.op,
                                     options_key(task.definition(), task.shape.options), role::spare);
  };
  if (context.trials == 0 && !context.shared_database.read(stored).empty()) return;
  const auto gaps =
      context.shared_database.read([&](const Database& database) { return wide_gaps(database, task); });
  std::set<std::string> kept;
  try {
    kept = keep_best(context, device, samples_in(gaps, task));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_input) throw;
    // Nobody asked for these counts, so a definition that fails on them does not end the run.
    throw ShapeFailed{error.kind(), error.what()};
  }
  context.shared_database.write([&](Database& database) {
    for (const FallbackRow& row : stored(database)) {
      if (!kept.contains(row.kernel))
        database.erase<FallbackRow>(row.device, row.op, row.options, row.role, row.kernel);
    }
  });
}

}  // namespace tb
