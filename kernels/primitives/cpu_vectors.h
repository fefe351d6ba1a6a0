// The CPU's widest vector of floats, and bulk conversion to floats.
#pragma once

#include "primitives/numbers.h"

namespace tb {

#if defined(__AVX512F__)
inline constexpr int float_lanes = 16;
#elif defined(__AVX__)
inline constexpr int float_lanes = 8;
#else
inline constexpr int float_lanes = 4;
#endif

using Floats = float __attribute__((vector_size(4 * float_lanes), may_alias));

TB_DEVICE Floats& floats_at(float* aligned) { return *reinterpret_cast<Floats*>(aligned); }
TB_DEVICE const Floats& floats_at(const float* aligned) { return *reinterpret_cast<const Floats*>(aligned); }

TB_DEVICE float sum_of_lanes(Floats floats) {
  float sum = 0.0F;
  for (int lane = 0; lane < float_lanes; ++lane) sum += floats[lane];
  return sum;
}

namespace detail {
constexpr int source_lane(int half, int lane) {
  return half * float_lanes / 2 + lane / 2 + lane % 2 * float_lanes;
}

// The interleaving of two vectors' low (0) or high (1) halves.
template <int Half, int... Lane>
TB_DEVICE Floats interleave(Floats x, Floats y) {
  if constexpr (sizeof...(Lane) < float_lanes) {
    return interleave<Half, Lane..., sizeof...(Lane)>(x, y);
  } else {
#ifdef __clang__
    return __builtin_shufflevector(x, y, source_lane(Half, Lane)...);
#else
    using Lanes = i32 __attribute__((vector_size(sizeof(Floats))));
    return __builtin_shuffle(x, y, Lanes{source_lane(Half, Lane)...});
#endif
  }
}
}  // namespace detail

// Each round of interleaving rotates the bits of (row, lane) by one place.
TB_DEVICE void transpose(Floats (&rows)[float_lanes]) {
  TB_UNROLL for (int round = 1; round < float_lanes; round *= 2) {
    Floats mixed[float_lanes];
    TB_UNROLL for (int i = 0; i < float_lanes / 2; ++i) {
      mixed[2 * i] = detail::interleave<0>(rows[i], rows[i + float_lanes / 2]);
      mixed[2 * i + 1] = detail::interleave<1>(rows[i], rows[i + float_lanes / 2]);
    }
    TB_UNROLL for (int i = 0; i < float_lanes; ++i)
      rows[i] = mixed[i];
  }
}

template <class T>
TB_DEVICE void to_floats(float* __restrict__ to, const T* __restrict__ from, int count) {
  int i = 0;
#ifdef __F16C__
  if constexpr (is_same<T, f16>) {  // the only type whose loop the compiler does not vectorize
    for (; i + 8 <= count; i += 8) {
      short __attribute__((vector_size(16))) halves;
      __builtin_memcpy(&halves, from + i, sizeof(halves));
      const auto floats = __builtin_ia32_vcvtph2ps256(halves);
      __builtin_memcpy(to + i, &floats, sizeof(floats));
    }
  }
#endif
  for (; i < count; ++i) to[i] = to_float(from[i]);
}

template <class T>
TB_DEVICE Floats load_floats(const T* from) {
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(__clang__)
  if constexpr (is_same<T, bf16>) {  // GCC would widen it in two halves
    short __attribute__((vector_size(16))) halves;
    __builtin_memcpy(&halves, from, sizeof(halves));
    return bit_cast<Floats>(__builtin_ia32_pmovzxwd256(halves) << 16);
  }
#endif
  Floats floats;
  to_floats(reinterpret_cast<float*>(&floats), from, float_lanes);
  return floats;
}

}  // namespace tb
