// Holds a config's launch steps to its code object, by reading the file: no device is needed, and no code
// runs.
#pragma once

#include <optional>
#include <string>

#include "spaces/problem/problem.hpp"

namespace tb {

// Says which kernel is missing, or whose parameters are not the step's arguments.
std::optional<std::string> find_misfit(const Problem& problem, const Config& config, std::string_view object);

}  // namespace tb
