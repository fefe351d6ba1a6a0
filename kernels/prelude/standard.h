// The parts of the standard library that kernels use, for NVRTC and hipRTC, which have none. Every standard
// header that a source includes on a GPU is this file.
//
// hipRTC declares a few of these names in `std`, and which ones depends on its release. So ours are in a
// namespace of their own, which `std` turns to for whatever it lacks.
#pragma once

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
using intptr_t = long;
using uintptr_t = unsigned long;

// clang-format off
#undef CHAR_BIT
#undef INT_MIN
#undef INT_MAX
#undef UINT_MAX
#undef INFINITY
#undef NAN
#define CHAR_BIT 8
#define INT8_MIN (-128)
#define INT8_MAX 127
#define UINT8_MAX 255
#define INT16_MIN (-32768)
#define INT16_MAX 32767
#define UINT16_MAX 65535
#define INT32_MIN (-INT32_MAX - 1)
#define INT32_MAX 2147483647
#define UINT32_MAX 4294967295U
#define INT64_MIN (-INT64_MAX - 1)
#define INT64_MAX 9223372036854775807LL
#define UINT64_MAX 18446744073709551615ULL
#define INT_MIN INT32_MIN
#define INT_MAX INT32_MAX
#define UINT_MAX UINT32_MAX
#define SIZE_MAX UINT64_MAX
#define FLT_MIN 0x1p-126F
#define FLT_MAX 0x1.fffffep127F
#define FLT_EPSILON 0x1p-23F
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_EPSILON 0x1p-52
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#define HUGE_VALF INFINITY
#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LN2 0.6931471805599453
#define M_PI 3.141592653589793
#define M_2_PI 0.6366197723675814
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#ifndef assert
#define assert(...) ((__VA_ARGS__) ? void() : __builtin_trap())
#endif

namespace tunebook_global {
// The call is resolved where it is used, so a function that a compiler lacks is an error only then.
#define TUNEBOOK_MATH(f) template <class... T> __device__ auto call_##f(T... x) -> decltype(f(x...)) { return f(x...); }
#define TUNEBOOK_MATH_FUNCTIONS \
  TUNEBOOK_MATH(abs) TUNEBOOK_MATH(fabs) TUNEBOOK_MATH(sqrt) TUNEBOOK_MATH(cbrt) TUNEBOOK_MATH(hypot) \
  TUNEBOOK_MATH(exp) TUNEBOOK_MATH(exp2) TUNEBOOK_MATH(expm1) TUNEBOOK_MATH(pow) TUNEBOOK_MATH(log) \
  TUNEBOOK_MATH(log2) TUNEBOOK_MATH(log10) TUNEBOOK_MATH(log1p) TUNEBOOK_MATH(sin) TUNEBOOK_MATH(cos) \
  TUNEBOOK_MATH(tan) TUNEBOOK_MATH(asin) TUNEBOOK_MATH(acos) TUNEBOOK_MATH(atan) TUNEBOOK_MATH(atan2) \
  TUNEBOOK_MATH(sinh) TUNEBOOK_MATH(cosh) TUNEBOOK_MATH(tanh) TUNEBOOK_MATH(erf) TUNEBOOK_MATH(erfc) \
  TUNEBOOK_MATH(floor) TUNEBOOK_MATH(ceil) TUNEBOOK_MATH(trunc) TUNEBOOK_MATH(round) TUNEBOOK_MATH(rint) \
  TUNEBOOK_MATH(nearbyint) TUNEBOOK_MATH(fma) TUNEBOOK_MATH(fmin) TUNEBOOK_MATH(fmax) TUNEBOOK_MATH(fmod) \
  TUNEBOOK_MATH(copysign) TUNEBOOK_MATH(ldexp) TUNEBOOK_MATH(frexp) TUNEBOOK_MATH(isnan) TUNEBOOK_MATH(isinf) \
  TUNEBOOK_MATH(isfinite) TUNEBOOK_MATH(signbit) TUNEBOOK_MATH(memcpy) TUNEBOOK_MATH(memset)
TUNEBOOK_MATH_FUNCTIONS
#undef TUNEBOOK_MATH
}  // namespace tunebook_global

namespace tunebook_std {
#define TUNEBOOK_MATH(f) template <class... T> __device__ auto f(T... x) { return tunebook_global::call_##f(x...); }
TUNEBOOK_MATH_FUNCTIONS
#undef TUNEBOOK_MATH

using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::intptr_t, ::uintptr_t, ::size_t;
using ptrdiff_t = long;
using nullptr_t = decltype(nullptr);

template <class T, T V> struct integral_constant {
  static constexpr T value = V;
  using value_type = T;
  using type = integral_constant;
  constexpr operator T() const { return V; }
  constexpr T operator()() const { return V; }
};
template <bool B> using bool_constant = integral_constant<bool, B>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <class T> struct type_identity { using type = T; };
template <class...> using void_t = void;
template <bool B, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> : type_identity<T> {};
template <bool B, class T = void> using enable_if_t = typename enable_if<B, T>::type;
template <bool B, class T, class F> struct conditional : type_identity<T> {};
template <class T, class F> struct conditional<false, T, F> : type_identity<F> {};
template <bool B, class T, class F> using conditional_t = typename conditional<B, T, F>::type;

#define TUNEBOOK_REMOVE(name) \
  template <class T> struct name : type_identity<T> {}; \
  template <class T> using name##_t = typename name<T>::type;
TUNEBOOK_REMOVE(remove_const) TUNEBOOK_REMOVE(remove_volatile) TUNEBOOK_REMOVE(remove_reference) TUNEBOOK_REMOVE(remove_pointer)
template <class T> struct remove_const<const T> : type_identity<T> {};
template <class T> struct remove_volatile<volatile T> : type_identity<T> {};
template <class T> struct remove_reference<T&> : type_identity<T> {};
template <class T> struct remove_reference<T&&> : type_identity<T> {};
template <class T> struct remove_pointer<T*> : type_identity<T> {};
template <class T> struct remove_pointer<T* const> : type_identity<T> {};
template <class T> struct remove_pointer<T* __restrict__> : type_identity<T> {};

template <class T> T&& declval();
template <class T> T decayed(T);
template <class T, class U> inline constexpr bool is_same_v = false;
template <class T> inline constexpr bool is_same_v<T, T> = true;
template <class T, class... Among> inline constexpr bool is_among = (is_same_v<remove_const_t<remove_volatile_t<T>>, Among> || ...);
template <int Bytes, class T1, class T2, class T4, class T8>
using of_size = conditional_t<Bytes == 1, T1, conditional_t<Bytes == 2, T2, conditional_t<Bytes == 4, T4, T8>>>;

#define TUNEBOOK_CHANGE(name, ...) \
  template <class T> using name##_t = __VA_ARGS__; \
  template <class T> struct name : type_identity<name##_t<T>> {};
TUNEBOOK_CHANGE(remove_cv, remove_const_t<remove_volatile_t<T>>)
TUNEBOOK_CHANGE(remove_cvref, remove_cv_t<remove_reference_t<T>>)
TUNEBOOK_CHANGE(decay, decltype(decayed(declval<T>())))
TUNEBOOK_CHANGE(make_signed, of_size<sizeof(T), int8_t, int16_t, int32_t, int64_t>)
TUNEBOOK_CHANGE(make_unsigned, of_size<sizeof(T), uint8_t, uint16_t, uint32_t, uint64_t>)
TUNEBOOK_CHANGE(underlying_type, __underlying_type(T))
template <class T, class U> using common_type_t = decay_t<decltype(true ? declval<T>() : declval<U>())>;
template <class T, class U> struct common_type : type_identity<common_type_t<T, U>> {};

#define TUNEBOOK_TRAIT(name, ...) \
  template <class T> inline constexpr bool name##_v = __VA_ARGS__; \
  template <class T> struct name : bool_constant<name##_v<T>> {};
TUNEBOOK_TRAIT(is_void, is_among<T, void>)
TUNEBOOK_TRAIT(is_unsigned, is_among<T, bool, uint8_t, uint16_t, uint32_t, unsigned long, uint64_t>)
TUNEBOOK_TRAIT(is_floating_point, is_among<T, float, double>)
TUNEBOOK_TRAIT(is_signed, is_among<T, char, int8_t, int16_t, int32_t, long, int64_t> || is_floating_point_v<T>)
TUNEBOOK_TRAIT(is_arithmetic, is_signed_v<T> || is_unsigned_v<T>)
TUNEBOOK_TRAIT(is_integral, is_arithmetic_v<T> && !is_floating_point_v<T>)
TUNEBOOK_TRAIT(is_const, !is_same_v<T, remove_const_t<T>>)
TUNEBOOK_TRAIT(is_pointer, !is_same_v<T, remove_pointer_t<T>>)
TUNEBOOK_TRAIT(is_reference, !is_same_v<T, remove_reference_t<T>>)
TUNEBOOK_TRAIT(is_enum, __is_enum(T))
TUNEBOOK_TRAIT(is_class, __is_class(T))
TUNEBOOK_TRAIT(is_standard_layout, __is_standard_layout(T))
TUNEBOOK_TRAIT(is_trivially_copyable, __is_trivially_copyable(T))
template <class T, class U> inline constexpr bool is_base_of_v = __is_base_of(T, U);
template <class T, class U> inline constexpr bool is_convertible_v = requires { decayed<U>(declval<T>()); };
template <class T, class U> struct is_same : bool_constant<is_same_v<T, U>> {};
template <class T, class U> struct is_base_of : bool_constant<is_base_of_v<T, U>> {};
template <class T, class U> struct is_convertible : bool_constant<is_convertible_v<T, U>> {};

template <class T> constexpr remove_reference_t<T>&& move(T&& x) { return static_cast<remove_reference_t<T>&&>(x); }
template <class T> constexpr T&& forward(remove_reference_t<T>& x) { return static_cast<T&&>(x); }
template <class T> constexpr void swap(T& a, T& b) { T old = a; a = b; b = old; }
template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr const T& clamp(const T& x, const T& low, const T& high) { return x < low ? low : high < x ? high : x; }

template <class T> struct numeric_limits {
  static_assert(is_arithmetic_v<T>, "numeric_limits knows only the built-in numbers here");
  static constexpr bool is_integer = is_integral_v<T>, is_signed = is_signed_v<T>, has_infinity = !is_integer;
  static constexpr int digits = is_among<T, bool> ? 1 : is_integer ? 8 * sizeof(T) - is_signed : sizeof(T) == 4 ? 24 : 53;
  static constexpr T max() { if constexpr (is_integer) return T(UINT64_MAX >> (64 - digits)); else return real(FLT_MAX, DBL_MAX); }
  static constexpr T lowest() { return !is_signed ? T(0) : is_integer ? T(-max() - 1) : T(-max()); }
  static constexpr T min() { return is_integer ? lowest() : real(FLT_MIN, DBL_MIN); }
  static constexpr T epsilon() { return real(FLT_EPSILON, DBL_EPSILON); }
  static constexpr T infinity() { return real(INFINITY, __builtin_bit_cast(double, 0x7ffULL << 52)); }
  static constexpr T quiet_NaN() { return real(NAN, __builtin_bit_cast(double, 0xfffULL << 51)); }

 private:
  static constexpr T real(float narrow, double wide) { return is_integer ? T(0) : sizeof(T) == 4 ? T(narrow) : T(wide); }
};
}  // namespace tunebook_std
// clang-format on

namespace std {
using namespace tunebook_std;
}
