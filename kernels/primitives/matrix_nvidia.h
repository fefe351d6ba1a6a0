// mma.sync, behind the interface of matrix.h: two 16 x 8 instructions side by side. `read` is ldmatrix, which
// deals the chunks that the lanes point to out across the wave:
//
//   word 0: rows 0-7, first chunk     word 2: rows 0-7, second chunk
//   word 1: rows 8-15, first chunk    word 3: rows 8-15, second chunk
#pragma once

#include "primitives/vectors.h"

namespace tb {

template <class T>
inline constexpr bool has_mma = !is_fp8<T> || (is_same<T, e4m3fn> && __CUDA_ARCH__ >= 890);

template <class T, int Size, bool Wide = false>
struct Mma {
  static_assert(has_mma<T> && Size == 16 && !Wide);
  static constexpr int size = 16;
  static constexpr int groups = 2;
  static constexpr int lane_chunks = 1;
  static constexpr int count = 8;
  static constexpr int run = 2;
  using Sums = Vector<Select<is_same<T, i8>, i32, f32>, count>;

  static TB_DEVICE int row(int lane, int e) { return lane / 4 + e / 2 % 2 * 8; }
  static TB_DEVICE int column(int lane, int e) { return e / 4 * 8 + lane % 4 * 2 + e % 2; }

  static TB_DEVICE Chunk read(const Chunk* chunk) {
    Chunk words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(static_cast<u32>(__cvta_generic_to_shared(chunk)))
                 : "memory");
    return words;
  }

  static TB_DEVICE void multiply(Sums& sums, const Chunk (&x)[1], const Chunk (&y)[1]) {
    if constexpr (is_same<T, f32> || is_fp8<T>) {
      // The instruction's own additions truncate, which for these types shows over a long k.
      Sums step{};
      if constexpr (is_fp8<T>) {
        issue(step, x[0], y[0]);
      } else {
        // tf32 has 11 bits, so a float is split in two. An infinite input then gives NaN.
        issue(step, low_part(x[0]), high_part(y[0]));
        issue(step, high_part(x[0]), low_part(y[0]));
        issue(step, high_part(x[0]), high_part(y[0]));
      }
      TB_UNROLL for (int e = 0; e < count; ++e)
        sums[e] += step[e];
    } else {
      issue(sums, x[0], y[0]);
    }
  }

 private:
  static TB_DEVICE Chunk high_part(Chunk floats) {
    TB_UNROLL for (int i = 0; i < 4; ++i)
      floats[i] &= 0xffffe000;
    return floats;
  }

  static TB_DEVICE Chunk low_part(Chunk floats) {
    const Chunk high = high_part(floats);
    TB_UNROLL for (int i = 0; i < 4; ++i) {
      floats[i] = bit_cast<u32>(bit_cast<float>(floats[i]) - bit_cast<float>(high[i]));
    }
    return floats;
  }

#define TB_MMA(shape_and_types, sum)                                                                         \
  asm volatile(                                                                                              \
      "mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : sum(sums[4 * half]), sum(sums[4 * half + 1]), sum(sums[4 * half + 2]), sum(sums[4 * half + 3])       \
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[half]), "r"(y[half + 2]))

  static TB_DEVICE void issue(Sums& sums, const Chunk& x, const Chunk& y) {
    TB_UNROLL for (int half = 0; half < 2; ++half) {
      if constexpr (is_same<T, bf16>) TB_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
      if constexpr (is_same<T, f16>) TB_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
      if constexpr (is_same<T, f32>) TB_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
      if constexpr (is_same<T, e4m3fn>) TB_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
      if constexpr (is_same<T, i8>) TB_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
    }
  }
#undef TB_MMA
};

}  // namespace tb
