// One thread an element of C. The grid is capped, so a thread takes every element a whole grid apart.
#include "elements.h"
#include "epilogue.h"

using namespace tb;
using namespace tb::gemm;

TB_DEVICE float dot(const Problem& p, i64 row, i64 column) {
  Sum sum = 0;
  for (i64 k = 0; k < p.k; ++k) sum += static_cast<Sum>(a_value(p, row, k) * b_value(p, column, k));
  return to_float(sum);
}

extern "C" __global__ void gemm_plain(TB_PARAMETERS(gemm_plain)) {
  const Problem whole{TB_ARGUMENTS};
  const i64 out_n = whole.out_n();
  const i64 threads = i64{gridDim.x} * blockDim.x;
  for (i64 i = i64{blockIdx.x} * blockDim.x + threadIdx.x; i < batch * m * out_n; i += threads) {
    const Problem p = whole.batch_entry(i / out_n / m);
    const i64 row = i / out_n % m;
    const i64 column = i % out_n;
    store_output(p, row, column, dot(p, row, column), gated ? dot(p, row, out_n + column) : 0.0F);
  }
}
