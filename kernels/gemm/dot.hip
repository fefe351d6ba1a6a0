// Up to four tokens on AMD, with no matrix instruction. The lanes of a wave share out k, so that each load
// instruction reads one unbroken run of a row, which is what memory serves fastest.
//
// A wave has ROWS columns of C and BLOCK_M tokens, and a block has WAVES waves side by side. A lane
// multiplies UNROLL pieces of each row at a time, and at the end the wave adds up its lanes' sums.
#include "operands.h"
#include "work.h"

using namespace tb;
using namespace tb::gemm;

using ARows = OperandRows<false, ROWS>;
using BRows = OperandRows<true, ROWS>;
constexpr int wave_rows = gated ? 2 * ROWS : ROWS;  // of B: the gates, then their up rows
constexpr int round_k = wave_size * BRows::piece_k;
constexpr int a_pieces = BRows::piece_k / ARows::piece_k;  // for each piece of B

TB_DEVICE Sum element(const Chunk& chunk, int index) {
  return static_cast<Sum>(to_float(bit_cast<Operand>(packed_element<sizeof(Operand)>(chunk, index))));
}

// One piece of each of the wave's rows of B, and as much of its tokens.
struct Round {
  Piece a[BLOCK_M][a_pieces];
  Piece b[wave_rows];

  TB_DEVICE void fetch(const ARows& a_rows, const BRows& b_rows, int first_row, int k0, int k_left) {
    const int k = lane_index() * BRows::piece_k;
    TB_UNROLL for (int j = 0; j < wave_rows; ++j)
      b[j] = b_rows.read_piece<STREAM>(k0, k_left, first_row + j, k);
    TB_UNROLL for (int i = 0; i < BLOCK_M; ++i) {
      TB_UNROLL for (int v = 0; v < a_pieces; ++v)
        a[i][v] = a_rows.read_piece(k0, k_left, i, k + v * ARows::piece_k);
    }
  }

  [[nodiscard]] TB_DEVICE Sum dot(int i, int j, Sum sum) const {
    TB_UNROLL for (int part = 0; part < BRows::expansion; ++part) {
      const Chunk tokens = ARows::expand(a[i][part / ARows::expansion], part % ARows::expansion);
      const Chunk weights = BRows::expand(b[j], part);
      TB_UNROLL for (int e = 0; e < chunk_k; ++e)
        sum += element(tokens, e) * element(weights, e);
    }
    return sum;
  }
};

// Past an edge, where the products are zero, it is that of the last row, column or block.
TB_DEVICE float block_scale(const Problem& p, i64 row, i64 column, bool up, int k) {
  const i64 k_block = smaller<i64>(k, p.k - 1) / scale_block;
  return p.a_block_scale(smaller(row, p.m - 1), k_block) *
         p.b_block_scale(smaller(column, p.out_n() - 1) + (up ? p.out_n() : 0), k_block);
}

TB_DEVICE void store(const Problem& p, const Work& work, i64 row, i64 column, Sum sum, Sum up_sum) {
  if (row >= p.m || column >= p.out_n()) return;
  if (work.partials == nullptr) return store_output(p, row, column, to_float(sum), to_float(up_sum));
  work.partials[row * p.n + column] = sum;
  if constexpr (gated) work.partials[row * p.n + p.out_n() + column] = up_sum;
}

extern "C" __global__ void __launch_bounds__(WAVES* wave_size) gemm_dot(TB_PARAMETERS(gemm_dot)) {
  const Problem p = Problem{TB_ARGUMENTS}.batch_entry(blockIdx.z);
  const Work work = find_work<BLOCK_M, WAVES * wave_rows, UNROLL * round_k>(p);
  const ARows a_rows(p, work.row);
  const BRows b_rows(p, work.column);
  const int wave = wave_index();
  const i64 column = work.column + wave * ROWS;

  Sum sums[BLOCK_M][wave_rows] = {};
  for (int turn = 0; turn < work.slices; ++turn) {
    const int k0 = work.k_of(turn, UNROLL * round_k);
    Round rounds[UNROLL];
    TB_UNROLL for (int u = 0; u < UNROLL; ++u) {
      rounds[u].fetch(a_rows, b_rows, wave * wave_rows, k0 + u * round_k, work.k_end - k0 - u * round_k);
    }
    scheduling_fence();  // every load is in flight before the first is awaited
    TB_UNROLL for (int u = 0; u < UNROLL; ++u) {
      const int lane_k = k0 + u * round_k + lane_index() * BRows::piece_k;
      TB_UNROLL for (int index = 0; index < BLOCK_M * wave_rows; ++index) {
        const int i = index % BLOCK_M, j = index / BLOCK_M;
        if constexpr (scale == Scale::block) {
          sums[i][j] +=
              rounds[u].dot(i, j, 0) * block_scale(p, work.row + i, column + j % ROWS, j >= ROWS, lane_k);
        } else {
          sums[i][j] = rounds[u].dot(i, j, sums[i][j]);
        }
      }
    }
  }

  // Lane i * ROWS + j keeps one output, so that they are all stored at once.
  Sum own = 0;
  Sum own_up = 0;
  TB_UNROLL for (int index = 0; index < BLOCK_M * wave_rows; ++index) {
    const int i = index % BLOCK_M, j = index / BLOCK_M;
    const Sum total = wave_sum(sums[i][j]);
    if (lane_index() == i * ROWS + j % ROWS) (j < ROWS ? own : own_up) = total;
  }
  if (lane_index() < BLOCK_M * ROWS) {
    store(p, work, work.row + lane_index() / ROWS, column + lane_index() % ROWS, own, own_up);
  }
}
