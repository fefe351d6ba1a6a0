// From pairs of 8-bit and 4-bit floats to pairs of 16-bit ones, which matrix instructions take.
#pragma once

#include "primitives/numbers.h"

namespace tb {

// Exact, since both 16-bit types hold every 8-bit float.
template <class T, class Stored>
TB_DEVICE u32 widened_pair(u16 pair) {
#if TUNEBOOK_CUDA && __CUDA_ARCH__ >= 890
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  if constexpr (is_same<T, f16>) return halves;
  return pack_pair<T>(to_float(f16{static_cast<u16>(halves)}), to_float(f16{static_cast<u16>(halves >> 16)}));
#else
  const float low = to_float(Stored{static_cast<u8>(pair)}),
              high = to_float(Stored{static_cast<u8>(pair >> 8)});
  if constexpr (is_same<T, bf16>) return bit_cast<u32>(low) >> 16 | (bit_cast<u32>(high) & 0xffff0000);
  return pack_pair<T>(low, high);
#endif
}

// The two halves of a word of f16, times a factor, rounded once.
template <class T>
TB_DEVICE u32 scaled_halves(u32 halves, float factor) {
  return pack_pair<T>(to_float(f16{static_cast<u16>(halves)}) * factor,
                      to_float(f16{static_cast<u16>(halves >> 16)}) * factor);
}

// Two 8-bit floats times a factor, rounded once.
template <class T, class Stored>
TB_DEVICE u32 scaled_pair(u16 pair, float factor) {
#if TUNEBOOK_CUDA && __CUDA_ARCH__ >= 890
  return scaled_halves<T>(widened_pair<f16, Stored>(pair), factor);
#else
  return pack_pair<T>(to_float(Stored{static_cast<u8>(pair)}) * factor,
                      to_float(Stored{static_cast<u8>(pair >> 8)}) * factor);
#endif
}

// mxfp4's element, an e2m1 float, from the lowest four bits.
TB_DEVICE float e2m1_value(u32 bits) {
  return detail::with_sign(detail::decode_magnitude<1, 1>(bits & 7), bits >> 3 & 1);
}

// Beside 8-bit activations, only the exponent of an mxfp4 scale counts, which is all that the format itself
// keeps. This is that exponent, with a bias of 127.
template <class T>
TB_DEVICE u32 e8m0_of(T scale) {
  return bit_cast<u32>(to_float(scale)) >> 23 & 255;
}

template <class T>
TB_DEVICE float power_of_two(T scale) {
  return bit_cast<float>(e8m0_of(scale) << 23);
}

// The e2m1 floats in nibbles 0 and 4 of a word, or with a `shift` of 4 in nibbles 1 and 5, with their
// exponents at the foot of T's. That makes them 2^-126 (bf16) or 2^-14 (f16) times their values, subnormals
// too.
template <class T>
TB_DEVICE u32 tiny_e2m1_pair(u32 word, int shift = 0) {
  if constexpr (is_same<T, bf16>)
    return (word & 0x000f000f << shift) * ((1 << 6 | 1 << 12) >> shift) & 0x81c081c0;
  return (word << (9 - shift) & 0x0e000e00) | (word << (12 - shift) & 0x80008000);
}

}  // namespace tb
