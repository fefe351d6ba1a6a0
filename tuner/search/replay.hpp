// Runs the tuner's search on a space whose every config has already been timed, so that strategies can
// be compared exactly and with no device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tuner/search/search.hpp"

namespace tb {

struct RecordedSpace {
  DefinitionPtr definition;  // one variant, `plain`, with the values that the rows have
  std::vector<Observation> trials;
};

struct ReplaySettings {
  Strategy strategy = Strategy::guided;
  std::size_t evals = 50;
  std::size_t seeds = 20;
  std::uint64_t first_seed = 0;
  std::size_t batch = 1;
  bool stop_when_converged = false;
  GuidedSettings without_hints = settings_without_hints;
};

struct ReplayResult {
  // After 1, 2, ... evaluations: the recorded best time over the time found, as the mean over the seeds.
  std::vector<double> curve;
  std::vector<double> by_seed;  // each one's fraction at its end
  double mean_evals = 0;
};

ReplayResult replay(const RecordedSpace& space, const std::vector<std::vector<Observation>>& warm,
                    const ReplaySettings& settings);

}  // namespace tb
