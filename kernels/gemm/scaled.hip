// fp8 A times mxfp4 B on gfx950; see primitives/scaled_product.h. A block has BLOCK_M tokens, and each of its
// WAVES waves has STRIPS strips of B's rows. Gated, even strips are gates and odd ones their up rows.
#include "primitives/scaled_product.h"
#include "wave_sums.h"

using namespace tb;
using namespace tb::gemm;

using Product = cdna::ScaledProduct<B_SCALE_TYPE, MMA_SIZE, BLOCK_M, STRIPS, WAVES, PREFETCH>;
constexpr int wave_n = STRIPS * MMA_SIZE, halves = gated ? 2 : 1;

extern "C" __global__ void __launch_bounds__(WAVES* wave_size, 2) gemm_scaled(TB_PARAMETERS(gemm_scaled)) {
  const Problem p = Problem{TB_ARGUMENTS}.batch_entry(blockIdx.z);
  const Work work = find_work<BLOCK_M, WAVES * wave_n, Product::slice_k>(p);
  const u32 out_n = p.out_n(), last_column = out_n - 1 - work.column;
  const Product product(
      {p.a + work.row * lda, p.b + work.column * ldb / 2, p.b_scale + work.column, static_cast<u32>(ldb),
       static_cast<u32>(n), static_cast<u32>(smaller<i64>(m - work.row, BLOCK_M)), work.k_end},
      [&](u32 row) { return row * static_cast<u32>(lda); },
      [&](int strip) {
        const u32 column = (wave_index() * STRIPS + strip) / halves * MMA_SIZE + lane_index() % MMA_SIZE;
        return smaller(column, last_column) + strip % halves * out_n;
      });
  WaveSums<BLOCK_M / MMA_SIZE, STRIPS> sums(p, work, 0, wave_index() * wave_n);
  product.add_to(sums.sums, work.slices, [&](int slice) { return work.k_of(slice, Product::slice_k); });
  sums.store();
}
