// What the kernels that are built for CDNA2 and later share: single matrix instructions, cheap conversions,
// and reads that run ahead of their use.
//
// Other vector instructions run beside a matrix instruction, but packed f32 ones do not. So these kernels
// work on single floats, and are compiled with -fno-slp-vectorize.
#pragma once

#include "primitives/matrix.h"

namespace tb::cdna {

using Quad = Vector<u32, 2>;    // four 16-bit floats, or eight of 8 bits
using Square = Vector<f32, 4>;  // of 16 x 16 sums, a lane has row lane % 16, from column lane / 16 * 4

TB_DEVICE Quad half_of(const Chunk& chunk, int half) { return {chunk[2 * half], chunk[2 * half + 1]}; }

// One instruction of Mma<T, 16>.
template <class T>
TB_DEVICE Square multiply_add(Quad x, Quad y, Square sums) {
  if constexpr (is_same<T, bf16>) {
    using Part = Vector<short, 4>;
    return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bit_cast<Part>(y), bit_cast<Part>(x), sums, 0, 0, 0);
  }
#ifdef TB_AMD_FP8
  if constexpr (is_fp8<T>)
    return __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(bit_cast<long>(y), bit_cast<long>(x), sums, 0, 0, 0);
#endif
  using Part = Vector<_Float16, 4>;
  return __builtin_amdgcn_mfma_f32_16x16x16f16(bit_cast<Part>(y), bit_cast<Part>(x), sums, 0, 0, 0);
}

TB_DEVICE bool any_lane(bool vote) { return __builtin_amdgcn_ballot_w64(vote) != 0; }

// threadIdx.x, from which the compiler cannot compute anything ahead of a loop, and keep it in a register.
TB_DEVICE u32 fresh_thread_index() {
  u32 thread = threadIdx.x;
  compute_now(thread);
  return thread;
}

// The same for a value that the whole wave shares.
TB_DEVICE u32 fresh_scalar(u32 value) {
#ifdef __AMDGCN__
  asm volatile("" : "+s"(value));
#endif
  return value;
}

// A barrier between two turns of a schedule, which no instruction crosses.
TB_DEVICE void change_turns() {
  scheduling_fence();
  shared_barrier();
  scheduling_fence();
}

// The same half of two words.
TB_DEVICE u32 halves(u32 first, u32 second, int half) {
  return __builtin_amdgcn_perm(second, first, half == 0 ? 0x05040100 : 0x07060302);
}

// As pack_pair, for values that T holds exactly.
template <class T>
TB_DEVICE u32 exact_pair(float low, float high) {
  if constexpr (is_same<T, bf16>) return halves(bit_cast<u32>(low), bit_cast<u32>(high), 1);
  return bit_cast<u32>(__builtin_amdgcn_cvt_pkrtz(low, high));
}

// Element `index` of some words of 8-bit floats. Neighbours share an instruction.
template <class Stored, class Words>
TB_DEVICE float fp8_at(const Words& words, int index) {
#ifdef TB_AMD_FP8
  const int word = static_cast<int>(words[index / 4]);
  return (index % 4 < 2 ? __builtin_amdgcn_cvt_pk_f32_fp8(word, false)
                        : __builtin_amdgcn_cvt_pk_f32_fp8(word, true))[index % 2];
#else
  return to_float(Stored{packed_element<1>(words, index)});
#endif
}

// Elements 4 * index to 4 * index + 3 of some words, as T.
template <class T, class Stored, class Words>
TB_DEVICE Quad quad_along(const Words& words, int index) {
  if constexpr (is_fp8<Stored>) {
    const auto at = [&](int i) { return fp8_at<Stored>(words, 4 * index + i); };
    return {exact_pair<T>(at(0), at(1)), exact_pair<T>(at(2), at(3))};
  } else {
    return {words[2 * index], words[2 * index + 1]};
  }
}

// Element `index` of each of four rows, as T.
template <class T, class Stored, class Words>
TB_DEVICE Quad quad_across(const Words (&rows)[4], int index) {
  const auto pair = [&](const Words& first, const Words& second) {
    if constexpr (is_fp8<Stored>) {
      return exact_pair<T>(fp8_at<Stored>(first, index), fp8_at<Stored>(second, index));
    } else {
      return halves(first[index / 2], second[index / 2], index % 2);
    }
  };
  return {pair(rows[0], rows[1]), pair(rows[2], rows[3])};
}

#ifdef __gfx950__
// Of a square of 16-bit floats in shared memory, whose rows are `Pitch` chunks apart: column lane % 16 of the
// four rows from lane / 16 * 4. Each lane names four neighbours in a row, and the instruction transposes them
// among 16 lanes.
template <int Pitch>
TB_DEVICE Quad read_transposed(const Chunk* square) {
  using Shared = __attribute__((address_space(3))) Vector<short, 4>*;
  const Quad* own = reinterpret_cast<const Quad*>(square) + (lane_index() / 4 * 2 * Pitch + lane_index() % 4);
  return bit_cast<Quad>(__builtin_amdgcn_ds_read_tr16_b64_v4i16((Shared)own));
}
#endif

// Orders the instructions since the last fence: `Times` over, one matrix instruction and `Others` of the
// vector unit.
template <int Times, int Others>
TB_DEVICE void interleave() {
  constexpr int matrix = 8, vector = 2;
  TB_UNROLL for (int i = 0; i < Times; ++i) {
    __builtin_amdgcn_sched_group_barrier(matrix, 1, 0);
    __builtin_amdgcn_sched_group_barrier(vector, Others, 0);
  }
}

// Calls use(step, read(step)) for each step, with the reads `Ahead` steps early. Left to itself, the compiler
// either waits for each read, or makes them all first and spills.
template <int Steps, int Ahead, class Read, class Use>
TB_DEVICE void read_ahead(Read read, Use use) {
  decltype(read(0)) held[Ahead + 1];
  TB_UNROLL for (int step = 0; step < smaller(Ahead, Steps); ++step)
    held[step] = read(step);
  TB_UNROLL for (int step = 0; step < Steps; ++step) {
    if (step + Ahead < Steps) held[(step + Ahead) % (Ahead + 1)] = read(step + Ahead);
    scheduling_fence();
    use(step, held[step % (Ahead + 1)]);
    scheduling_fence();
  }
}

}  // namespace tb::cdna
