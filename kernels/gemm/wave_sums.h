// A wave's part of the tile: FragmentsM x FragmentsN matrix instructions' worth of sums, from the first
// product to the store.
//
// Needs MMA_SIZE, WIDE and VECTOR_STORES, which promises that C's rows are aligned to four elements and hold
// whole fours.
#pragma once

#include "operands.h"
#include "work.h"

namespace tb::gemm {

using Instruction = Mma<Operand, MMA_SIZE, WIDE>;
using ARows = OperandRows<false, MMA_SIZE>;
using BRows = OperandRows<true, MMA_SIZE>;

template <int FragmentsM, int FragmentsN>
class WaveSums {
 public:
  using Sums = Instruction::Sums;
  static constexpr int size = Instruction::size;
  static constexpr int count = Instruction::count;

  // What one step along k multiplies.
  struct Fragments {
    Fragment<Instruction> a[FragmentsM];
    Fragment<Instruction> b[FragmentsN];
  };

  // Under Scale::block, the factors for one block of k. Sums of one row share a register for theirs.
  struct BlockScales {
    float a[FragmentsM][count];
    float b[FragmentsN];
  };

  Sums sums[FragmentsM][FragmentsN] = {};

  // The wave's first rows of A and of B, counted within the block's tile.
  TB_DEVICE WaveSums(const Problem& p, const Work& work, int a_row, int b_row)
      : p_(p), partials_(work.partials), row_(work.row + a_row), column_(work.column + b_row / halves) {}

  TB_DEVICE i64 first_row() const { return row_; }
  // The first row of B in fragment j, or one that exists.
  TB_DEVICE i64 b_row_of(int j) const {
    return smaller(column_ + j / halves * size, p_.out_n() - 1) + j % halves * p_.out_n();
  }

  TB_DEVICE BlockScales block_scales(int k) const {
    BlockScales scales{};
    if constexpr (scale == Scale::block) {
      const int k_block = smaller(k, static_cast<int>(p_.k) - 1) / scale_block;
      const int k_blocks = static_cast<int>(ceil_div(p_.k, scale_block));
      const int rows = static_cast<int>(smaller<i64>(p_.m - row_, FragmentsM * size));
      const Window a_scales(p_.a_scale + row_ * k_blocks + k_block);
      TB_UNROLL for (int i = 0; i < FragmentsM; ++i) {
        TB_UNROLL for (int e = 0; e < count; ++e) {
          const int row = i * size + Instruction::row(lane_index(), e);
          scales.a[i][e] = a_scales.load<f32>(row * k_blocks * sizeof(f32), row < rows);
        }
      }
      TB_UNROLL for (int j = 0; j < FragmentsN; ++j)
        scales.b[j] = p_.b_block_scale(b_row_of(j), k_block);
    }
    return scales;
  }

  TB_DEVICE void multiply(const Fragments& fragments, const BlockScales& scales) {
    TB_UNROLL for (int i = 0; i < FragmentsM; ++i) {
      TB_UNROLL for (int j = 0; j < FragmentsN; ++j) {
        if constexpr (scale == Scale::block) {
          Sums step{};
          Instruction::multiply(step, fragments.a[i].chunks, fragments.b[j].chunks);
          TB_UNROLL for (int e = 0; e < count; ++e)
            sums[i][j][e] += step[e] * (scales.a[i][e] * scales.b[j]);
        } else {
          Instruction::multiply(sums[i][j], fragments.a[i].chunks, fragments.b[j].chunks);
        }
      }
      if constexpr (scale == Scale::block) {
        // Otherwise the compiler puts the scaling off, and every product waits in registers of its own.
        TB_UNROLL for (int j = 0; j < FragmentsN; ++j)
          compute_now(sums[i][j]);
        scheduling_fence();
      }
    }
  }

  TB_DEVICE void store() const {
    if (partials_ != nullptr) {
      store_runs<true>();
    } else {
      store_runs<false>();
    }
  }

 private:
  static constexpr int halves = gated ? 2 : 1;  // gated, even fragments are gates and odd ones their up rows
  static constexpr int run = VECTOR_STORES ? Instruction::run : 1;
  static_assert(FragmentsN % halves == 0);

  template <class T>
  struct alignas(sizeof(T) * run) Run {
    T at[run];
  };

  template <bool Partial>
  TB_DEVICE void store_runs() const {
    TB_UNROLL for (int i = 0; i < FragmentsM; ++i) {
      TB_UNROLL for (int j = 0; j < FragmentsN; j += halves) {
        TB_UNROLL for (int e = 0; e < count; e += run) {
          const i64 row = row_ + (i * size + Instruction::row(lane_index(), e));
          const i64 column = column_ + (j / halves * size + Instruction::column(lane_index(), e));
          if (row >= p_.m || column >= p_.out_n()) continue;
          if constexpr (Partial) {
            store_partial(sums[i][j], e, row, column);
            if constexpr (gated) store_partial(sums[i][j + 1], e, row, p_.out_n() + column);
          } else {
            store_finished(sums[i][j], sums[i][j + halves - 1], e, row, column);
          }
        }
      }
    }
  }

  TB_DEVICE void store_partial(const Sums& from, int e, i64 row, i64 column) const {
    Run<Sum> values;
    TB_UNROLL for (int r = 0; r < run; ++r)
      values.at[r] = from[e + r];
    *reinterpret_cast<Run<Sum>*>(partials_ + row * p_.n + column) = values;
  }

  TB_DEVICE void store_finished(const Sums& from, const Sums& up, int e, i64 row, i64 column) const {
    Run<Out> values;
    TB_UNROLL for (int r = 0; r < run; ++r) {
      values.at[r] =
          from_float<Out>(output_value(p_, row, column + r, to_float(from[e + r]), to_float(up[e + r])));
    }
    *reinterpret_cast<Run<Out>*>(p_.c + row * p_.ldc + column) = values;
  }

  const Problem& p_;
  Sum* partials_;
  i64 row_, column_;
};

}  // namespace tb::gemm
