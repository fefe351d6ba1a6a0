// rmsnorm, and with CENTERED layernorm. A team takes a row; see rows/span.h.
#include "../rows/output.h"

using namespace tb;
using namespace tb::rows;
using T = DTYPE;

TB_DEVICE float inverse_root(float x) {
#if TUNEBOOK_HIP
  return __builtin_amdgcn_rsqf(x);
#else
  return rsqrtf(x);
#endif
}

// The squares of bf16 can overflow a float, so they are also added up at a smaller scale.
template <class Values>
TB_DEVICE float inverse_deviation(const Span& span, const Values& values, float mean, float width,
                                  float eps) {
  constexpr float shrink = 0x1p-80F;
  constexpr int kinds = is_same<T, bf16> ? 2 : 1;
  Sum squares[kinds] = {};
  span.for_each([&](int slot, Index offset) {
    const Floats floats = values(slot, offset);
    TB_UNROLL for (const float x : floats.at) {
      const float centered = x - mean;
      squares[0] += centered * centered;
      if constexpr (kinds == 2) squares[1] += (centered * shrink) * (centered * shrink);
    }
  });
  sum_over_team(squares);
  if (kinds == 2 && squares[0] > 0x1p120F) return shrink * inverse_root(squares[kinds - 1] / width);
  return inverse_root(squares[0] / width + eps);
}

// Not a sum of squares less the squared mean, which cancels when the mean is far from zero.
template <class Values>
TB_DEVICE float mean_of(const Span& span, const Values& values, float width) {
  constexpr float shrink = 0x1p-32F;
  Sum sum[1] = {};
  span.for_each([&](int slot, Index offset) {
    const Floats floats = values(slot, offset);
    TB_UNROLL for (const float x : floats.at)
      sum[0] += x * shrink;
  });
  sum_over_team(sum);
  return sum[0] / width / shrink;
}

extern "C" __global__ void __launch_bounds__(THREADS) norm_forward(TB_PARAMETERS(norm_forward)) {
  await_predecessor();
  const Span span = Span::whole_row(team_index(), tokens, width);
  const Input<T> xs{span.in(x, ldx), span};
  const Input<T, read_if(RESIDUAL)> residuals{span.in(residual, ldr), span};
  const Input<T, read_if(true, EARLY), true> weights{weight, span};
  const Input<T, read_if(BIAS, EARLY), true> biases{bias, span};

  // The sum is rounded first, as it would be by a kernel of its own. Later passes read what was stored,
  // which may have replaced the residual.
  Piece<T> sums[slots];
  if constexpr (RESIDUAL) {
    span.for_each([&](int slot, Index offset) {
      const Piece<T> a = xs(slot, offset), b = residuals(slot, offset);
      sums[slot] = Piece<T>::of(make_floats([&](int i) { return a[i] + b[i]; }));
      sums[slot].write(span.in(sum, lds) + offset);
    });
  }
  const auto values = [&](int slot, Index offset) {
    const Piece<T> piece = !RESIDUAL  ? xs(slot, offset)
                           : HELD > 0 ? sums[slot]
                                      : Piece<T>::read(span.in(sum, lds) + offset);
    return make_floats([&](int i) { return piece[i]; });
  };

  const float center = CENTERED ? mean_of(span, values, width) : 0;
  const float factor = inverse_deviation(span, values, center, width, eps);
  if (STATISTICS && span.leads()) {
    if constexpr (CENTERED) mean[span.row] = center;
    rstd[span.row] = factor;
  }
  Output{y, given_scale, scale, tokens, width, ldy}.write(span, [&](int slot, Index offset) {
    const Floats floats = values(slot, offset);
    const Piece<T> w = weights(slot, offset), b = biases(slot, offset);
    return make_floats([&](int i) {
      const float scaled = (floats.at[i] - center) * factor * w[i];
      return BIAS ? scaled + b[i] : scaled;
    });
  });
}
