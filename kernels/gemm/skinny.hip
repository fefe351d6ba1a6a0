// A few tokens on AMD, where the time is that of reading B once.
//
// A block has BLOCK_M tokens and BLOCK_N rows of B, and its WAVES waves take stretches of k in turn. No
// weight is used by two waves, so none passes through shared memory: a lane loads UNROLL pieces of its row
// straight into the registers that the matrix instruction reads, and the matching pieces of A from the cache.
// With four groups of lanes, a stretch of one row is
//
//   piece    0  1  2  3  4  5  6  7 ...
//   group    0  1  2  3  0  1  2  3        so each load instruction reads 64 consecutive bytes of 16 rows.
//
// At the end the waves' sums meet in shared memory, and the first wave adds them in order.
#include "wave_sums.h"

using namespace tb;
using namespace tb::gemm;

constexpr int fragments_m = BLOCK_M / MMA_SIZE, fragments_n = BLOCK_N / MMA_SIZE;
using Sums = WaveSums<fragments_m, fragments_n>;

constexpr int round_k = Instruction::groups * BRows::piece_k;  // one piece for each group
constexpr int stretch_k = UNROLL * round_k;
constexpr int a_pieces = BRows::piece_k / ARows::piece_k;  // for each piece of B
constexpr int steps = UNROLL * BRows::expansion / Instruction::lane_chunks;
constexpr int scale_blocks = ceil_div(stretch_k, scale_block);

struct Stretch {
  Piece a[fragments_m][UNROLL * a_pieces];
  Piece b[fragments_n][UNROLL];
  Sums::BlockScales scales[scale_blocks];

  TB_DEVICE void fetch(const ARows& a_rows, const BRows& b_rows, const Sums& sums, int k0, int k_left) {
    const int row = lane_index() % MMA_SIZE;
    const int group = lane_index() / MMA_SIZE % Instruction::groups;
    TB_UNROLL for (int i = 0; i < scale_blocks; ++i)
      scales[i] = sums.block_scales(k0 + i * scale_block);
    TB_UNROLL for (int u = 0; u < UNROLL; ++u) {
      const int k = u * round_k + group * BRows::piece_k;
      TB_UNROLL for (int j = 0; j < fragments_n; ++j) {
        b[j][u] = b_rows.read_piece<STREAM>(k0, k_left, j * MMA_SIZE + row, k);
      }
      TB_UNROLL for (int i = 0; i < fragments_m; ++i) {
        TB_UNROLL for (int v = 0; v < a_pieces; ++v) {
          a[i][u * a_pieces + v] = a_rows.read_piece(k0, k_left, i * MMA_SIZE + row, k + v * ARows::piece_k);
        }
      }
    }
  }

  TB_DEVICE void multiply(Sums& sums) const {
    TB_UNROLL for (int step = 0; step < steps; ++step) {
      Sums::Fragments fragments;
      TB_UNROLL for (int c = 0; c < Instruction::lane_chunks; ++c) {
        const int chunk = step * Instruction::lane_chunks + c;
        TB_UNROLL for (int i = 0; i < fragments_m; ++i) {
          fragments.a[i].chunks[c] = ARows::expand(a[i][chunk / ARows::expansion], chunk % ARows::expansion);
        }
        TB_UNROLL for (int j = 0; j < fragments_n; ++j) {
          fragments.b[j].chunks[c] = BRows::expand(b[j][chunk / BRows::expansion], chunk % BRows::expansion);
        }
      }
      sums.multiply(fragments, scales[step * scale_blocks / steps]);
    }
  }
};

TB_DEVICE void add_up_in_first_wave(Sums& sums, int wave) {
  __shared__ Instruction::Sums others[WAVES > 1 ? WAVES - 1 : 1][fragments_m][fragments_n][wave_size];
  TB_UNROLL for (int i = 0; i < fragments_m; ++i) {
    TB_UNROLL for (int j = 0; j < fragments_n; ++j) {
      if (wave > 0) others[wave - 1][i][j][lane_index()] = sums.sums[i][j];
    }
  }
  shared_barrier();
  if (wave > 0) return;
#pragma unroll 1
  for (int other = 0; other < WAVES - 1; ++other) {
    TB_UNROLL for (int i = 0; i < fragments_m; ++i) {
      TB_UNROLL for (int j = 0; j < fragments_n; ++j)
        sums.sums[i][j] += others[other][i][j][lane_index()];
    }
  }
}

extern "C" __global__ void __launch_bounds__(WAVES* wave_size) gemm_skinny(TB_PARAMETERS(gemm_skinny)) {
  const Problem p = Problem{TB_ARGUMENTS}.batch_entry(blockIdx.z);
  const Work work = find_work<BLOCK_M, BLOCK_N, stretch_k>(p);
  const ARows a_rows(p, work.row);
  const BRows b_rows(p, work.column);
  const int wave = wave_index();
  Sums sums(p, work, 0, 0);

  for (int turn = wave; turn < work.slices; turn += WAVES) {
    const int k0 = work.k_of(turn, stretch_k);
    Stretch stretch;
    stretch.fetch(a_rows, b_rows, sums, k0, work.k_end - k0);
    scheduling_fence();  // or the compiler saves registers by waiting for each load before it issues the next
    stretch.multiply(sums);
  }
  if constexpr (WAVES > 1) add_up_in_first_wave(sums, wave);
  if (wave == 0) sums.store();
}
