// A search space with every config timed, as `tune replay` takes it: CSV with a column for each parameter,
// a time (`time_ms`, `time_us` or `time`) and perhaps a `status`; or the results of a T4 file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "spaces/definition/definition.hpp"
#include "tuner/search/replay.hpp"

namespace tb {

RecordedSpace read_recorded_space(std::string_view text, const std::string& origin);

// The trials of `other` as configs of `space`, matching parameters by name. Rejects another kernel's file.
std::vector<Observation> translate_trials(const RecordedSpace& other, const RecordedSpace& space,
                                          std::string_view origin);

}  // namespace tb
