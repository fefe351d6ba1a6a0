// The gradients of rmsnorm and layernorm. With n the normalized row and g = dy * weight,
//
//   dx = rstd * (g - mean(g) - n * mean(g * n)),   d_weight = sum over rows of dy * n,   d_bias = that of dy
//
// where only layernorm has mean(g). A team takes `turns` rows. If it holds them in registers, it also keeps
// its share of the sums over rows there, and the second kernel adds up the teams'. Otherwise that one reads
// the rows.
#include "../rows/span.h"

using namespace tb;
using namespace tb::rows;
using T = DTYPE;

constexpr int sums_a_column = BIAS ? 2 : 1;

extern "C" __global__ void __launch_bounds__(THREADS) norm_backward(TB_PARAMETERS(norm_backward)) {
  await_predecessor();
  const Span columns = Span::whole_row(team_index(), teams, width);
  const Input<T, Read::early, true> weights{weight, columns};
  Floats over_rows[sums_a_column][slots] = {};
  for (i64 first = 0; first < tokens; first += teams) {
    const Span span = Span::whole_row(first + team_index(), columns.length > 0 ? tokens : 0, width);
    const Input<T> xs{span.in(x, ldx), span}, dys{span.in(dy, ldy), span};
    const Input<T, read_if(RESIDUAL)> d_sums{span.in(d_sum, lds), span};
    const float center = CENTERED && span.length > 0 ? mean[span.row] : 0;
    const float factor = span.length > 0 ? rstd[span.row] : 0;

    Sum sums[CENTERED ? 2 : 1] = {};
    span.for_each([&](int slot, Index offset) {
      const Piece<T> a = xs(slot, offset), d = dys(slot, offset), w = weights(slot, offset);
      TB_UNROLL for (int i = 0; i < PIECE; ++i) {
        const float along = d[i] * ((a[i] - center) * factor);
        sums[0] += along * w[i];
        over_rows[0][slot].at[i] += along;
        if constexpr (CENTERED) sums[CENTERED] += d[i] * w[i];
        if constexpr (BIAS) over_rows[BIAS][slot].at[i] += d[i];
      }
    });
    sum_over_team(sums);
    const float slope = sums[0] / static_cast<float>(width);
    const float level = CENTERED ? sums[CENTERED] / static_cast<float>(width) : 0;
    span.for_each([&](int slot, Index offset) {
      const Piece<T> a = xs(slot, offset), d = dys(slot, offset), w = weights(slot, offset);
      const Piece<T> passed = d_sums(slot, offset);
      const Floats gradient = make_floats([&](int i) {
        return factor * (d[i] * w[i] - level - (a[i] - center) * factor * slope) + passed[i];
      });
      Piece<T>::of(gradient).write(span.in(dx, lddx) + offset);
    });
  }
  if constexpr (HELD > 0) {
    columns.for_each([&](int slot, Index offset) {
      TB_UNROLL for (int kind = 0; kind < sums_a_column; ++kind) {
        if (teams == 1) {
          Piece<T>::of(over_rows[kind][slot]).write((kind == 0 ? d_weight : d_bias) + offset);
        } else {
          Piece<f32>::of(over_rows[kind][slot]).write(shares + (kind * teams + columns.row) * width + offset);
        }
      }
    });
  }
}

// A block takes 32 columns, and SLICES threads share out the terms of each.
extern "C" __global__ void __launch_bounds__(32 * SLICES)
    norm_backward_weights(TB_PARAMETERS(norm_backward_weights)) {
  await_predecessor();
  const i64 column = blockIdx.x * 32LL + threadIdx.x % 32;
  const int slice = threadIdx.x / 32;
  Sum sums[2] = {};
  const i64 terms = column >= width ? 0 : HELD > 0 ? teams : tokens;
#pragma unroll 4
  for (i64 row = slice; row < terms; row += SLICES) {
    if constexpr (HELD > 0) {
      TB_UNROLL for (int kind = 0; kind < sums_a_column; ++kind)
        sums[kind] += shares[(kind * teams + row) * width + column];
    } else {
      const float d = to_float(dy[row * ldy + column]);
      sums[0] += d * ((to_float(x[row * ldx + column]) - (CENTERED ? mean[row] : 0)) * rstd[row]);
      sums[1] += d;
    }
  }
#if SLICES > 1
  __shared__ float of_slice[sums_a_column][SLICES][32];
  TB_UNROLL for (int kind = 0; kind < sums_a_column; ++kind)
    of_slice[kind][slice][threadIdx.x % 32] = sums[kind];
  shared_barrier();
  if (slice > 0) return;
  TB_UNROLL for (int other = 1; other < SLICES; ++other) {
    TB_UNROLL for (int kind = 0; kind < sums_a_column; ++kind)
      sums[kind] += of_slice[kind][other][threadIdx.x];
  }
#endif
  if (column >= width) return;
  d_weight[column] = from_float<T>(sums[0]);
  if constexpr (BIAS) d_bias[column] = from_float<T>(sums[1]);
}
