// What the threads of a tuning run share.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "db/bans_and_pins.hpp"
#include "tuner/search/search.hpp"
#include "tuner/session/compile_pool.hpp"

namespace tb {

struct TuneSettings {
  Strategy strategy = Strategy::guided;
  std::uint64_t seed = 0;
  std::optional<std::size_t> evals;  // a shape, counting those of earlier runs
  std::optional<Seconds> budget;
  Seconds timeout{30};
  bool must_repeat = true;
  bool is_for_engine = false;
  bool ignore_pretuned = false;

  [[nodiscard]] bool stops_itself() const { return strategy == Strategy::guided && !evals; }
};

struct Context {
  const TuneSettings& settings;
  SharedDatabase& shared_database;
  CompilePool& compilers;
  Console& console;
  Stop& stop;
  BansAndPins bans_and_pins;
  Clock::time_point deadline = Clock::time_point::max();
  std::atomic<bool> has_spare_time = false;  // some device's searches have ended before the budget
  std::atomic<std::size_t> trials = 0;
  std::atomic<std::size_t> failed_trials = 0;
  std::atomic<std::size_t> close_finals = 0;
  std::atomic<std::size_t> close_finals_lost = 0;  // by the winner until then
  std::vector<TrialRow>
      unstored{};  // those that the machine failed, for this run alone; under the database's lock

  [[nodiscard]] bool out_of_time() const { return Clock::now() >= deadline; }
};

// A compile may take far longer than a trial.
inline Seconds compile_timeout(const TuneSettings& settings) {
  return std::max(settings.timeout, Seconds{120});
}

}  // namespace tb
