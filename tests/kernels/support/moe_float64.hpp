// `moe` in float64, written from docs/moe.md and sharing nothing with the kernels.
#pragma once

#include "tests/kernels/support/rig.hpp"

namespace tb::test {

// Writes y among `tensors`, which has every tensor that is present.
void moe_in_float64(const Problem& problem, HostTensors& tensors, double routed_scale);

}  // namespace tb::test
