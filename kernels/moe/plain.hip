// One thread for each output of each step, and no sorting.
#include "quantize.h"
#include "route.h"
#include "sum.h"

using namespace tb;
using namespace tb::moe;

constexpr int run = 32;

#if TUNEBOOK_CPU
#define UNROLL_RUN
#else
#define UNROLL_RUN TB_UNROLL  // so that a run stays in registers
#endif

template <class T>
struct alignas(16) Run {
  T at[run * bits_of<T> / 8 / sizeof(T)];
};

// A whole, aligned run is read at once, which makes a GPU quick enough to be the reference at real sizes.
template <class T>
TB_DEVICE Run<T> read_run(const T* from, i64 left) {
  if (left >= run && reinterpret_cast<u64>(from) % 16 == 0) return *reinterpret_cast<const Run<T>*>(from);
  Run<T> read{};
  UNROLL_RUN for (int i = 0; i < int{sizeof(read) / sizeof(T)}; ++i) {
    if (i < left) read.at[i] = from[i];
  }
  return read;
}

template <class T>
TB_DEVICE float weight_at(const Run<T>& stored, int i, const Scaling& scaling) {
  if constexpr (is_same<T, i4> && quantizes_inputs) {
    return value_of_nibble(i4_at(stored.at, int4_position(i)));
  } else if constexpr (is_same<T, i4>) {
    return to_float(from_float<Value>(scaling(value_of_nibble(i4_at(stored.at, int4_position(i))))));
  } else if constexpr (is_fp8<T> && !quantizes_inputs) {
    return to_float(from_float<Value>(scaling(to_float(stored.at[i]))));
  } else {
    return to_float(stored.at[i]);
  }
}

template <bool Up>
TB_DEVICE float dot(const Way<Up>& way, i64 in_row, i64 expert, i64 row) {
  const Experts& experts = way.experts;
  const Input* in = way.in + in_row * way.ld_in;
  const Weight* weights = experts.row_of(expert, row);
  float sum = 0.0F;
  for (i64 k = 0; k < experts.k; k += run) {
    const Run<Input> values = read_run(in + k, experts.k - k);
    const Run<Weight> stored = read_run(weights + k / (is_same<Weight, i4> ? 2 : 1), experts.k - k);
    const Scaling scaling = experts.scaling(expert, row, k);
    float of_run = 0.0F;
    UNROLL_RUN for (int i = 0; i < run; ++i) of_run += to_float(values.at[i]) * weight_at(stored, i, scaling);
    sum += quantizes_inputs ? scaling(of_run) * way.in_scale(in_row, k) : of_run;
  }
  return sum;
}

template <bool Up>
TB_DEVICE void project(const Arguments& p) {
  const Way<Up> way(p);
  const i64 pair = blockIdx.x, column = i64{blockIdx.y} * blockDim.x + threadIdx.x;
  if (column >= way.n || p.chosen[pair] < 0) return;
  const i64 token = pair / p.slots;
  float sums[2] = {};
  for (i64 row = column; row < way.experts.rows; row += way.n) {
    const float sum = dot(way, Up ? token : pair, p.chosen[pair], row);
    (row < way.n ? sums[0] : sums[1]) = sum;
  }
  const float weight = weight_of(p, token, pair % p.slots);
  way.out[pair * way.n + column] =
      from_float<Value>(way.finish(p, p.chosen[pair], column, weight, sums[0], sums[1]));
}

extern "C" __global__ void __launch_bounds__(128) moe_up(TB_PARAMETERS(moe_up)) {
  project<true>(TB_ARGUMENTS);
}

extern "C" __global__ void __launch_bounds__(128) moe_down(TB_PARAMETERS(moe_down)) {
  project<false>(TB_ARGUMENTS);
}
