// What the CPU variants share: a block's rows of A and B, converted to floats DEPTH elements at a time.
#pragma once

#include "elements.h"
#include "epilogue.h"
#include "primitives/cpu_vectors.h"

namespace tb::gemm {

static_assert(DEPTH % scale_block == 0);

inline constexpr int max_block_n = 1024;  // rows of B

// Rows a cache line longer than a power of two fall into different sets of the cache.
struct alignas(64) Row {
  float at[DEPTH + 16];
};

// Blocks are numbered along n first, then m, then the batch.
class CpuBlock {
 public:
  TB_DEVICE CpuBlock(const Problem& whole, int block_m, int block_columns) {
    const i64 blocks_n = ceil_div(whole.out_n(), block_columns);
    const i64 blocks_m = ceil_div(whole.m, block_m);
    p_ = whole.batch_entry(blockIdx.x / blocks_n / blocks_m);
    row_ = blockIdx.x / blocks_n % blocks_m * block_m;
    column_ = blockIdx.x % blocks_n * block_columns;
    a_rows_ = static_cast<int>(p_.m - row_ < block_m ? p_.m - row_ : block_m);
    columns_ = static_cast<int>(p_.out_n() - column_ < block_columns ? p_.out_n() - column_ : block_columns);
  }

  TB_DEVICE int a_rows() const { return a_rows_; }
  TB_DEVICE int b_rows() const { return gated ? 2 * columns_ : columns_; }  // the gates, then their up rows
  TB_DEVICE int length(i64 k0) const { return static_cast<int>(p_.k - k0 < DEPTH ? p_.k - k0 : DEPTH); }

  // Rows past the edge and elements past k are zeros.
  void convert_a(Row& to, int index, i64 k0) const {
    const i64 row = row_ + index;
    const int count = index < a_rows() ? length(k0) : 0;
    if (trans_a) {
      for (int k = 0; k < count; ++k) to.at[k] = a_value(p_, row, k0 + k);
    } else if (count > 0) {
      to_floats(to.at, p_.a + row * p_.lda + k0, count);
      if constexpr (scale == Scale::block)
        scale_blocks(to, count, [&](int block) { return p_.a_block_scale(row, k0 / scale_block + block); });
    }
    for (int k = count; k < DEPTH; ++k) to.at[k] = 0.0F;
  }

  template <class Weight = B>
  void convert_b(Row& to, int index, i64 k0) const {
    const i64 row = b_row(index);
    const int count = index < b_rows() ? length(k0) : 0;
    const Weight* b = p_.b;
    if constexpr (is_same<Weight, i4>) {
      for (int k = 0; k < count; k += group_size)
        dequantize(to.at + k, b, row, k0 + k, GROUP_SIZE > 0 ? GROUP_SIZE : count);
    } else if (trans_b) {
      for (int k = 0; k < count; ++k) to.at[k] = b_value(p_, row, k0 + k);
    } else if (count > 0) {
      to_floats(to.at, b + row * p_.ldb + k0, count);
      scale_blocks(to, count, [&](int block) { return p_.b_block_scale(row, k0 / scale_block + block); });
    }
    for (int k = count; k < DEPTH; ++k) to.at[k] = 0.0F;
  }

  // Where a row of B lies, if it runs along k.
  TB_DEVICE const B* b_at(int index, i64 k0) const {
    return p_.b + (b_row(index) * p_.ldb + k0) / (int4_weights ? 2 : 1);
  }

  // The pieces of rows are too short for the hardware to see a stream in them.
  TB_DEVICE void prefetch_b(int index, i64 k0) const {
    if (trans_b || index >= b_rows()) return;
    const char* bytes = reinterpret_cast<const char*>(b_at(index, k0));
    for (int byte = 0; byte < length(k0) * bits_of<B> / 8; byte += 64) __builtin_prefetch(bytes + byte, 0, 2);
  }

  // `sum(i, j)` is the product of the block's row i of A and row j of B.
  template <class SumOf>
  TB_DEVICE void store(SumOf sum) const {
    constexpr int strip = 16;  // columns at a time, so that sums laid out by column stay in the cache
    for (int first = 0; first < columns_; first += strip) {
      for (int i = 0; i < a_rows_; ++i) {
        for (int j = first; j < columns_ && j < first + strip; ++j) {
          store_output(p_, row_ + i, column_ + j, sum(i, j), gated ? sum(i, columns_ + j) : 0.0F);
        }
      }
    }
  }

 private:
  TB_DEVICE i64 b_row(int index) const {
    return column_ + (gated && index >= columns_ ? p_.out_n() + index - columns_ : index);
  }

  template <class Factor>
  static TB_DEVICE void scale_blocks(Row& row, int count, Factor factor_of) {
    if constexpr (scale == Scale::block || scale == Scale::weight_block) {
      for (int first = 0; first < count; first += scale_block) {
        const float factor = factor_of(first / scale_block);
        for (int k = first; k < count && k < first + scale_block; ++k)
          row.at[k] = rounded_weight(row.at[k] * factor);
      }
    }
  }

  // Weights of one group, through a table of the 16 values that they can have.
  TB_DEVICE void dequantize(float* to, const i4* b, i64 row, i64 k0, int count) const {
    float values[16];
    for (int nibble = 0; nibble < 16; ++nibble) {
      values[nibble] = weight_value(p_, (nibble ^ 8) - 8, row, k0 / group_size);
    }
    for (int run = 0; run < count; run += int4_run) {
      const i4* bytes = b + (row * p_.ldb + k0 + run) / 2;
      TB_UNROLL for (int k = 0; k < int4_run; ++k)
        to[run + k] = values[i4_at(bytes, int4_position(k)) & 15];
    }
  }

  Problem p_;
  i64 row_, column_;
  int a_rows_, columns_;
};

}  // namespace tb::gemm
