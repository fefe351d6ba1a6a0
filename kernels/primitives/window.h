// Guarded reads of global memory that cost no branch, into registers or straight into shared memory.
//
// A window is a base address that the whole wave shares, and each lane adds an offset below 2^31. A lane that
// is not `valid` touches nothing and gets zeros. On AMD a window is a buffer resource, whose range check does
// the guarding.
#pragma once

#include "primitives/block.h"
#include "primitives/vectors.h"

namespace tb {

#if TUNEBOOK_HIP

// Declared by their LLVM names, because clang has builtins for them only from version 19.
namespace amdgcn {
using Resource = Vector<u32, 4>;
using SharedPointer = __attribute__((address_space(3))) void*;
__device__ u8 load_1(Resource, u32 lane_offset, u32 wave_offset,
                     int policy) __asm("llvm.amdgcn.raw.buffer.load.i8");
__device__ u16 load_2(Resource, u32, u32, int) __asm("llvm.amdgcn.raw.buffer.load.i16");
__device__ u32 load_4(Resource, u32, u32, int) __asm("llvm.amdgcn.raw.buffer.load.i32");
__device__ Vector<u32, 2> load_8(Resource, u32, u32, int) __asm("llvm.amdgcn.raw.buffer.load.v2i32");
__device__ Vector<u32, 4> load_16(Resource, u32, u32, int) __asm("llvm.amdgcn.raw.buffer.load.v4i32");
__device__ void load_to_shared(Resource, SharedPointer, int bytes, u32 lane_offset, u32 wave_offset,
                               int offset, int policy) __asm("llvm.amdgcn.raw.buffer.load.lds");
}  // namespace amdgcn

// What one lane moves in Window::copy_to_shared, which RDNA does not have.
#ifdef __gfx950__
inline constexpr int direct_copy_bytes = 16;
#else
inline constexpr int direct_copy_bytes = 4;
#endif

class Window {
 public:
  // On AMD alone, a window may end after some `bytes`, from where on it holds zeros.
  TB_DEVICE explicit Window(const void* base, u32 bytes = range) {
    const u64 address = reinterpret_cast<u64>(base);
    resource_ = {wave_uniform(static_cast<u32>(address)), wave_uniform(address >> 32 & 0xffff), bytes,
                 format};
  }

  // `Streaming` marks data that is read once, so that it does not push other data out of the caches.
  template <class V, bool Streaming = false>
  TB_DEVICE V load(u32 offset, bool valid) const {
    constexpr int policy = Streaming ? non_temporal : 0;
    const u32 guarded = valid ? offset : range;
    if constexpr (sizeof(V) == 1) return bit_cast<V>(amdgcn::load_1(resource_, guarded, 0, policy));
    if constexpr (sizeof(V) == 2) return bit_cast<V>(amdgcn::load_2(resource_, guarded, 0, policy));
    if constexpr (sizeof(V) == 4) return bit_cast<V>(amdgcn::load_4(resource_, guarded, 0, policy));
    if constexpr (sizeof(V) == 8) return bit_cast<V>(amdgcn::load_8(resource_, guarded, 0, policy));
    if constexpr (sizeof(V) == 16) return bit_cast<V>(amdgcn::load_16(resource_, guarded, 0, policy));
  }

  // Lane i's bytes arrive at `wave_target + i * direct_copy_bytes`, some time before wait_for_copies returns.
  TB_DEVICE void copy_to_shared(void* wave_target, u32 offset, bool valid) const {
    amdgcn::load_to_shared(resource_, (amdgcn::SharedPointer)wave_target, direct_copy_bytes,
                           valid ? offset : range, 0, 0, 0);
  }

 private:
  static constexpr u32 range = 0x80000000;
#ifdef __GFX9__
  static constexpr u32 format = 0x00020000;  // 32-bit data
#else
  static constexpr u32 format = 0x31004000;  // the same, with the range check on the raw offset
#endif
#ifdef __GFX12__
  static constexpr int non_temporal = 1;
#else
  static constexpr int non_temporal = 2;
#endif
  amdgcn::Resource resource_;
};

#else

inline constexpr int direct_copy_bytes = 16;

class Window {
 public:
  TB_DEVICE explicit Window(const void* base) : base_(static_cast<const char*>(base)) {}

  template <class V, bool Streaming = false>
  TB_DEVICE V load(u32 offset, bool valid) const {
    V value{};
    if (valid) value = *reinterpret_cast<const V*>(base_ + offset);
    return value;
  }

  TB_DEVICE void copy_to_shared(void* wave_target, u32 offset, bool valid) const {
    const u32 target = static_cast<u32>(__cvta_generic_to_shared(wave_target)) + lane_index() * 16;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target),
                 "l"(base_ + (valid ? offset : 0)), "r"(valid ? 16 : 0)
                 : "memory");
  }

 private:
  const char* base_;
};

#endif

// Ends a group of copy_to_shared calls.
TB_DEVICE void end_copy_group() {
#if TUNEBOOK_CUDA
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until this wave's copies have arrived, except the latest `Groups` groups of `Copies` each. Other
// waves see the data only after a barrier.
template <int Groups, int Copies>
TB_DEVICE void wait_for_copies() {
#if TUNEBOOK_CUDA
  asm volatile("cp.async.wait_group %0;" ::"n"(Groups) : "memory");
#elif defined(__GFX9__)
  wait_for_counts<smaller(Groups * Copies, 62)>();
#endif
}

}  // namespace tb
