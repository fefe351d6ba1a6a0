// A few tokens on the CPU, too few to fill a vector: vectors run along k instead. A block has BLOCK_M tokens
// and `block_columns` columns. It converts DEPTH elements of its tokens, and streams the rows of B past them
// one at a time, with CHAINS independent vectors of sums for each token.
#include "cpu_block.h"

using namespace tb;
using namespace tb::gemm;

// Such weights are converted on their way into the registers, and others through a buffer.
constexpr bool plain_floats = !trans_b && bits_of<B> >= 16;

template <class T>
TB_DEVICE void add_dots(float (&sums)[BLOCK_M], const Row (&a)[BLOCK_M], const T* b, int length) {
  Floats terms[BLOCK_M][CHAINS] = {};
  for (int k = 0; k < length; k += CHAINS * float_lanes) {
    TB_UNROLL for (int chain = 0; chain < CHAINS; ++chain) {
      const int at = k + chain * float_lanes;
      const Floats weights = load_floats(b + at);
      TB_UNROLL for (int i = 0; i < BLOCK_M; ++i)
        terms[i][chain] += floats_at(a[i].at + at) * weights;
    }
  }
  TB_UNROLL for (int i = 0; i < BLOCK_M; ++i) {
    TB_UNROLL for (int chain = 1; chain < CHAINS; ++chain)
      terms[i][0] += terms[i][chain];
    sums[i] += sum_of_lanes(terms[i][0]);
  }
}

extern "C" __global__ void gemm_cpu_dot(TB_PARAMETERS(gemm_cpu_dot)) {
  const CpuBlock block(Problem{TB_ARGUMENTS}, BLOCK_M, block_columns);
  float sums[max_block_n][BLOCK_M];
  __builtin_memset(sums, 0, block.b_rows() * sizeof(sums[0]));
  Row tokens[BLOCK_M];
  Row weights;

  for (i64 k0 = 0; k0 < k; k0 += DEPTH) {
    for (int i = 0; i < BLOCK_M; ++i) block.convert_a(tokens[i], i, k0);
    for (int j = 0; j < block.b_rows(); ++j) {
      if (ahead > 0) block.prefetch_b(j + ahead, k0);
      if (plain_floats && block.length(k0) % (CHAINS * float_lanes) == 0) {
        add_dots(sums[j], tokens, reinterpret_cast<const A*>(block.b_at(j, k0)), block.length(k0));
      } else {
        block.convert_b(weights, j, k0);
        add_dots(sums[j], tokens, weights.at, block.length(k0));
      }
    }
  }
  block.store([&](int i, int j) { return sums[j][i]; });
}
