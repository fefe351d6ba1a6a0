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

}  // namespace

void keep_spares(Context& context, DeviceWorker& device, const Task& task) {
  if (!counts_tokens(task.definition()) || !has_fitted_costs(task.problem())) return;
  std::vector<Sample> samples = samples_in(
      context.shared_database.read([&](const Database& database) { return wide_gaps(database, task); }),
      task);
  std::vector<Favourite> favourites = favourites_of(samples, context);
  const auto mean_gain = [&](const Favourite& favourite) {
    double gain = 0;
    for (const Sample& sample : samples) gain += sample.gain(favourite.config);
    return gain / static_cast<double>(samples.size());
  };
  context.shared_database.write([&](Database& database) {
    database.remove<FallbackRow>("WHERE device = ? AND op = ? AND options = ? AND role = ?",
                                 task.model->row.id, task.op->row.op,
                                 options_key(task.definition(), task.shape.options), role::spare);
  });
  for (std::size_t kept = 0; kept < most_spares && !favourites.empty();) {
    std::vector<double> gains(favourites.size());
    std::ranges::transform(favourites, gains.begin(), mean_gain);
    const auto best = std::ranges::max_element(gains);
    if (*best < least_mean_gain) return;
    const auto place = favourites.begin() + (best - gains.begin());
    const Favourite favourite = std::move(*place);
    favourites.erase(place);
    Batch batch = empty_batch(context, *favourite.task);
    BatchRun run{context, device, batch};
    device.set_stage(stage_of(run));
    if (!keep_as_fallback(run, {*favourite.task, batch.problem, favourite.config, true}, role::spare))
      continue;
    for (Sample& sample : samples) sample.us /= std::exp(sample.gain(favourite.config));
    ++kept;
  }
}

}  // namespace tb
