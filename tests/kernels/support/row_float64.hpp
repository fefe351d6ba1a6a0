// The row operators and rope in float64, written from docs/operators.md and sharing nothing with the kernels.
#pragma once

#include "tests/kernels/support/rig.hpp"

namespace tb::test {

// Writes the outputs among `tensors`, which has every tensor that is present.
void compute_in_float64(const Problem& problem, HostTensors& tensors, double eps);

}  // namespace tb::test
