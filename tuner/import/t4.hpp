// Writes trials as T4, the autotuning community's results format.
#pragma once

#include "spaces/definition/json.hpp"

namespace tb {

// `trials` is the array that `tune show --trials --json` prints. A result's configuration holds the
// parameters, and whichever of operator, shape, device and variant are not the same in all trials.
Json to_t4(const Json& trials);

}  // namespace tb
