// y = x / scale, rounded and saturated. See rows/span.h. A dynamic scale for the whole tensor takes two
// kernels before that one: the first sets it to its least, and the second raises it for every span.
#include "../rows/output.h"

using namespace tb;
using namespace tb::rows;
using T = DTYPE;

struct Values {
  Input<T> input;

  TB_DEVICE Floats operator()(int slot, Index offset) const {
    const Piece<T> piece = input(slot, offset);
    return make_floats([&](int i) { return piece[i]; });
  }
};

extern "C" __global__ void quantize_reset(TB_PARAMETERS(quantize_reset)) {
  await_predecessor();
  *scale = from_float<OutScale>(least_scale);
}

extern "C" __global__ void __launch_bounds__(THREADS) quantize_measure(TB_PARAMETERS(quantize_measure)) {
  await_predecessor();
  const Span span = Span::of_team(tokens, width, TILE);
  // Positive floats order as their bits do, and a maximum is the same in any order.
  int* bits = reinterpret_cast<int*>(scale);
  const int so_far = span.leads() ? *static_cast<volatile int*>(bits) : 0;
  const int own = bit_cast<int>(fitting_scale(span, Values{{span.in(x, ldx), span}}));
  if (!span.leads() || own <= so_far) return;
#if TUNEBOOK_HIP
  __atomic_fetch_max(bits, own, __ATOMIC_RELAXED);
#else
  atomicMax(bits, own);
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS) quantize(TB_PARAMETERS(quantize)) {
  await_predecessor();
  const Span span = output_span(tokens, width);
  Output{y, given_scale, scale, tokens, width, ldy}.write(span, Values{{span.in(x, ldx), span}});
}
