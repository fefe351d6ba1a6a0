// Turns a stage's 8-bit or 4-bit weights (see int4_layout.h) into the wgmma's 16-bit left operand, in
// registers.
#pragma once

#include "hopper_tile.h"
#include "primitives/hopper/dequantizer.h"

namespace tb::gemm {

using Wide = Select<is_same<A, bf16>, bf16, f16>;  // A, wherever weights are unpacked

using Nibbles = Dequantizer<Wide, MXFP4, has_zero_points>;
inline constexpr float unpacked_unit = int4_weights ? Nibbles::unit : 1.0F;

// With READS_SCALES, those of a lane's two rows in one step.
struct StepScales {
  static constexpr int groups = ceil_div(step_k, group_size);
  B_SCALE_TYPE scale[2][groups];
  i8 zero[2][groups];

  // Past the end of k it reads the last ones.
  TB_DEVICE void read(const Problem& p, const Tile& tile, int warp_row, int step) {
    const int last = static_cast<int>(int4_weights ? p.groups() : ceil_div(p.k, scale_block)) - 1;
    TB_UNROLL for (int i = 0; READS_SCALES && i < 2 * groups; ++i) {
      const u32 row = b_row(p, tile, half_row(warp_row, i % 2) + lane_index() / 4);
      const int group = min(step * step_k / group_size + i / 2, last);
      scale[i % 2][i / 2] =
          p.b_scale[int4_weights ? group * p.n + row : row / scale_block * (last + 1) + group];
      zero[i % 2][i / 2] = p.group_zero(row, group);
    }
  }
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
      const u16 pair = shared_at<u16>(stage + b_offset +
                                      swizzled<packed_row_bytes>(half_row(warp_row, half) + lane / 4, k));
      operands[i / 4].at[i % 4] = READS_SCALES ? scaled_pair<Wide, e4m3fn>(pair, own.scale[half][0])
                                               : widened_pair<Wide, e4m3fn>(pair);
    }
  }

  template <class Scales>
  TB_DEVICE void unpack_nibbles(Four<u32> (&operands)[slices], SharedAddress stage, int warp_row, int slab,
                                const Scales& own) {
    const int lane = lane_index();
    const int row = half_row(warp_row, lane / 8 % 2) + lane % 8;
    const Four<u32> words =
        load_matrices(stage + b_offset + swizzled<packed_row_bytes>(row, slab * 32 + lane / 16 * 16));
    TB_UNROLL for (int run = 0; run < 2; ++run) {
      const int k = slab * slab_k + run * 32;
      TB_UNROLL for (int half = 0; half < 2; ++half) {
        const int group = k / group_size;
        if (k % group_size == 0 && READS_SCALES)
          rows_[half].set(own.scale[half][group].bits, own.zero[half][group]);
        if (k % group_size == 0 && copies_scales)
          load_scale(rows_[half], stage, half_row(warp_row, half) + lane / 4, group);
        TB_UNROLL for (int pair = 0; pair < 4; ++pair) {
          operands[2 * run + pair / 2].at[pair % 2 * 2 + half] = rows_[half](words.at[2 * run + half], pair);
        }
      }
    }
  }

  static TB_DEVICE void load_scale(Nibbles& nibbles, SharedAddress stage, u32 row, int group) {
    const int part = gated ? row / part_n : 0;
    const int index = group * part_n + row - part * part_n;
    nibbles.set(shared_at<u16>(stage + scale_offset + part * scale_part_pitch + 2 * index),
                has_zero_points ? shared_at<i8>(stage + zero_offset + part * zero_part_pitch + index) : 0);
  }

  Nibbles rows_[2];
};

}  // namespace tb::gemm
