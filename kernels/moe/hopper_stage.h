// What one step of k puts in shared memory on Hopper, and the way from quantized weights to wgmma's
// registers.
//
//   | W_SLABS x [TILE_N][128 bytes] | SLABS x [TILE_M][128 bytes] | [groups][TILE_N] scales | zero points |
//
// Quantized inputs have their scales, [groups][TILE_M], in the zero points' place. A group is a run of k with
// one scale. With a gate, gate rows and up rows alternate among the weights, and among the scales the gate
// rows come first.
#pragma once

#include "experts.h"
#include "primitives/block.h"
#include "primitives/hopper/dequantizer.h"
#include "primitives/hopper/wgmma.h"
#include "primitives/vectors.h"

namespace tb::moe {

using hopper::SharedAddress;

inline constexpr bool is_quantized = scale != Scale::none;
inline constexpr int slab_k = 128 / sizeof(Input), step_k = SLABS * slab_k, weight_slab_k = step_k / W_SLABS;
inline constexpr int group_k = scale == Scale::group   ? smaller(group_size, step_k)
                               : scale == Scale::block ? scale_block
                                                       : step_k;
inline constexpr int step_scales = is_quantized ? step_k / group_k * TILE_N : 0;
inline constexpr int rows_offset = W_SLABS * TILE_N * 128;
inline constexpr int scales_offset = rows_offset + SLABS * TILE_M * 128;
inline constexpr int zeros_offset = scales_offset + step_scales * sizeof(WeightScale);
inline constexpr int in_scales_offset = zeros_offset, step_groups = step_k / group_k;
static_assert(in_scales_offset + quantizes_inputs * step_groups * TILE_M * 4 <= STAGE_BYTES);
static_assert(zeros_offset + ZERO_POINTS * step_scales <= STAGE_BYTES && STAGE_BYTES % 1024 == 0);

using Nibbles = hopper::Dequantizer<Value, MXFP4, ZERO_POINTS>;
inline constexpr float unpacked_unit = is_same<Weight, i4> ? Nibbles::unit : 1.0F;

using hopper::copy_async;

// `Threads` threads copy a step's scales. Past the edges they take the last ones, which are finite.
template <bool Gated, int Threads>
TB_DEVICE void copy_scales(SharedAddress stage, const Experts& experts, u32 expert, u32 column, u32 at,
                           u32 thread) {
  constexpr u32 unit = scale == Scale::group ? 8 : 1, columns = Gated ? TILE_N / 2 : TILE_N;
  const u32 n = static_cast<u32>(experts.rows) / (Gated ? 2 : 1), last = static_cast<u32>(experts.k) - 1;
#pragma unroll 1
  for (u32 place = thread * unit; place < step_scales; place += Threads * unit) {
    const u32 row = place % TILE_N / columns * n + min(column + place % columns, n - unit);
    const u32 index = experts.scale_index(expert, row, min(at + place / TILE_N * group_k, last));
    copy_async<unit * sizeof(WeightScale)>(stage + scales_offset + place * sizeof(WeightScale),
                                           experts.scales + index);
    if constexpr (ZERO_POINTS) copy_async<8>(stage + zeros_offset + place, experts.zeros + index);
  }
}

// Where a row of the weights' tile has its scale for element `k` of the step, counted in scales.
template <bool Gated>
TB_DEVICE u32 place_of_scale(u32 row, int k) {
  return k / group_k * TILE_N + (Gated ? row % 2 * (TILE_N / 2) + row / 2 : row);
}

// Scales the sums of one slab of 8-bit products, for a warp's 16 rows, and adds them to the others.
template <bool Gated>
TB_DEVICE void add_scaled(float (&sums)[TILE_M / 2], const float (&partial)[TILE_M / 2], SharedAddress stage,
                          u32 warp_row, int slab) {
  const u32 lane = lane_index();
  float of_weights[2];
  TB_UNROLL for (int half = 0; half < 2; ++half) {
    // Both of a lane's rows lie in one block, since the sides are multiples of 16.
    const u32 row = warp_row + (scale == Scale::channel ? 8 * half : 0) + lane / 4;
    of_weights[half] =
        hopper::shared_at<f32>(stage + scales_offset + 4 * place_of_scale<Gated>(row, slab * slab_k));
  }
  const SharedAddress in_scales =
      stage + in_scales_offset + 4 * (slab * slab_k / group_k * TILE_M + lane % 4 * 2);
  TB_UNROLL for (int eight = 0; eight < TILE_M / 8; ++eight) {
    const float2 of_inputs = hopper::shared_at<float2>(in_scales + 32 * eight);
    TB_UNROLL for (int i = 0; i < 4; ++i)
      sums[4 * eight + i] +=
          partial[4 * eight + i] * (of_weights[i / 2] * (i % 2 == 0 ? of_inputs.x : of_inputs.y));
  }
}

// A warp's 16 rows of one slab, as the left operands of its four instructions.
template <bool Gated>
TB_DEVICE void unpack(hopper::Four<u32> (&operands)[4], SharedAddress stage, u32 warp_row, int slab) {
  const u32 lane = lane_index();
  const SharedAddress weights = stage + slab * slab_k / weight_slab_k * TILE_N * 128;
  const int first_byte = slab * slab_k % weight_slab_k * bits_of<Weight> / 8;
  hopper::Four<u32> nibbles;
  if constexpr (is_same<Weight, i4>)
    nibbles = hopper::load_matrices(weights +
                                    hopper::swizzled<128>(warp_row + lane % 16, first_byte + lane / 16 * 16));
  TB_UNROLL for (int half = 0; half < 2; ++half) {
    const u32 row = warp_row + 8 * half + lane / 4;
    TB_UNROLL for (int eight = 0; eight < 8; ++eight) {  // along k
      const u32 place = place_of_scale<Gated>(row, slab * slab_k + 8 * eight);
      const SharedAddress scale_at = stage + scales_offset + place * sizeof(WeightScale);
      u32& word = operands[eight / 2].at[eight % 2 * 2 + half];
      if constexpr (is_same<Weight, i4>) {
        Nibbles dequantizer;
        dequantizer.set(hopper::shared_at<u16>(scale_at),
                        ZERO_POINTS ? hopper::shared_at<i8>(stage + zeros_offset + place) : 0);
        word = dequantizer(nibbles.at[eight / 4 * 2 + half], eight % 4);
      } else {
        const u16 stored = hopper::shared_at<u16>(
            weights + hopper::swizzled<128>(row, first_byte + 8 * eight + lane % 4 * 2));
        word = scaled_pair<Value, e4m3fn>(stored, hopper::shared_at<f32>(scale_at));
      }
    }
  }
}

}  // namespace tb::moe
