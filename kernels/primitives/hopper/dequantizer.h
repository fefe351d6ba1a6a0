// Turns 4-bit weights (see int4_layout.h) into pairs of 16-bit floats, for one row in one group of scales.
#pragma once

#include "primitives/widen.h"

namespace tb::hopper {

template <class T, bool IsMxfp4, bool HasZeroPoints>
class Dequantizer {
  // Without zero points, bf16 has the range for a shortcut, which is exact for scales from 2^-90 to 2^27.
  static constexpr bool is_subnormal = is_same<T, bf16> && !HasZeroPoints;

 public:
  // What the weights that come out must still be multiplied by.
  static constexpr float unit = !is_subnormal ? 1.0F : IsMxfp4 ? 0x1p26F : 0x1p33F;

  TB_DEVICE void set(u16 scale_bits, int zero) {
    const u32 scale = scale_bits * both_halves;
    if constexpr (is_subnormal) {
      scale_ = multiply_add(scale, power_of_two(100));
      high_scale_ = multiply_add(scale, power_of_two(96));
      offset_ = multiply_add(scale, power_of_two(3 - 33) | signs);
    } else {
      const float offset = -((is_same<T, bf16> ? 128 : 1024) + 8 + zero);
      scale_ = scale;
      offset_ = pack_pair<T>(offset, offset);
    }
  }

  // Nibbles `pair` and `pair` + 4 of a word. Flipping its sign bit adds 8 to an integer nibble.
  TB_DEVICE u32 operator()(u32 word, int pair) const {
    const int shift = pair % 2 * 4;
    if constexpr (IsMxfp4 && is_subnormal) {
      return multiply_add(tiny_e2m1_pair<T>(word >> pair / 2 * 8, shift), scale_);
    } else if constexpr (IsMxfp4) {
      constexpr u32 two_to_the_14 = 0x7400 * both_halves;
      return multiply_add(multiply_add(tiny_e2m1_pair<T>(word >> pair / 2 * 8, shift), two_to_the_14),
                          scale_);
    } else if constexpr (is_subnormal) {
      // A bf16 with only its low byte set is that byte times 2^-133, and 8 * scale is exact.
      const u32 biased =
          mask_and_flip(word >> pair / 2 * 8, 15 * both_halves << shift, 8 * both_halves << shift);
      return multiply_add(biased, shift == 0 ? scale_ : high_scale_, offset_);
    } else {
      // In the mantissa of 128 (bf16) or 1024 (f16), a nibble counts ones; taking off the offset is exact.
      constexpr u32 base = (is_same<T, bf16> ? 0x4308 : 0x6408) * both_halves;
      constexpr u32 one = (is_same<T, bf16> ? 0x3f80 : 0x3c00) * both_halves;
      return multiply_add(multiply_add(mask_and_flip(word >> 4 * pair, 15 * both_halves, base), one, offset_),
                          scale_);
    }
  }

 private:
  static constexpr u32 both_halves = 0x00010001;
  static constexpr u32 signs = 0x8000 * both_halves;

  static TB_DEVICE u32 power_of_two(int exponent) { return ((127 + exponent) << 7) * both_halves; }

  // a * b + c on pairs of T, with one rounding.
  static TB_DEVICE u32 multiply_add(u32 a, u32 b, u32 c = signs) {
    if constexpr (is_same<T, bf16>) {
      asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    } else {
      asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    }
    return a;
  }

  static TB_DEVICE u32 mask_and_flip(u32 word, u32 mask, u32 flip) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flip));
    return word;
  }

  u32 scale_, high_scale_, offset_;
};

}  // namespace tb::hopper
