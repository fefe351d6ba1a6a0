// A piece is the PIECE neighbouring elements that a lane works on at once. It moves through memory in
// accesses of VECTOR elements, which with STREAM ask not to be cached.
#pragma once

#include "primitives/vectors.h"

namespace tb::rows {

struct Floats {
  float at[PIECE];
};

template <class Element>
TB_DEVICE Floats make_floats(const Element& element) {
  Floats floats;
  TB_UNROLL for (int i = 0; i < PIECE; ++i)
    floats.at[i] = element(i);
  return floats;
}

// The type in which `Bytes` aligned bytes are accessed.
template <int Bytes>
using Access = Select<(Bytes > 4), Vector<u32, (Bytes > 4 ? Bytes / 4 : 2)>, Unsigned<Bytes>>;

template <bool Stream, class Bits>
TB_DEVICE Bits read_bits(const Bits* from) {
#if TUNEBOOK_CUDA
  if constexpr (Stream && sizeof(Bits) == 16)
    return bit_cast<Bits>(__ldcs(reinterpret_cast<const uint4*>(from)));
#elif TUNEBOOK_HIP
  if constexpr (Stream) return __builtin_nontemporal_load(from);
#endif
  return *from;
}

// NVRTC sometimes splits the store of a struct into words, but never one of its intrinsics.
template <class Bits>
TB_DEVICE void write_bits(Bits* to, const Bits& bits) {
#if TUNEBOOK_CUDA
  if constexpr (sizeof(Bits) == 16) {
    uint4* words = reinterpret_cast<uint4*>(to);
    return STREAM ? __stcs(words, bit_cast<uint4>(bits)) : __stwb(words, bit_cast<uint4>(bits));
  }
#elif TUNEBOOK_HIP
  if constexpr (STREAM) return __builtin_nontemporal_store(bits, to);
#endif
  *to = bits;
}

// Integers saturate, symmetrically. Adding 1.5 * 2^23 leaves the rounded value in the low bits.
template <class T>
inline constexpr float largest_of = is_same<T, e4m3fn>     ? 448
                                    : is_same<T, e4m3fnuz> ? 240
                                    : is_same<T, i8>       ? 127
                                                           : 7;

template <class T>
TB_DEVICE u32 integer_bits(float x) {
  constexpr float limit = largest_of<T>;
  return bit_cast<u32>((x > limit ? limit : x > -limit ? x : -limit) + 12582912.0F) & ((1U << bits_of<T>)-1);
}

// As it lies in memory, which takes the fewest registers.
template <class T>
struct Piece {
  static constexpr int run = smaller<int>(VECTOR, chunk_bytes / sizeof(T));
  using Bits = Access<run * sizeof(T)>;
  struct Run {
    T at[run];
  };
  Bits runs[PIECE / run];

  // Elements from `count` on are zeros. That matters only where a piece is more than one vector.
  template <bool Stream = STREAM>
  static TB_DEVICE Piece read(const T* from, i64 count = PIECE) {
    Piece piece{};
    TB_UNROLL for (int j = 0; j < PIECE / run; ++j) {
      if (PIECE == VECTOR || j * run < count)
        piece.runs[j] = read_bits<Stream>(reinterpret_cast<const Bits*>(from) + j);
    }
    return piece;
  }

  static TB_DEVICE Piece of(const Floats& floats) {
    Piece piece{};
    TB_UNROLL for (int j = 0; j < PIECE / run; ++j) {
      const float* values = floats.at + j * run;
      if constexpr (sizeof(T) == 2 && run == 8) {
        TB_UNROLL for (int i = 0; i < 4; ++i)
          piece.runs[j][i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
      } else {
        Run elements;
        TB_UNROLL for (int i = 0; i < run; ++i) {
          if constexpr (is_same<T, i8>) {
            elements.at[i] = static_cast<i8>(integer_bits<i8>(values[i]));
          } else {
            elements.at[i] = from_float<T>(values[i]);
          }
        }
        piece.runs[j] = bit_cast<Bits>(elements);
      }
    }
    return piece;
  }

  TB_DEVICE void write(T* to, i64 count = PIECE) const {
    TB_UNROLL for (int j = 0; j < PIECE / run; ++j) {
      if (PIECE == VECTOR || j * run < count) write_bits(reinterpret_cast<Bits*>(to) + j, runs[j]);
    }
  }

  TB_DEVICE float operator[](int i) const {
    if constexpr (is_same<T, bf16> && run == 8) {
      const u32 pair = runs[i / 8][i % 8 / 2];
      return bit_cast<float>(i % 2 == 0 ? pair << 16 : pair & 0xffff0000);
    } else {
      return to_float(bit_cast<Run>(runs[i / run]).at[i % run]);
    }
  }
};

template <class T>
TB_DEVICE float rounded_to(float x) {
  return to_float(from_float<T>(x));
}

}  // namespace tb::rows
