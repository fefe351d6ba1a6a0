// The CPU's GEMM, after Goto and van de Geijn. A block has BLOCK_M tokens and `block_columns` columns, and
// goes through k in steps of DEPTH:
//
//   L2 cache    the block's A, transposed into panels of VECTORS vectors of tokens
//   L1 cache    a strip of ROWS rows of B
//   registers   ROWS x VECTORS vectors of sums
//
// Vectors run along the tokens and weights are broadcast, so B, the large operand, is never transposed.
#include "cpu_block.h"

using namespace tb;
using namespace tb::gemm;

constexpr int panel_m = VECTORS * float_lanes;
constexpr int panels = BLOCK_M / panel_m;
static_assert(BLOCK_M % panel_m == 0);

struct Panel {
  Floats at[DEPTH][VECTORS];
};

struct Buffers {
  Panel a[panels];
  Floats sums[max_block_n + ROWS][panels][VECTORS];
};

static void pack_panel(Panel& panel, const CpuBlock& block, int first, i64 k0) {
  for (int v = 0; v < VECTORS; ++v) {
    Row rows[float_lanes];
    for (int i = 0; i < float_lanes; ++i) block.convert_a(rows[i], first + v * float_lanes + i, k0);
    for (int k = 0; k < DEPTH; k += float_lanes) {
      Floats square[float_lanes];
      TB_UNROLL for (int i = 0; i < float_lanes; ++i)
        square[i] = floats_at(rows[i].at + k);
      transpose(square);
      TB_UNROLL for (int i = 0; i < float_lanes; ++i)
        panel.at[k + i][v] = square[i];
    }
  }
}

// Not inlined, so that the sums have the registers to themselves.
__attribute__((noinline)) static void multiply(Floats (*sums)[panels][VECTORS], int panel, const Panel& a,
                                               const Row (&b)[ROWS], int length) {
  Floats held[ROWS][VECTORS] = {};
#pragma GCC unroll 4
  for (int k = 0; k < length; ++k) {
    TB_UNROLL for (int j = 0; j < ROWS; ++j) {
      TB_UNROLL for (int v = 0; v < VECTORS; ++v)
        held[j][v] += a.at[k][v] * b[j].at[k];
    }
  }
  TB_UNROLL for (int j = 0; j < ROWS; ++j) {
    TB_UNROLL for (int v = 0; v < VECTORS; ++v)
      sums[j][panel][v] += held[j][v];
  }
}

extern "C" __global__ void gemm_cpu_tiled(TB_PARAMETERS(gemm_cpu_tiled)) {
  static thread_local Buffers own;
  Buffers& buffers = own;
  const CpuBlock block(Problem{TB_ARGUMENTS}, BLOCK_M, block_columns);
  const int used_panels = ceil_div(block.a_rows(), panel_m);
  __builtin_memset(buffers.sums, 0, (block.b_rows() + ROWS) * sizeof(buffers.sums[0]));

  for (i64 k0 = 0; k0 < k; k0 += DEPTH) {
    for (int panel = 0; panel < used_panels; ++panel)
      pack_panel(buffers.a[panel], block, panel * panel_m, k0);
    for (int first = 0; first < block.b_rows(); first += ROWS) {
      Row strip[ROWS];
      for (int j = 0; j < ROWS; ++j) block.convert_b(strip[j], first + j, k0);
      for (int panel = 0; panel < used_panels; ++panel) {
        for (int j = panel; j < ROWS; j += used_panels) block.prefetch_b(first + ROWS + j, k0);
        multiply(buffers.sums + first, panel, buffers.a[panel], strip, block.length(k0));
      }
    }
  }
  block.store([&](int i, int j) { return reinterpret_cast<const float*>(buffers.sums[j])[i]; });
}
