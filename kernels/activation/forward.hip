// y = f(x), or with GATED f(gate) * up, the two halves of x's rows. See rows/span.h.
#include "../rows/output.h"
#include "functions.h"

using namespace tb;
using namespace tb::rows;
using T = DTYPE;

extern "C" __global__ void __launch_bounds__(THREADS) activation_forward(TB_PARAMETERS(activation_forward)) {
  await_predecessor();
  const Span span = output_span(tokens, width);
  const Input<T> gates{span.in(x, ldx), span};
  const Input<T, read_if(GATED)> ups{span.in(x, ldx) + width, span};
  const auto compute = [&](int slot, Index offset) {
    const Piece<T> gate = gates(slot, offset), up = ups(slot, offset);
    return make_floats([&](int i) { return activation::value_at(gate[i]) * (GATED ? up[i] : 1.0F); });
  };
  // A scale of its own takes two passes, and the function is worth computing once.
  constexpr bool keeps = scales_own_span && HELD > 0;
  Floats kept[slots];
  if constexpr (keeps) span.for_each([&](int slot, Index offset) { kept[slot] = compute(slot, offset); });
  Output{y, given_scale, scale, tokens, width, ldy}.write(
      span, [&](int slot, Index offset) { return keeps ? kept[slot] : compute(slot, offset); });
}
