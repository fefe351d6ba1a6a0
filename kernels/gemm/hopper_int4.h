// Turns a stage's 4-bit weights (see int4_layout.h) into the wgmma's left operand, in registers.
#pragma once

#include "hopper_tile.h"

namespace tb::gemm {

// Without zero points, bf16 has the range for a shortcut whose weights come out scaled by 2^-33. It is exact
// for scales from 2^-90 to 2^27.
inline constexpr bool subnormal_unpacking = int4_weights && is_same<A, bf16> && !has_zero_points;
inline constexpr float unpacked_unit = subnormal_unpacking ? 0x1p33F : 1.0F;

// a * b + c on pairs of A's type, with one rounding.
TB_DEVICE u32 multiply_add(u32 a, u32 b, u32 c = 0x80008000) {
  if constexpr (is_same<A, bf16>) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

// Unpacks the weights of one row in one group.
class Dequantizer {
 public:
  TB_DEVICE void load(SharedAddress stage, u32 row, int group) {
    const int part = gated ? row / part_n : 0;
    const int index = group * part_n + row - part * part_n;
    const u32 scale =
        shared_at<u16>(stage + scale_offset + part * scale_part_pitch + 2 * index) * both_halves;
    if constexpr (subnormal_unpacking) {
      scale_ = multiply_add(scale, power_of_two(100));
      high_scale_ = multiply_add(scale, power_of_two(96));
      offset_ = multiply_add(scale, power_of_two(3 - 33) | signs);
    } else {
      const int zero =
          has_zero_points ? shared_at<i8>(stage + zero_offset + part * zero_part_pitch + index) : 0;
      const float offset = -((is_same<A, bf16> ? 128 : 1024) + 8 + zero);
      scale_ = scale;
      offset_ = pack_pair<Select<is_same<A, bf16>, bf16, f16>>(offset, offset);
    }
  }

  // Nibbles `pair` and `pair` + 4 of a word. Flipping its sign bit adds 8 to a nibble.
  TB_DEVICE u32 operator()(u32 word, int pair) const {
    if constexpr (subnormal_unpacking) {
      // A bf16 with only its low byte set is that byte times 2^-133, and 8 * scale is exact.
      const int shift = pair % 2 * 4;
      const u32 biased =
          mask_and_flip(word >> pair / 2 * 8, 15 * both_halves << shift, 8 * both_halves << shift);
      return multiply_add(biased, shift == 0 ? scale_ : high_scale_, offset_);
    } else {
      // In the mantissa of 128 (bf16) or 1024 (f16), a nibble counts ones; taking off the offset is exact.
      constexpr u32 base = (is_same<A, bf16> ? 0x4308 : 0x6408) * both_halves;
      constexpr u32 one = (is_same<A, bf16> ? 0x3f80 : 0x3c00) * both_halves;
      return multiply_add(multiply_add(mask_and_flip(word >> 4 * pair, 15 * both_halves, base), one, offset_),
                          scale_);
    }
  }

 private:
  static constexpr u32 both_halves = 0x00010001;
  static constexpr u32 signs = 0x8000 * both_halves;

  static TB_DEVICE u32 power_of_two(int exponent) { return ((127 + exponent) << 7) * both_halves; }

  static TB_DEVICE u32 mask_and_flip(u32 word, u32 mask, u32 flip) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flip));
    return word;
  }

  u32 scale_, high_scale_, offset_;
};

// Walks along 16 rows of B's tile in one stage, slab by slab.
class Unpacker {
 public:
  TB_DEVICE void unpack(Four<u32> (&operands)[slices], SharedAddress stage, int warp_row, int slab) {
    const int lane = lane_index();
    const Four<u32> words = load_matrices(
        stage + b_offset + swizzled<step_k / 2>(warp_row + lane % 16, slab * 32 + lane / 16 * 16));
    TB_UNROLL for (int run = 0; run < 2; ++run) {
      const int k = slab * slab_k + run * 32;
      TB_UNROLL for (int half = 0; half < 2; ++half) {
        if (k % group_size == 0) rows_[half].load(stage, warp_row + 8 * half + lane / 4, k / group_size);
        TB_UNROLL for (int pair = 0; pair < 4; ++pair) {
          operands[2 * run + pair / 2].at[pair % 2 * 2 + half] = rows_[half](words.at[2 * run + half], pair);
        }
      }
    }
  }

 private:
  Dequantizer rows_[2];
};

}  // namespace tb::gemm
