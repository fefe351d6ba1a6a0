// The element types that definitions name, and conversions to and from float that give the same bits on
// every target. It needs no system header, so the integer types are defined here too.
//
// Conversions round to nearest even. The e4m3 floats have no infinity, and saturate instead.
#pragma once

#if TUNEBOOK_CUDA || TUNEBOOK_HIP
#define TB_DEVICE __device__ __forceinline__
#define TB_UNROLL _Pragma("unroll")
#else
#define TB_DEVICE inline __attribute__((always_inline))
#define TB_UNROLL _Pragma("GCC unroll 32")
#endif

// A function for both device code and constants.
#if TUNEBOOK_CUDA
#define TB_CONSTEXPR __host__ __device__ constexpr
#else
#define TB_CONSTEXPR constexpr
#endif

namespace tb {

using i8 = signed char;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// clang-format off
struct bf16 { u16 bits; };
struct f16 { u16 bits; };
struct e4m3fn { u8 bits; };    // OCP: bias 7, largest 448, NaN is 0x7f and 0xff
struct e4m3fnuz { u8 bits; };  // gfx942: bias 8, largest 240, NaN is 0x80, no negative zero
struct e5m2 { u8 bits; };      // the high byte of an f16
struct i4 { u8 bits; };        // one byte, which holds two elements: the first in the low half
// clang-format on

template <class T, class U>
inline constexpr bool is_same = false;
template <class T>
inline constexpr bool is_same<T, T> = true;

namespace detail {
template <bool Condition, class T, class U>
struct Select {
  using Type = T;
};
template <class T, class U>
struct Select<false, T, U> {
  using Type = U;
};
}  // namespace detail
template <bool Condition, class T, class U>
using Select = typename detail::Select<Condition, T, U>::Type;

template <class T>
inline constexpr int bits_of = is_same<T, i4> ? 4 : 8 * int{sizeof(T)};
template <class T>
inline constexpr bool is_fp8 = is_same<T, e4m3fn> || is_same<T, e4m3fnuz>;

template <class To, class From>
TB_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#if TUNEBOOK_CUDA
  memcpy(&to, &from, sizeof(To));
#else
  __builtin_memcpy(&to, &from, sizeof(To));
#endif
  return to;
}

template <class T, class U>
TB_CONSTEXPR auto ceil_div(T a, U b) {
  return (a + b - 1) / b;
}

namespace detail {

// AMD's 8-bit conversions have one name on every chip, and mean the chip's own format.
#if defined(__gfx942__)
#define TB_AMD_FP8 e4m3fnuz
#elif defined(__gfx950__) || defined(__GFX12__)
#define TB_AMD_FP8 e4m3fn
#endif

// The magnitude of a small float from its exponent and mantissa fields, subnormals included.
template <int Mantissa, int Bias>
TB_DEVICE float decode_magnitude(u32 fields) {
  const float subnormal_step = bit_cast<float>(u32{127 + 1 - Bias - Mantissa} << 23);
  const float normal = bit_cast<float>((fields << (23 - Mantissa)) + (u32{127 - Bias} << 23));
  return fields < (1U << Mantissa) ? static_cast<float>(static_cast<i32>(fields)) * subnormal_step : normal;
}

// The inverse, from a float's bits without the sign. The caller handles NaN and results past the largest.
template <int Mantissa, int Bias>
TB_DEVICE u32 encode_magnitude(u32 magnitude) {
  constexpr int dropped = 23 - Mantissa;
  if (magnitude < (u32{127 + 1 - Bias} << 23)) {
    // Adding a float whose last place is one subnormal step makes the adder do the rounding.
    constexpr u32 aligner = u32{127 + 1 - Bias + dropped} << 23;
    return bit_cast<u32>(bit_cast<float>(magnitude) + bit_cast<float>(aligner)) - aligner;
  }
  const u32 rebiased = magnitude - (u32{127 - Bias} << 23);
  return (rebiased + (1U << (dropped - 1)) - 1 + ((rebiased >> dropped) & 1)) >> dropped;
}

TB_DEVICE float with_sign(float magnitude, u32 sign) {
  return bit_cast<float>(bit_cast<u32>(magnitude) | sign << 31);
}

inline constexpr u32 infinity_bits = 0x7f800000;
inline constexpr u32 nan_bits = 0x7fc00000;

template <class T>
TB_DEVICE float decode_fp8(T x) {
#ifdef TB_AMD_FP8
  if constexpr (is_same<T, TB_AMD_FP8>) return __builtin_amdgcn_cvt_f32_fp8(x.bits, 0);
#endif
  constexpr bool ocp = is_same<T, e4m3fn>;
  const u32 fields = x.bits & 0x7fU;
  const float value = with_sign(decode_magnitude<3, ocp ? 7 : 8>(fields), x.bits >> 7);
  return (ocp ? fields == 0x7f : x.bits == 0x80) ? bit_cast<float>(u32{nan_bits}) : value;
}

template <class T>
TB_DEVICE T encode_fp8(float x) {
  constexpr bool ocp = is_same<T, e4m3fn>;
  const u32 magnitude = bit_cast<u32>(x) & 0x7fffffff;
  if (magnitude > infinity_bits) return {ocp ? u8{0x7f} : u8{0x80}};
#ifdef TB_AMD_FP8
  if constexpr (is_same<T, TB_AMD_FP8>) {
    constexpr float limit = ocp ? 448.0F : 240.0F;  // the instruction does not saturate
    const float clamped = __builtin_amdgcn_fmed3f(x, -limit, limit);
    return {static_cast<u8>(__builtin_amdgcn_cvt_pk_fp8_f32(clamped, clamped, 0, false))};
  }
#endif
  constexpr u32 largest = ocp ? 0x7e : 0x7f;
  const u32 fields = encode_magnitude<3, ocp ? 7 : 8>(magnitude);
  const u32 sign = ocp || fields != 0 ? bit_cast<u32>(x) >> 31 << 7 : 0;
  return {static_cast<u8>(sign | (fields < largest ? fields : largest))};
}

}  // namespace detail

TB_DEVICE float to_float(f32 x) { return x; }
TB_DEVICE float to_float(i8 x) { return x; }
TB_DEVICE float to_float(i32 x) { return static_cast<float>(x); }
TB_DEVICE float to_float(i64 x) { return static_cast<float>(x); }
TB_DEVICE float to_float(bf16 x) { return bit_cast<float>(u32{x.bits} << 16); }
TB_DEVICE float to_float(e4m3fnuz x) { return detail::decode_fp8(x); }

TB_DEVICE float to_float(f16 x) {
#if TUNEBOOK_CUDA
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(x.bits));
  return value;
#elif TUNEBOOK_HIP
  return static_cast<float>(bit_cast<_Float16>(x));
#elif defined(__F16C__)
  using Halves = short __attribute__((vector_size(16)));
  return __builtin_ia32_vcvtph2ps(Halves{static_cast<short>(x.bits)})[0];
#else
  const u32 fields = x.bits & 0x7fffU;
  const float special = bit_cast<float>(fields << 13 | detail::infinity_bits);
  return detail::with_sign(fields >= 0x7c00 ? special : detail::decode_magnitude<10, 15>(fields),
                           x.bits >> 15);
#endif
}

TB_DEVICE float to_float(e4m3fn x) {
#if TUNEBOOK_CUDA && __CUDA_ARCH__ >= 890
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16{x.bits}));
  return to_float(f16{static_cast<u16>(pair)});
#else
  return detail::decode_fp8(x);
#endif
}

TB_DEVICE float to_float(e5m2 x) { return to_float(f16{static_cast<u16>(x.bits << 8)}); }

template <class T>
TB_DEVICE T from_float(float x);

template <>
TB_DEVICE e5m2 from_float<e5m2>(float x) {
  const u32 magnitude = bit_cast<u32>(x) & 0x7fffffff;
  if (magnitude > detail::infinity_bits) return {0x7e};
  const u32 fields = detail::encode_magnitude<2, 15>(magnitude);
  return {static_cast<u8>(bit_cast<u32>(x) >> 31 << 7 | (fields < 0x7c ? fields : 0x7c))};
}

template <>
TB_DEVICE f32 from_float<f32>(float x) {
  return x;
}

template <>
TB_DEVICE bf16 from_float<bf16>(float x) {
#if TUNEBOOK_CUDA && __CUDA_ARCH__ >= 800
  bf16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
#elif defined(__gfx950__) && defined(__AMDGCN__)
  return bit_cast<bf16>(static_cast<__bf16>(x));
#else
  const u32 bits = bit_cast<u32>(x);
  return {static_cast<u16>(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

template <>
TB_DEVICE f16 from_float<f16>(float x) {
#if TUNEBOOK_CUDA
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
#elif TUNEBOOK_HIP
  return bit_cast<f16>(static_cast<_Float16>(x));
#else
  const u32 magnitude = bit_cast<u32>(x) & 0x7fffffff;
  if (magnitude > detail::infinity_bits) return {0x7fff};
  const u32 fields = detail::encode_magnitude<10, 15>(magnitude);
  return {static_cast<u16>(bit_cast<u32>(x) >> 31 << 15 | (fields < 0x7c00 ? fields : 0x7c00))};
#endif
}

template <>
TB_DEVICE e4m3fn from_float<e4m3fn>(float x) {
#if TUNEBOOK_CUDA && __CUDA_ARCH__ >= 890
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  return {static_cast<u8>(pair)};
#else
  return detail::encode_fp8<e4m3fn>(x);
#endif
}

template <>
TB_DEVICE e4m3fnuz from_float<e4m3fnuz>(float x) {
  return detail::encode_fp8<e4m3fnuz>(x);
}

// Two 16-bit floats in one word, `low` first in memory.
template <class T>
TB_DEVICE u32 pack_pair(float low, float high) {
  static_assert(sizeof(T) == 2);
#if TUNEBOOK_CUDA && __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (is_same<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return from_float<T>(low).bits | u32{from_float<T>(high).bits} << 16;
#endif
}

// Element `index` of a sequence of signed 4-bit integers, from -8 to 7.
TB_DEVICE int i4_at(const i4* elements, i64 index) {
  return ((elements[index >> 1].bits >> (index & 1) * 4 & 15) ^ 8) - 8;
}

}  // namespace tb
