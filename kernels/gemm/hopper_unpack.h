// Turns a stage's 8-bit or 4-bit weights (see int4_layout.h) into the wgmma's 16-bit left operand, in
// registers.
#pragma once

#include "hopper_tile.h"
#include "primitives/widen.h"

namespace tb::gemm {

// Without zero points, bf16 has the range for a shortcut whose weights come out scaled by 2^-33. It is exact
// for scales from 2^-90 to 2^27.
inline constexpr bool subnormal_unpacking = int4_weights && !MXFP4 && is_same<A, bf16> && !has_zero_points;
inline constexpr float unpacked_unit = subnormal_unpacking ? 0x1p33F : 1.0F;

using Wide = Select<is_same<A, bf16>, bf16, f16>;  // A, wherever weights are unpacked

// a * b + c on pairs of A's type, with one rounding.
TB_DEVICE u32 multiply_add(u32 a, u32 b, u32 c = 0x80008000) {
  if constexpr (is_same<A, bf16>) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

// With READS_SCALES, those of a lane's two rows in one step.
struct StepScales {
  static constexpr int groups = ceil_div(step_k, group_size);
  B_SCALE_TYPE scale[2][groups];
  i8 zero[2][groups];

  // Past the end of k it reads the last ones.
  TB_DEVICE void read(const Problem& p, const Tile& tile, int warp_row, int step) {
    const int last = static_cast<int>(int4_weights ? p.groups() : ceil_div(p.k, scale_block)) - 1;
    TB_UNROLL for (int i = 0; READS_SCALES && i < 2 * groups; ++i) {
      const u32 row = b_row(p, tile, warp_row + 8 * (i % 2) + lane_index() / 4);
      const int group = min(step * step_k / group_size + i / 2, last);
      scale[i % 2][i / 2] =
          p.b_scale[int4_weights ? group * p.n + row : row / scale_block * (last + 1) + group];
      zero[i % 2][i / 2] = p.group_zero(row, group);
    }
  }
};

// Unpacks the 4-bit weights of one row in one group.
class Dequantizer {
 public:
  TB_DEVICE void load(SharedAddress stage, u32 row, int group) {
    const int part = gated ? row / part_n : 0;
    const int index = group * part_n + row - part * part_n;
    const u16 scale = shared_at<u16>(stage + scale_offset + part * scale_part_pitch + 2 * index);
    set(scale, has_zero_points ? shared_at<i8>(stage + zero_offset + part * zero_part_pitch + index) : 0);
  }

  TB_DEVICE void set(u16 scale_bits, int zero) {
    const u32 scale = scale_bits * both_halves;
    if constexpr (subnormal_unpacking) {
      scale_ = multiply_add(scale, power_of_two(100));
      high_scale_ = multiply_add(scale, power_of_two(96));
      offset_ = multiply_add(scale, power_of_two(3 - 33) | signs);
    } else {
      const float offset = -((is_same<A, bf16> ? 128 : 1024) + 8 + zero);
      scale_ = scale;
      offset_ = pack_pair<Wide>(offset, offset);
    }
  }

  // Nibbles `pair` and `pair` + 4 of a word. Flipping its sign bit adds 8 to a nibble.
  TB_DEVICE u32 operator()(u32 word, int pair) const {
    if constexpr (MXFP4) {
      return scaled_e2m1_pair<Wide>(word >> 4 * pair, scale_);
    } else if constexpr (subnormal_unpacking) {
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
  template <class Scales>
  TB_DEVICE void unpack(Four<u32> (&operands)[slices], SharedAddress stage, int warp_row, int slab,
                        const Scales& own) {
    if constexpr (int4_weights) {
      unpack_nibbles(operands, stage, warp_row, slab, own);
    } else {
      unpack_bytes(operands, stage, warp_row, slab, own);
    }
  }

 private:
  template <class Scales>
  static TB_DEVICE void unpack_bytes(Four<u32> (&operands)[slices], SharedAddress stage, int warp_row,
                                     int slab, const Scales& own) {
    const int lane = lane_index();
    TB_UNROLL for (int i = 0; i < 4 * slices; ++i) {
      const int half = i % 2, k = slab * slab_k + i / 2 * 8 + lane % 4 * 2;
      const u16 pair =
          shared_at<u16>(stage + b_offset + swizzled<packed_row_bytes>(warp_row + 8 * half + lane / 4, k));
      operands[i / 4].at[i % 4] = READS_SCALES ? scaled_pair<Wide, e4m3fn>(pair, own.scale[half][0])
                                               : widened_pair<Wide, e4m3fn>(pair);
    }
  }

  template <class Scales>
  TB_DEVICE void unpack_nibbles(Four<u32> (&operands)[slices], SharedAddress stage, int warp_row, int slab,
                                const Scales& own) {
    const int lane = lane_index();
    const Four<u32> words = load_matrices(
        stage + b_offset + swizzled<packed_row_bytes>(warp_row + lane % 16, slab * 32 + lane / 16 * 16));
    TB_UNROLL for (int run = 0; run < 2; ++run) {
      const int k = slab * slab_k + run * 32;
      TB_UNROLL for (int half = 0; half < 2; ++half) {
        const int group = k / group_size;
        if (k % group_size == 0 && READS_SCALES)
          rows_[half].set(own.scale[half][group].bits, own.zero[half][group]);
        if (k % group_size == 0 && copies_scales)
          rows_[half].load(stage, warp_row + 8 * half + lane / 4, group);
        TB_UNROLL for (int pair = 0; pair < 4; ++pair) {
          operands[2 * run + pair / 2].at[pair % 2 * 2 + half] = rows_[half](words.at[2 * run + half], pair);
        }
      }
    }
  }

  Dequantizer rows_[2];
};

}  // namespace tb::gemm
