// The toolkits' 16-bit and 8-bit floats, where there is no toolkit: on the CPU, and with a compiler that came
// without its headers. Arithmetic is done in float, and rounded.
#pragma once

#include "primitives/numbers.h"

#if !TUNEBOOK_CPU
#define TUNEBOOK_MEMBER __device__
#else
#define TUNEBOOK_MEMBER
#endif

namespace tb {

template <class Bits>
struct SmallFloat {
  SmallFloat() = default;
  TUNEBOOK_MEMBER SmallFloat(float value) : __x(from_float<Bits>(value).bits) {}
  TUNEBOOK_MEMBER operator float() const { return to_float(Bits{__x}); }
  TUNEBOOK_MEMBER SmallFloat& operator+=(float other) { return *this = float(*this) + other; }
  TUNEBOOK_MEMBER SmallFloat& operator-=(float other) { return *this = float(*this) - other; }
  TUNEBOOK_MEMBER SmallFloat& operator*=(float other) { return *this = float(*this) * other; }
  TUNEBOOK_MEMBER SmallFloat& operator/=(float other) { return *this = float(*this) / other; }

  decltype(Bits::bits) __x;
};

template <class T>
struct alignas(2 * sizeof(T)) SmallPair {
  T x, y;
};

}  // namespace tb

// clang-format off
#define TUNEBOOK_SMALL_OPERATION(T, op, single, pair) \
  TB_DEVICE T single(T a, T b) { return a op b; } \
  TB_DEVICE tb::SmallPair<T> operator op(tb::SmallPair<T> a, tb::SmallPair<T> b) { return {a.x op b.x, a.y op b.y}; } \
  TB_DEVICE tb::SmallPair<T> pair(tb::SmallPair<T> a, tb::SmallPair<T> b) { return a op b; }

// `name` is the type's in the names of functions: half, or bfloat16.
#define TUNEBOOK_SMALL_FUNCTIONS(T, name) \
  TB_DEVICE float __##name##2float(T x) { return x; } \
  TB_DEVICE T __float2##name(float x) { return x; } \
  TB_DEVICE T __float2##name##_rn(float x) { return x; } \
  TB_DEVICE float2 __##name##22float2(tb::SmallPair<T> x) { return {x.x, x.y}; } \
  TB_DEVICE tb::SmallPair<T> __float22##name##2_rn(float2 x) { return {x.x, x.y}; } \
  TB_DEVICE tb::SmallPair<T> __floats2##name##2_rn(float x, float y) { return {x, y}; } \
  TB_DEVICE float __low2float(tb::SmallPair<T> x) { return x.x; } \
  TB_DEVICE float __high2float(tb::SmallPair<T> x) { return x.y; } \
  TB_DEVICE T __hfma(T a, T b, T c) { return float(a) * float(b) + float(c); } \
  TUNEBOOK_SMALL_OPERATION(T, +, __hadd, __hadd2) TUNEBOOK_SMALL_OPERATION(T, -, __hsub, __hsub2) \
  TUNEBOOK_SMALL_OPERATION(T, *, __hmul, __hmul2) TUNEBOOK_SMALL_OPERATION(T, /, __hdiv, __h2div)
// clang-format on
