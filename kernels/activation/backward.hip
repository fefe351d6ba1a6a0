// The gradient of an activation's input, both halves of it with GATED. See rows/span.h.
#include "../rows/span.h"
#include "functions.h"

using namespace tb;
using namespace tb::rows;
using T = DTYPE;

extern "C" __global__ void __launch_bounds__(THREADS)
    activation_backward(TB_PARAMETERS(activation_backward)) {
  await_predecessor();
  const Span span = Span::of_team(tokens, width, TILE);
  const Input<T> dys{span.in(dy, ldy), span}, gates{span.in(x, ldx), span};
  const Input<T, read_if(GATED)> ups{span.in(x, ldx) + width, span};
  span.for_each([&](int slot, Index offset) {
    const Piece<T> d = dys(slot, offset), gate = gates(slot, offset), up = ups(slot, offset);
    T* to = span.in(dx, lddx) + offset;
    Piece<T>::of(make_floats([&](int i) {
      return d[i] * activation::slope_at(gate[i]) * (GATED ? up[i] : 1.0F);
    })).write(to);
    if constexpr (GATED)
      Piece<T>::of(make_floats([&](int i) {
        return d[i] * activation::value_at(gate[i]);
      })).write(to + width);
  });
}
