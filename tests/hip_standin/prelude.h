// What hipRTC gives a kernel without an #include, for the host. Cross-lane work, barriers and memory checks
// go to the library through standin::Services. A builtin that is not here is a compile error.
#pragma once

#include "abi.hpp"

#define STANDIN_INLINE inline __attribute__((always_inline))
#define STANDIN_EXPORT extern "C" __attribute__((visibility("default")))
#define STANDIN_UNCHECKED __attribute__((no_sanitize("kernel-address")))
#define __global__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __shared__ static __attribute__((section(".sbss"), aligned(standin::shared_variable_pitch)))

using size_t = unsigned long;

extern "C" {
__attribute__((visibility("protected"))) standin::State standin_state;
__attribute__((
    used, section(".sbss"),
    aligned(standin::shared_variable_pitch))) char standin_dynamic_shared[standin::shared_variable_pitch];
void* memcpy(void*, const void*, size_t);
void* memmove(void*, const void*, size_t);
void* memset(void*, int, size_t);
}

static const standin::Dim3& threadIdx = standin_state.thread;
static const standin::Dim3& blockIdx = standin_state.block;
static const standin::Dim3& blockDim = standin_state.block_size;
static const standin::Dim3& gridDim = standin_state.grid_size;
constexpr int warpSize = STANDIN_WAVE_SIZE;

struct alignas(8) float2 {
  float x, y;
};

namespace standin {

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

STANDIN_INLINE const Services& services() { return *standin_state.services; }

STANDIN_UNCHECKED inline void check(const void* address, size_t bytes, bool write) {
  const size_t at = reinterpret_cast<size_t>(address);
  if (at - standin_state.stack < standin_state.stack_bytes) return;
  if (at - reinterpret_cast<size_t>(&standin_state) < sizeof(State)) return;
  if (at - reinterpret_cast<size_t>(standin_state.services) < sizeof(Services)) return;
  standin_state.services->access(address, bytes, write);
}

template <class T>
STANDIN_INLINE T exchange(T value, int source_lane) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = services().exchange(bits, source_lane);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

// Null if the resource's range check fails. The wave's offset takes no part in the check.
STANDIN_INLINE const char* buffer_address(Vector<unsigned, 4> resource, unsigned offset, unsigned wave_offset,
                                          size_t bytes) {
  if (offset + bytes > resource.z) return nullptr;
  return reinterpret_cast<const char*>(size_t{resource.y & 0xffff} << 32 | resource.x) + offset + wave_offset;
}

template <auto Function>
struct Entry;
template <class... Arguments, void (*Function)(Arguments...)>
struct Entry<Function> {
  static constexpr unsigned bytes[] = {sizeof(Arguments)..., 0};

  template <class, size_t... Index>
  struct Caller {
    STANDIN_UNCHECKED static void call(void** arguments) {
      Function(*static_cast<Arguments*>(arguments[Index])...);
    }
  };

  static constexpr Kernel describe(int max_threads, int = 0) {
    return {__make_integer_seq<Caller, size_t, sizeof...(Arguments)>::call, max_threads, sizeof...(Arguments),
            bytes};
  }
};

}  // namespace standin

#define STANDIN_KERNEL(name, ...) \
  STANDIN_EXPORT const standin::Kernel standin_kernel_##name = standin::Entry<name>::describe(__VA_ARGS__);

#define STANDIN_VARIABLE(name, ...) \
  STANDIN_EXPORT void* const standin_variable_##name[] = {&__VA_ARGS__, &__VA_ARGS__ + 1};

// The compiler puts a call of one of these before every access.
// clang-format off
#define STANDIN_CALLBACK extern "C" STANDIN_UNCHECKED __attribute__((used))
#define STANDIN_CHECKS(bytes) \
  STANDIN_CALLBACK void standin_load##bytes##_noabort(void* at) { standin::check(at, bytes, false); } \
  STANDIN_CALLBACK void standin_store##bytes##_noabort(void* at) { standin::check(at, bytes, true); }
STANDIN_CHECKS(1) STANDIN_CHECKS(2) STANDIN_CHECKS(4) STANDIN_CHECKS(8) STANDIN_CHECKS(16)
STANDIN_CALLBACK void standin_loadN_noabort(void* at, size_t bytes) { standin::check(at, bytes, false); }
STANDIN_CALLBACK void standin_storeN_noabort(void* at, size_t bytes) { standin::check(at, bytes, true); }
STANDIN_CALLBACK void __asan_handle_no_return() {}
// clang-format on
STANDIN_CALLBACK void* standin_memset(void* to, int byte, size_t bytes) {
  standin::check(to, bytes, true);
  return memset(to, byte, bytes);
}
STANDIN_CALLBACK void* standin_memmove(void* to, const void* from, size_t bytes) {
  standin::check(from, bytes, false);
  standin::check(to, bytes, true);
  return memmove(to, from, bytes);
}
STANDIN_CALLBACK void* standin_memcpy(void* to, const void* from, size_t bytes) {
  return standin_memmove(to, from, bytes);
}

// The host's compiler calls this to make a __bf16, and libgcc has it only from version 13.
STANDIN_CALLBACK _Float16 __truncsfbf2(float value) {
  const unsigned bits = __builtin_bit_cast(unsigned, value);
  const unsigned short rounded = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return __builtin_bit_cast(_Float16, rounded);  // returned like a __bf16, which would call this again
}

// LLVM's intrinsics, which kernels declare by name; the stand-in's compiler puts "standin." before each.
#define STANDIN_BUFFER_LOAD(suffix, ...)                                                             \
  __VA_ARGS__ standin_buffer_##suffix(standin::Vector<unsigned, 4>, unsigned, unsigned,              \
                                      int) __asm__("standin.llvm.amdgcn.raw.buffer.load." #suffix);  \
  inline __VA_ARGS__ standin_buffer_##suffix(standin::Vector<unsigned, 4> resource, unsigned offset, \
                                             unsigned wave_offset, int) {                            \
    __VA_ARGS__ value{};                                                                             \
    const char* from = standin::buffer_address(resource, offset, wave_offset, sizeof(value));        \
    if (from != nullptr) __builtin_memcpy(&value, from, sizeof(value));                              \
    return value;                                                                                    \
  }
STANDIN_BUFFER_LOAD(i8, unsigned char)
STANDIN_BUFFER_LOAD(i16, unsigned short)
STANDIN_BUFFER_LOAD(i32, unsigned)
STANDIN_BUFFER_LOAD(v2i32, standin::Vector<unsigned, 2>)
STANDIN_BUFFER_LOAD(v4i32, standin::Vector<unsigned, 4>)

void standin_buffer_lds(standin::Vector<unsigned, 4>, __attribute__((address_space(3))) void*, int, unsigned,
                        unsigned, int, int) __asm__("standin.llvm.amdgcn.raw.buffer.load.lds");
inline void standin_buffer_lds(standin::Vector<unsigned, 4> resource,
                               __attribute__((address_space(3))) void* to, int bytes, unsigned offset,
                               unsigned wave_offset, int both_offset, int) {
  standin::services().copy_to_shared(
      (char*)to + both_offset, standin::buffer_address(resource, offset + both_offset, wave_offset, bytes),
      bytes);
}

void standin_wait_dscnt(unsigned short) __asm__("standin.llvm.amdgcn.s.wait.dscnt");
inline void standin_wait_dscnt(unsigned short) {}

// Matrix instructions. The compiler lists the target's own, with their numbers in the library's table.
#define STANDIN_MATRIX(name, number, Element, elements, Sum, sums)                                          \
  using Operand_##name = standin::Vector<Element, elements>;                                                \
  template <class... Modifiers>                                                                             \
  STANDIN_INLINE auto __builtin_amdgcn_##name(Operand_##name a, Operand_##name b,                           \
                                              standin::Vector<Sum, sums> c, Modifiers... modifiers) {       \
    if ((modifiers || ...)) standin::services().fault("the modifiers of " #name " are not emulated");       \
    standin::services().matrix(number, &a, &b, &c, {}, {});                                                 \
    return c;                                                                                               \
  }                                                                                                         \
  STANDIN_INLINE auto __builtin_amdgcn_##name(bool a_signed, Operand_##name a, bool b_signed,               \
                                              Operand_##name b, standin::Vector<Sum, sums> c, bool clamp) { \
    return __builtin_amdgcn_##name(a, b, c, !a_signed, !b_signed, clamp);                                   \
  }

// gfx950's scaled ones. LLVM takes constant zeros for both scales to mean none; here any zeros do.
STANDIN_INLINE standin::Scaling standin_scaling(int format, int byte, int scales, bool has_scales) {
  if (format != 0 && format != 4) standin::services().fault("only e4m3 and e2m1 operands are emulated");
  return {format == 4, has_scales ? scales >> 8 * byte & 255 : 127};
}
#define STANDIN_SCALED_MATRIX(name, number, sums)                                                       \
  STANDIN_INLINE auto __builtin_amdgcn_##name(standin::Vector<int, 8> a, standin::Vector<int, 8> b,     \
                                              standin::Vector<float, sums> c, int cbsz, int blgp,       \
                                              int byte_a, int scales_a, int byte_b, int scales_b) {     \
    const bool has_scales = scales_a != 0 || scales_b != 0;                                             \
    standin::services().matrix(number, &a, &b, &c, standin_scaling(cbsz, byte_a, scales_a, has_scales), \
                               standin_scaling(blgp, byte_b, scales_b, has_scales));                    \
    return c;                                                                                           \
  }

// clang-format off
STANDIN_INLINE void __builtin_amdgcn_s_barrier() { standin::services().barrier(); }
STANDIN_INLINE void __builtin_amdgcn_s_waitcnt(int counts) {  // only CDNA has copies to wait for
  standin::services().wait_for_copies((counts & 15) | (counts >> 14 & 3) << 4);
}
STANDIN_INLINE void __syncthreads() { standin::services().wait_for_copies(0); standin::services().barrier(); }
STANDIN_INLINE void __builtin_amdgcn_wave_barrier() { standin::services().ballot(true); }
STANDIN_INLINE void __builtin_amdgcn_fence(int, const char*) {}
STANDIN_INLINE void __builtin_amdgcn_sched_barrier(int) {}
STANDIN_INLINE void __builtin_amdgcn_sched_group_barrier(int, int, int) {}
STANDIN_INLINE void __builtin_amdgcn_s_setprio(short) {}
STANDIN_INLINE void __builtin_amdgcn_s_sleep(int) { standin::services().sleep(); }
STANDIN_INLINE void __threadfence() {}
STANDIN_INLINE void __threadfence_block() {}
STANDIN_INLINE void __threadfence_system() {}

STANDIN_INLINE int __builtin_amdgcn_readfirstlane(int value) { return standin::exchange(value, -1); }
STANDIN_INLINE int __builtin_amdgcn_readlane(int value, int lane) { return standin::exchange(value, lane % warpSize); }
STANDIN_INLINE int __builtin_amdgcn_ds_bpermute(int byte, int value) { return standin::exchange(value, byte >> 2 & (warpSize - 1)); }
STANDIN_INLINE unsigned __lane_id() { return standin_state.lane; }
STANDIN_INLINE unsigned long long __ballot(int vote) { return standin::services().ballot(vote != 0); }
STANDIN_INLINE unsigned long long __builtin_amdgcn_ballot_w64(bool vote) { return __ballot(vote); }
STANDIN_INLINE int __any(int vote) { return __ballot(vote) != 0; }
STANDIN_INLINE int __all(int vote) { return __ballot(!vote) == 0; }
template <class T> STANDIN_INLINE T __shfl(T value, int lane, int width = warpSize) {
  return standin::exchange(value, (standin_state.lane & -width) + (lane & (width - 1)));
}
template <class T> STANDIN_INLINE T __shfl_xor(T value, int mask, int width = warpSize) {
  const int own = standin_state.lane;
  return standin::exchange(value, (own ^ mask) < (own & -width) + width ? own ^ mask : own);
}
template <class T> STANDIN_INLINE T __shfl_down(T value, unsigned delta, int width = warpSize) {
  const int own = standin_state.lane;
  return standin::exchange(value, own % width + int(delta) < width ? own + int(delta) : own);
}
template <class T> STANDIN_INLINE T __shfl_up(T value, unsigned delta, int width = warpSize) {
  const int own = standin_state.lane;
  return standin::exchange(value, own % width >= int(delta) ? own - int(delta) : own);
}

template <class T> STANDIN_INLINE T min(T a, T b) { return b < a ? b : a; }
template <class T> STANDIN_INLINE T max(T a, T b) { return a < b ? b : a; }
template <class T> STANDIN_INLINE T abs(T a) { return a < 0 ? -a : a; }

// One lane runs at a time, so any update is atomic.
#define STANDIN_ATOMIC(name, result) \
  template <class T> STANDIN_UNCHECKED T name(T* at, __typeof_unqual__(T) value) { \
    standin::check(at, 0, true); const T old = *at; *at = result; return old; }
STANDIN_ATOMIC(atomicAdd, old + value) STANDIN_ATOMIC(atomicSub, old - value) STANDIN_ATOMIC(atomicExch, value)
STANDIN_ATOMIC(atomicMin, min(old, value)) STANDIN_ATOMIC(atomicMax, max(old, value))
STANDIN_ATOMIC(atomicAnd, old & value) STANDIN_ATOMIC(atomicOr, old | value) STANDIN_ATOMIC(atomicXor, old ^ value)
template <class T> STANDIN_UNCHECKED T atomicCAS(T* at, __typeof_unqual__(T) expected, __typeof_unqual__(T) value) {
  standin::check(at, 0, true);
  return *at == expected ? atomicExch(at, value) : *at;
}

#define STANDIN_MATH(name) \
  extern "C" float name##f(float); extern "C" double name(double); STANDIN_INLINE float name(float x) { return name##f(x); }
#define STANDIN_MATH2(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
STANDIN_MATH(exp) STANDIN_MATH(exp2) STANDIN_MATH(log) STANDIN_MATH(log2) STANDIN_MATH(sqrt) STANDIN_MATH(sin)
STANDIN_MATH(cos) STANDIN_MATH(tanh) STANDIN_MATH(erf) STANDIN_MATH(fabs) STANDIN_MATH(floor) STANDIN_MATH(ceil)
STANDIN_MATH(rint) STANDIN_MATH(round) STANDIN_MATH(trunc)
STANDIN_MATH2(fmin) STANDIN_MATH2(fmax) STANDIN_MATH2(pow) STANDIN_MATH2(fmod) STANDIN_MATH2(copysign)
extern "C" float fmaf(float, float, float);
STANDIN_INLINE bool isnan(double x) { return __builtin_isnan(x); }
STANDIN_INLINE bool isinf(double x) { return __builtin_isinf(x); }
STANDIN_INLINE bool isfinite(double x) { return __builtin_isfinite(x); }
STANDIN_INLINE float rsqrtf(float x) { return 1 / sqrtf(x); }
STANDIN_INLINE float __expf(float x) { return expf(x); }
STANDIN_INLINE float __logf(float x) { return logf(x); }
STANDIN_INLINE float __fdividef(float x, float y) { return x / y; }
STANDIN_INLINE unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
STANDIN_INLINE int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
STANDIN_INLINE float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
STANDIN_INLINE float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
STANDIN_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
STANDIN_INLINE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
STANDIN_INLINE float __builtin_amdgcn_exp2f(float x) { return exp2f(x); }
STANDIN_INLINE float __builtin_amdgcn_logf(float x) { return log2f(x); }
STANDIN_INLINE float __builtin_amdgcn_rcpf(float x) { return 1 / x; }
STANDIN_INLINE float __builtin_amdgcn_rsqf(float x) { return rsqrtf(x); }
STANDIN_INLINE float __builtin_amdgcn_fmed3f(float a, float b, float c) { return fmaxf(fminf(a, b), fminf(fmaxf(a, b), c)); }
// clang-format on

STANDIN_INLINE unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selectors) {
  if (selectors & 0xf8f8f8f8) standin::services().fault("v_perm_b32's constant bytes are not emulated");
  unsigned word = 0;
  for (int at = 0; at < 32; at += 8)
    word |= ((size_t{high} << 32 | low) >> 8 * (selectors >> at & 7) & 255) << at;
  return word;
}
STANDIN_INLINE auto __builtin_amdgcn_cvt_pkrtz(float low, float high) {
  constexpr int toward_zero = 3;
  return __builtin_bit_cast(standin::Vector<unsigned, 4>,
                            __builtin_ia32_vcvtps2ph(standin::Vector<float, 4>{low, high}, toward_zero))[0];
}
// In each 16 lanes, lane i gets element i % 4 of what lanes i / 4, i / 4 + 4, ... have read.
STANDIN_INLINE auto __builtin_amdgcn_ds_read_tr16_b64_v4i16(__attribute__((address_space(3))) void* from) {
  const auto own = *(const standin::Vector<short, 4>*)from;
  const int lane = standin_state.lane;
  standin::Vector<short, 4> column;
  for (int row = 0; row < 4; ++row)
    column[row] = standin::exchange(own, lane / 16 * 16 + 4 * row + lane % 16 / 4)[lane % 4];
  return column;
}

#if STANDIN_HAS_FP8
STANDIN_INLINE standin::Vector<float, 2> __builtin_amdgcn_cvt_pk_f32_fp8(int word, bool upper) {
  return {standin::services().decode_fp8(word >> 16 * upper),
          standin::services().decode_fp8(word >> (16 * upper + 8))};
}
STANDIN_INLINE float __builtin_amdgcn_cvt_f32_fp8(int word, int byte) {
  return standin::services().decode_fp8(word >> 8 * byte);
}
STANDIN_INLINE int __builtin_amdgcn_cvt_pk_fp8_f32(float low, float high, int old, bool upper) {
  const unsigned pair = standin::services().encode_fp8(low) | standin::services().encode_fp8(high) << 8;
  return upper ? (old & 0xffff) | pair << 16 : (old & 0xffff0000) | pair;
}
#endif
