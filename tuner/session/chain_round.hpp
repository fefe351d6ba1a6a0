// The last step of tuning for an engine: the calls of one layer, at one token count, are timed as a chain.
// Each shape's winner then gives way to any config with which the whole chain is clearly faster.
#pragma once

#include "tuner/session/batch_run.hpp"

namespace tb {

struct ChainOutcome {
  std::size_t changed = 0;  // winners
  double before_us = 0, after_us = 0;
};

// Empty if a shape has no winner yet, or the chain fails. Throws as run_batch does.
std::optional<ChainOutcome> run_chain_round(Context& context, DeviceWorker& device, const Chain& chain);

}  // namespace tb
