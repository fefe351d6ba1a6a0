// A database's winners and trials with everything that they refer to, for the commands that show them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "db/database.hpp"
#include "spaces/definition/json.hpp"
#include "spaces/problem/problem.hpp"

namespace tb {

// A winner, or a trial.
struct Result {
  DefinitionPtr definition;
  std::string key;  // the shape's
  Shape shape;
  std::string name;
  double calls = 1;
  double flops = 0;
  double bytes = 0;
  std::string device_id;
  DeviceInfo device;
  ConfigRow config;
  std::string kernel_id, code_id;
  std::string resources;  // JSON; empty if nothing was compiled
  std::optional<double> us, spread, vendor_us, default_us;
  std::optional<double> engine_us;  // of a winner that was timed against the engine named next
  std::string engine;
  std::string status;  // of a trial, as are the next two
  std::string message;
  std::int64_t at = 0;
  bool is_stale = false;         // of a winner, as are the next two
  bool is_barely_tried = false;  // its shape has only one or two trials
  std::string written_by;        // the version of Tunebook; empty in a file from 0.1.0
  std::string own_config;        // beside a winner from a library: the best of our own, and its time
  std::optional<double> own_us;
  // With a foreign kernel between the launches: the winner's time, the vendor's, and that of what a lone call
  // launches. That is the winner, unless a config is named here.
  std::optional<double> lone_us, vendor_lone_us, lone_call_us;
  std::optional<ConfigRow> lone_config;
};

// Sorted by operator, device, options, and then dims from the last to the first.
std::vector<Result> read_winners(const Database& database);

// A line that counts the stale ones and says how to renew them; empty if there are none.
std::string stale_warning(const std::vector<Result>& winners, const std::string& database);

// One at a time, since there may be millions: by device and shape, and within those as they were tried.
void for_each_trial(const Database& database, const std::function<void(const Result&)>& visit);

// The object of `tune show --json`.
Json to_json(const Result& result);

// What tuning bought, over winners that were timed beside a rival, each weighted by its calls.
struct Gain {
  std::size_t shapes = 0;
  double speedup = 1;  // the rival's total time over ours
  double noise = 0;    // the winners' spread, weighted by their share of the time

  [[nodiscard]] bool is_beyond_noise() const;
};
Gain gain_over(const std::vector<Result>& winners, std::optional<double> Result::* rival_us,
               std::optional<double> Result::* our_us = &Result::us);

// The least relative difference between two timings that means anything.
constexpr double least_noise = 0.01;

}  // namespace tb
