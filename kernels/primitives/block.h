// A lane's place in a one-dimensional block, sums over a wave, and the block's barriers. GPUs only.
#pragma once

#include "primitives/numbers.h"

namespace tb {

inline constexpr int wave_size = TUNEBOOK_WAVE_SIZE;

// Tells the compiler that every lane holds the same value, so that AMD keeps it in a scalar register.
TB_DEVICE u32 wave_uniform(u32 value) {
#if TUNEBOOK_HIP
  return __builtin_amdgcn_readfirstlane(value);
#else
  return value;
#endif
}

TB_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % wave_size); }
TB_DEVICE int wave_index() { return static_cast<int>(wave_uniform(threadIdx.x / wave_size)); }

// The value that lane `lane_index() ^ mask` holds. The whole wave calls it.
template <class T>
TB_DEVICE T shuffle_xor(T value, int mask) {
#if TUNEBOOK_HIP
  return bit_cast<T>(__builtin_amdgcn_ds_bpermute(4 * (lane_index() ^ mask), bit_cast<int>(value)));
#else
  return bit_cast<T>(__shfl_xor_sync(0xffffffff, bit_cast<int>(value), mask));
#endif
}

// Every lane gets the same bits.
template <class T>
TB_DEVICE T wave_sum(T value) {
  TB_UNROLL for (int mask = wave_size / 2; mask > 0; mask /= 2)
    value += shuffle_xor(value, mask);
  return value;
}

#ifdef __GFX9__
// Waits until at most `Memory` vector memory accesses and `Shared` LDS accesses of this wave are in flight.
// The defaults are the counters' largest values, which wait for nothing.
template <int Memory = 63, int Shared = 15>
TB_DEVICE void wait_for_counts() {
  asm volatile("" ::: "memory");
  __builtin_amdgcn_s_waitcnt((Memory & 15) | (Memory >> 4) << 14 | 7 << 4 | Shared << 8);
  asm volatile("" ::: "memory");
}
#elif defined(__GFX12__)
__device__ void wait_for_shared_count(u16 count) __asm("llvm.amdgcn.s.wait.dscnt");
#endif

// A barrier that orders shared memory only: loads from global memory stay in flight across it.
TB_DEVICE void shared_barrier() {
#if TUNEBOOK_HIP
  asm volatile("" ::: "memory");
#if defined(__GFX9__)
  wait_for_counts<63, 0>();
#elif defined(__GFX12__)
  wait_for_shared_count(0);
#else
  __builtin_amdgcn_s_waitcnt(0xfc07);  // RDNA3's encoding of "no LDS access in flight"
#endif
  __builtin_amdgcn_s_barrier();
  asm volatile("" ::: "memory");
#else
  __syncthreads();
#endif
}

// Keeps the compiler from moving instructions across this point, where their order is the optimization.
TB_DEVICE void scheduling_fence() {
#if TUNEBOOK_HIP
  __builtin_amdgcn_sched_barrier(0);
#endif
}

// Keeps the compiler from moving the computation of a value down to its first use.
template <class T>
TB_DEVICE void compute_now([[maybe_unused]] T& value) {
#ifdef __AMDGCN__
  asm volatile("" : "+v"(value));
#endif
}

}  // namespace tb
