// The opening of a report: what one step of a model costs at each batch size.
#pragma once

#include "tuner/results/results.hpp"

namespace tb {

// A table for each engine and device, as HTML. `tune --for` names the calls of a step "ENGINE/LAYER", and
// their first dim is the batch. Empty if no winner has such a name.
std::string model_steps(const std::vector<Result>& winners);

}  // namespace tb
