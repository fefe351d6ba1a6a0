// Attention and its gradients in float64, written from docs/attention.md and sharing nothing with the
// kernels.
#pragma once

#include "tests/kernels/support/row_float64.hpp"

namespace tb::test {

struct AttentionRule {
  std::int64_t sequences = 1;
  std::int64_t window = 0;
  bool causal = true;
  double scale = 1;
  double soft_cap = 0;  // 0 for none
};

// Adds to the outputs among `tensors`, which start as zeros: dq, dk and dv if they exist, and else o and lse.
void attention_in_float64(HostTensors& tensors, const AttentionRule& rule);

}  // namespace tb::test
