// 8-bit floats times mxfp4 weights, with gfx950's scaled matrix instructions. They take the weights' nibbles
// as they are stored, and an exponent for each run of 32.
//
// A block multiplies `Rows` rows of inputs, 256 of k at a time, which is a cache line of weights. Each of its
// `Waves` waves has all the rows, and `Strips` strips of `Size` rows of weights that no other wave needs. So
// weights go straight to the operands, `Prefetch` - 1 slices ahead, and only the inputs pass through shared
// memory. In one instruction of Size 16, the four groups of 16 lanes hold these k:
//
//   group                0              1              2               3
//   weights, exponent    0-31           32-63          64-95           96-127
//   inputs               0-15, 64-79    16-31, 80-95   32-47, 96-111   48-63, 112-127
//
// A run of weights is stored shuffled (int4_layout.h), so the inputs get the same shuffle on their way.
#pragma once

#include "primitives/cdna.h"
#include "primitives/int4_layout.h"
#include "primitives/shared_tile.h"
#include "primitives/widen.h"
#include "primitives/window.h"

namespace tb::cdna {

// Offsets from each of these pointers stay below 2^31 bytes.
template <class Scale>
struct ScaledOperands {
  const e4m3fn* inputs;
  const i4* weights;
  const Scale* scales;  // of 16 bits; one for each row of weights, and then the same for the next run
  u32 weight_stride, scale_stride;  // in elements
  u32 rows;                         // of inputs that exist; whole strips past them are skipped
  int k_end;                        // from there on both operands read as zeros
};

template <class Scale, int Size, int Rows, int Strips, int Waves, int Prefetch>
class ScaledProduct {
 public:
  using Instruction = Mma<e4m3fn, Size, true>;  // whose inputs and sums lie in the same places
  using Sums = typename Instruction::Sums[Rows / Size][Strips];
  static constexpr int slice_k = 256;

  // input_offset(row) is in bytes, for a row that exists. weight_row(strip) is that of this lane, which has
  // row lane % Size of each strip.
  template <class InputOffset, class WeightRow>
  TB_DEVICE ScaledProduct(const ScaledOperands<Scale>& from, InputOffset input_offset, WeightRow weight_row)
      : from_(from) {
    TB_UNROLL for (int round = 0; round < rounds; ++round)
      input_offsets_[round] = input_offset(smaller(input_row(round), from.rows - 1)) + own_run() * int4_run;
    TB_UNROLL for (int s = 0; s < Strips; ++s) {
      weight_offsets_[s] = weight_row(s) * (from.weight_stride / 2) + group() * chunk_bytes;
      scale_offsets_[s] = (group() * from.scale_stride + weight_row(s)) * sizeof(Scale);
    }
  }

  // k_of(slice) is where a slice begins; from `slices` on, at or past the end.
  template <class KOf>
  TB_DEVICE void add_to(Sums& sums, int slices, KOf k_of) const {
    __shared__ Chunk stages[2][Rows * Layout::pitch];
    Inputs inputs = fetch_inputs(k_of(0));
    Weights weights[Prefetch];
    TB_UNROLL for (int slice = 0; slice < Prefetch - 1; ++slice)
      weights[slice] = fetch_weights(k_of(slice));
    commit(inputs, stages[0]);
    inputs = fetch_inputs(k_of(1));
    for (int slice = 0; slice < slices;) {
      TB_UNROLL for (int turn = 0; turn < Prefetch; ++turn, ++slice) {
        change_turns();
        add_slice(sums, stages[turn % 2], weights[turn], [&] {
          commit(inputs, stages[(turn + 1) % 2]);
          inputs = fetch_inputs(k_of(slice + 2));  // first, since loads return in order
          weights[(turn + Prefetch - 1) % Prefetch] = fetch_weights(k_of(slice + Prefetch - 1));
        });
      }
    }
  }

 private:
  static constexpr int groups = Instruction::groups, runs = slice_k / int4_run, steps = runs / groups;
  static constexpr int threads = Waves * wave_size, rounds = ceil_div(Rows * runs, threads);
  using Layout = SharedLayout<slice_k / chunk_bytes, 256>;
  static_assert(Prefetch % 2 == 0 && Rows % Size == 0 && sizeof(Scale) == 2);

  struct Inputs {
    Chunk runs[rounds][2];
  };
  struct Weights {
    Chunk runs[Strips][steps];
    u16 scales[Strips][steps];
  };

  static TB_DEVICE int group() { return lane_index() / Size; }
  static TB_DEVICE int own_run() { return threadIdx.x % runs; }
  static TB_DEVICE u32 input_row(int round) { return (round * threads + threadIdx.x % threads) / runs; }

  TB_DEVICE Inputs fetch_inputs(int k) const {
    const Window window(from_.inputs + k);
    Inputs inputs;
    TB_UNROLL for (int round = 0; round < rounds; ++round) {
      const bool valid = own_run() * int4_run < from_.k_end - k && input_row(round) < Rows;
      TB_UNROLL for (int c = 0; c < 2; ++c)
        inputs.runs[round][c] = window.load<Chunk>(input_offsets_[round] + c * chunk_bytes, valid);
    }
    return inputs;
  }

  TB_DEVICE Weights fetch_weights(int k) const {
    Weights weights;
    TB_UNROLL for (int step = 0; step < steps; ++step) {
      const int first = k + step * groups * int4_run;
      const Window nibbles(from_.weights + first / 2);
      const Window scales(from_.scales + i64{first / int4_run} * from_.scale_stride);
      const bool valid = group() * int4_run < from_.k_end - first;
      TB_UNROLL for (int s = 0; s < Strips; ++s) {
        weights.runs[s][step] = nibbles.load<Chunk>(weight_offsets_[s], valid);
        weights.scales[s][step] = scales.load<u16>(scale_offsets_[s], valid);
      }
    }
    return weights;
  }

  // Half of a run in the weights' order: byte e of word b is element 4 * half + b + 8 * e. That transposes
  // the bytes of every other word.
  static TB_DEVICE Chunk shuffled(const Chunk (&run)[2], int half) {
    Chunk chunk;
    TB_UNROLL for (int b = 0; b < 4; b += 2) {
      const u32 zip = b == 0 ? 0x05010400 : 0x07030602;
      const u32 low = __builtin_amdgcn_perm(run[0][half + 2], run[0][half], zip);
      const u32 high = __builtin_amdgcn_perm(run[1][half + 2], run[1][half], zip);
      chunk[b] = halves(low, high, 0);
      chunk[b + 1] = halves(low, high, 1);
    }
    return chunk;
  }

  static TB_DEVICE void commit(const Inputs& inputs, Chunk* stage) {
    TB_UNROLL for (int round = 0; round < rounds; ++round) {
      if (input_row(round) >= Rows) break;
      TB_UNROLL for (int half = 0; half < 2; ++half)
        stage[Layout::index(input_row(round), 2 * own_run() + half)] = shuffled(inputs.runs[round], half);
    }
  }

  // The weights are the instruction's first operand, as in Mma. Its modifiers name each operand's format
  // (cbsz, blgp), and the byte of each register of scales that counts (op_sel).
  static TB_DEVICE void multiply(typename Instruction::Sums& sums, const Fragment<Instruction>& inputs,
                                 Chunk weights, int exponent) {
    constexpr int e4m3 = 0, e2m1 = 4, lowest_byte = 0, exponent_of_one = 127;
    using Words = Vector<i32, 8>;
    const Chunk padded[2] = {weights, {}};
    const auto x = bit_cast<Words>(inputs), y = bit_cast<Words>(padded);
    if constexpr (Size == 16) {
      sums = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(y, x, sums, e2m1, e4m3, lowest_byte, exponent,
                                                              lowest_byte, exponent_of_one);
    } else {
      sums = __builtin_amdgcn_mfma_scale_f32_32x32x64_f8f6f4(y, x, sums, e2m1, e4m3, lowest_byte, exponent,
                                                             lowest_byte, exponent_of_one);
    }
  }

  // Calls `move` after the first products, so that its instructions run beside matrix instructions.
  template <class Move>
  TB_DEVICE void add_slice(Sums& sums, const Chunk* stage, const Weights& weights, Move move) const {
    int exponents[Strips][steps];
    TB_UNROLL for (int i = 0; i < Strips * steps; ++i)
      exponents[i / steps][i % steps] = e8m0_of(Scale{weights.scales[i / steps][i % steps]});
    read_ahead<Rows / Size * steps, 1>(
        [&](int index) {
          const Chunk* first = stage + index / steps * Size * Layout::pitch;
          const int row = lane_index() % Size, chunk = index % steps * 2 * groups + group();
          return Fragment<Instruction>{
              {first[Layout::index(row, chunk)], first[Layout::index(row, chunk + groups)]}};
        },
        [&](int index, const Fragment<Instruction>& inputs) {
          const int i = index / steps, step = index % steps;
          // The first strip always exists, but without a branch its products sink to the end of the loop.
          if (__builtin_expect(Size * i < fresh_scalar(from_.rows), 1)) {
            TB_UNROLL for (int s = 0; s < Strips; ++s)
              multiply(sums[i][s], inputs, weights.runs[s][step], exponents[s][step]);
          }
          if (index == 0) move();
        });
  }

  ScaledOperands<Scale> from_;
  u32 input_offsets_[rounds], weight_offsets_[Strips], scale_offsets_[Strips];
};

}  // namespace tb::cdna
