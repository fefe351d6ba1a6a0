// What candidates are checked against: simple enough to trust, and fast enough for real sizes.
//
// A block takes 64 rows of A and 64 of B, and converts `depth` elements of each to floats at a time. The tile
// is cut into cells of `cell_rows` x 4 dot products, whose rows and columns are spread evenly over it. On a
// GPU each thread has one cell. On the CPU the block's only thread does them all, `lanes` terms side by side.
#include "elements.h"
#include "epilogue.h"

using namespace tb;
using namespace tb::gemm;

#if TUNEBOOK_CPU
#define BLOCK_MEMORY
constexpr int threads = 1, depth = 256, lanes = 8, cell_rows = 2;
using Terms = float __attribute__((vector_size(4 * lanes), may_alias));
TB_DEVICE float total(Terms t) { return ((t[0] + t[4]) + (t[2] + t[6])) + ((t[1] + t[5]) + (t[3] + t[7])); }
TB_DEVICE void barrier() {}
#else
#define BLOCK_MEMORY __shared__
constexpr int threads = 256, depth = 32, lanes = 1, cell_rows = 4;
using Terms = float;
TB_DEVICE float total(Terms t) { return t; }
TB_DEVICE void barrier() { __syncthreads(); }
#endif

constexpr int side = 64;
constexpr int out_side = gated ? side / 2 : side;  // gated, the second half of B's tile holds the up rows
constexpr int row_gap = side / cell_rows, column_gap = side / 4;
constexpr int thread_cells = row_gap * column_gap / threads;

struct alignas(32) Tile {
  float at[side][depth + (lanes > 4 ? lanes : 4)];  // padded, so that rows start in different banks
};

// Converts `rows` rows of `length` elements, and pads them with zeros along k.
template <class Value>
TB_DEVICE void fill(Tile& tile, int first, int rows, int length, Value value) {
  constexpr int row_threads = threads < depth ? threads : depth;
  const int thread = threads == 1 ? 0 : static_cast<int>(threadIdx.x);
  for (int row = thread / row_threads; row < rows; row += threads / row_threads) {
    int k = thread % row_threads;
    for (; k < length; k += row_threads) tile.at[first + row][k] = value(row, k);
    for (; k < depth; k += row_threads) tile.at[first + row][k] = 0.0F;
  }
}

TB_DEVICE void add_products(float (&sums)[cell_rows][4], const Tile& a, const Tile& b, int row, int column) {
  Terms terms[cell_rows][4] = {};
  TB_UNROLL for (int k = 0; k < depth; k += lanes) {
    TB_UNROLL for (int i = 0; i < cell_rows; ++i) {
      TB_UNROLL for (int j = 0; j < 4; ++j) {
        terms[i][j] += reinterpret_cast<const Terms&>(a.at[row + i * row_gap][k]) *
                       reinterpret_cast<const Terms&>(b.at[column + j * column_gap][k]);
      }
    }
  }
  TB_UNROLL for (int i = 0; i < cell_rows; ++i) {
    TB_UNROLL for (int j = 0; j < 4; ++j)
      sums[i][j] += total(terms[i][j]);
  }
}

TB_DEVICE void compute_tile(const Problem& p, i64 row0, i64 column0, Tile& a, Tile& b) {
  const int rows = static_cast<int>(p.m - row0 < side ? p.m - row0 : side);
  const int columns = static_cast<int>(p.out_n() - column0 < out_side ? p.out_n() - column0 : out_side);
  float sums[thread_cells][cell_rows][4] = {};

  for (i64 k0 = 0; k0 < p.k; k0 += depth) {
    const int length = static_cast<int>(p.k - k0 < depth ? p.k - k0 : depth);
    barrier();
    fill(a, 0, rows, length, [&](int row, int k) { return a_value(p, row0 + row, k0 + k); });
    for (int half = 0; half < side / out_side; ++half) {
      const i64 first = half * p.out_n() + column0;
      fill(b, half * out_side, columns, length,
           [&](int row, int k) { return b_value(p, first + row, k0 + k); });
    }
    barrier();
    for (int own = 0; own < thread_cells; ++own) {
      const int cell = own * threads + static_cast<int>(threadIdx.x);
      if (cell / column_gap < rows) add_products(sums[own], a, b, cell / column_gap, cell % column_gap);
    }
  }

  for (int own = 0; own < thread_cells; ++own) {
    const int cell = own * threads + static_cast<int>(threadIdx.x);
    TB_UNROLL for (int i = 0; i < cell_rows; ++i) {
      TB_UNROLL for (int j = 0; j < out_side / column_gap; ++j) {
        const int row = cell / column_gap + i * row_gap;
        const int column = cell % column_gap + j * column_gap;
        if (row >= rows || column >= columns) continue;
        store_output(p, row0 + row, column0 + column, sums[own][i][j], sums[own][i][(j + 2) % 4]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(threads) gemm_reference(TB_PARAMETERS(gemm_reference)) {
  BLOCK_MEMORY Tile a_tile;
  BLOCK_MEMORY Tile b_tile;
  // Rows past the edge are multiplied too, and leftover subnormals in them would slow a CPU down.
  fill(a_tile, 0, side, 0, [](int, int) { return 0.0F; });
  fill(b_tile, 0, side, 0, [](int, int) { return 0.0F; });

  const Problem whole{TB_ARGUMENTS};
  const i64 tiles_m = ceil_div(m, side);
  const i64 tiles_n = ceil_div(whole.out_n(), out_side);
  for (i64 tile = blockIdx.x; tile < batch * tiles_m * tiles_n; tile += gridDim.x) {
    compute_tile(whole.batch_entry(tile / tiles_m / tiles_n), tile % tiles_m * side,
                 tile / tiles_m % tiles_n * out_side, a_tile, b_tile);
  }
}
