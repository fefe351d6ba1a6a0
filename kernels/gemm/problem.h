// What every gemm variant starts from: the options as constants, and the arguments as one value.
//
//   extern "C" __global__ void my_gemm(TB_PARAMETERS(my_gemm)) {
//     const Problem p = Problem{TB_ARGUMENTS}.batch_entry(blockIdx.z);
#pragma once

#include "primitives/widen.h"
#include "tunebook/arguments.h"

namespace tb::gemm {

using A = A_DTYPE;
using B = B_TYPE;  // i4 holds the nibbles of mxfp4 too
using Out = OUT_DTYPE;
using Sum = SUM_TYPE;

// `block` scales the sums of 8-bit products. With 16-bit A it is `weight_block`, which scales B's elements.
enum class Scale { none, tensor, token_channel, block, group, channel, weight_block };
enum class Activation { none, relu, gelu, silu, gated_silu, gelu_tanh };

inline constexpr bool widens_weights = !is_same<A, B>;
inline constexpr Scale scale =
    widens_weights && Scale::SCALE == Scale::block ? Scale::weight_block : Scale::SCALE;
// A then has a scale for each token, and every variant but `scaled` multiplies both as bf16, which is exact.
inline constexpr bool fp8_by_mxfp4 = MXFP4 && is_fp8<A>;
inline constexpr Activation activation = Activation::ACTIVATION;
inline constexpr bool gated = activation == Activation::gated_silu;
inline constexpr bool has_bias = BIAS;
inline constexpr bool has_residual = RESIDUAL;
inline constexpr bool has_zero_points = ZERO_POINTS;
inline constexpr bool trans_a = TRANS_A;
inline constexpr bool trans_b = TRANS_B;
inline constexpr bool int4_weights = is_same<B, i4>;
inline constexpr int group_size = GROUP_SIZE > 0 ? GROUP_SIZE : 1 << 30;
inline constexpr int scale_block = 128;  // the side of a block under Scale::block

struct Problem : Arguments {
  // The columns of C. Gated, column j comes from B's rows j (the gate) and out_n + j.
  TB_DEVICE i64 out_n() const { return gated ? n / 2 : n; }

  TB_DEVICE i64 groups() const { return GROUP_SIZE > 0 ? k / group_size : 1; }

  // The same problem with every pointer moved to one entry of the batch.
  TB_DEVICE Problem batch_entry(i64 index) const {
    Problem p = *this;
    p.a += index * a_batch_stride;
    p.b += index * b_batch_stride / (int4_weights ? 2 : 1);
    p.c += index * c_batch_stride;
    if constexpr (has_residual) p.residual += index * residual_batch_stride;
    if constexpr (scale == Scale::token_channel) {
      p.a_scale += index * m;
      p.b_scale += index * n;
    } else if constexpr (scale == Scale::channel) {
      p.b_scale += index * n;
    } else if constexpr (scale == Scale::block || scale == Scale::weight_block) {
      if constexpr (scale == Scale::block) p.a_scale += index * m * ceil_div(k, scale_block);
      p.b_scale += index * ceil_div(n, scale_block) * ceil_div(k, scale_block);
    } else if constexpr (scale == Scale::group) {
      if constexpr (fp8_by_mxfp4) p.a_scale += index * m;
      p.b_scale += index * groups() * n;
      if constexpr (has_zero_points) p.b_zero += index * groups() * n;
    }
    return p;
  }

  // The factors in one block of k, for a row of A and a row of B.
  TB_DEVICE float a_block_scale(i64 row, i64 k_block) const {
    return a_scale[row * ceil_div(k, scale_block) + k_block];
  }
  TB_DEVICE float b_block_scale(i64 column, i64 k_block) const {
    return to_float(b_scale[column / scale_block * ceil_div(k, scale_block) + k_block]);
  }

  // Under Scale::group, a weight is (stored - zero) * scale, rounded once to a 16-bit A's type.
  TB_DEVICE float group_scale(i64 column, i64 group) const {
    const auto stored = b_scale[group * n + column];
    return fp8_by_mxfp4 ? power_of_two(stored) : to_float(stored);
  }
  TB_DEVICE int group_zero(i64 column, i64 group) const {
    return has_zero_points ? b_zero[group * n + column] : 0;
  }
};

}  // namespace tb::gemm
