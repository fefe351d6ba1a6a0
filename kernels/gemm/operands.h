// From A and B as they are stored to what the matrix instruction takes.
//
// Memory is read in pieces: 16 stored bytes of one row. A piece expands to one chunk of the instruction's
// type; or to two for 8-bit floats beside another type, or where the chip has no instruction for them and f16
// stands in; or to four for 4-bit weights.
//
// Needs VECTOR_LOADS. Without it a piece is gathered element by element, which
// works for any k, stride and alignment.
#pragma once

#include "primitives/matrix.h"
#include "primitives/widen.h"
#include "primitives/window.h"
#include "problem.h"

namespace tb::gemm {

using Operand = Select<fp8_by_mxfp4, bf16, Select<is_fp8<A> && !has_mma<A>, f16, A>>;
inline constexpr int chunk_k = chunk_bytes / sizeof(Operand);

struct Piece {
  Chunk stored;
  u16 scale;  // for 4-bit weights
  i8 zero;
  float factor;  // under Scale::weight_block
};

// Weights 8 * part to 8 * part + 7 of a run of 32, in the layout of int4_layout.h.
template <class T>
TB_DEVICE Chunk dequantize(const Piece& piece, int part) {
  Chunk chunk;
  TB_UNROLL for (int word = 0; word < 4; ++word) {
    if constexpr (MXFP4) {
      const u32 tiny = tiny_e2m1_pair<f16>(piece.stored[word] >> 4 * part);
      chunk[word] = scaled_halves<T>(
          tiny, 0x1p14F * (fp8_by_mxfp4 ? power_of_two(T{piece.scale}) : to_float(T{piece.scale})));
      continue;
    }
    const u32 biased = piece.stored[word] ^ 0x88888888;  // each nibble is its value plus 8
#if TUNEBOOK_HIP
    if constexpr (is_same<T, f16>) {
      // Under the exponent of 1024 a nibble's unit is 1, so two weights convert with no instruction.
      const auto pair = bit_cast<Vector<_Float16, 2>>((biased >> 4 * part & 0x000f000f) | 0x64006400);
      const auto zero = static_cast<_Float16>(1024 + 8 + piece.zero);
      chunk[word] = bit_cast<u32>((pair - zero) * bit_cast<_Float16>(piece.scale));
      continue;
    }
#endif
    const u32 bytes = biased >> part % 2 * 4 & 0x0f0f0f0f;
    const float factor = to_float(T{piece.scale});
    const float offset = static_cast<float>(-8 - piece.zero) * factor;  // exact, as are the sums below
    chunk[word] = pack_pair<T>(static_cast<float>(bytes >> part / 2 * 8 & 0xff) * factor + offset,
                               static_cast<float>(bytes >> (part / 2 * 8 + 16) & 0xff) * factor + offset);
  }
  return chunk;
}

// Elements 8 * part to 8 * part + 7 of sixteen e4m3fn, as f16.
TB_DEVICE Chunk widen(const Piece& piece, int part) {
  Chunk chunk;
  TB_UNROLL for (int word = 0; word < 4; ++word) {
    const u32 pair = u32{packed_element<1>(piece.stored, 8 * part + 2 * word)} << 8 |
                     u32{packed_element<1>(piece.stored, 8 * part + 2 * word + 1)} << 24;
    // The fields move under an f16's, whose exponent has a bias 8 higher. Only NaN's carry reaches bit 14.
    const u32 fields = (pair & 0x7f007f00) >> 1;
    const u32 halves = (pair & 0x80008000) | fields | ((fields + 0x00800080) & 0x40004000);
#if TUNEBOOK_HIP
    chunk[word] = bit_cast<u32>(bit_cast<Vector<_Float16, 2>>(halves) * static_cast<_Float16>(256));
#else
    asm("mul.f16x2 %0, %1, %2;" : "=r"(chunk[word]) : "r"(halves), "r"(0x5c005c00));  // by 256
#endif
  }
  return chunk;
}

// The same for 8-bit floats of the device's own kind that meet another type, as Operand.
template <class Stored>
TB_DEVICE Chunk widen_weights(const Piece& piece, int part) {
  Chunk chunk;
  TB_UNROLL for (int word = 0; word < 4; ++word) {
    const u16 pair = packed_element<2>(piece.stored, 4 * part + word);
    chunk[word] = scale == Scale::weight_block ? scaled_pair<Operand, Stored>(pair, piece.factor)
                                               : widened_pair<Operand, Stored>(pair);
  }
  return chunk;
}

// The rows of A, or of B (`Weights`), that one block multiplies, numbered from 0. Gated, B's alternate
// between `Run` gate rows and their up rows, so that a lane ends up with both sums of an output.
//
// `k0` is the same in every lane, and `k` is relative to it. Elements from `k_left` on read as zero, and so
// do rows past the edge.
template <bool Weights, int Run>
class OperandRows {
 public:
  using Stored = Select<Weights, B, A>;
  static constexpr bool transposed = Weights ? trans_b : trans_a;
  static constexpr int piece_k = 8 * chunk_bytes / bits_of<Stored>;
  static constexpr int expansion = piece_k / chunk_k;
  using Quad = Vector<u32, sizeof(Stored)>;  // four elements

  TB_DEVICE OperandRows(const Problem& p, i64 first)
      : p_(p),
        first_(first),
        count_(static_cast<int>(smaller<i64>((Weights ? p.out_n() : p.m) - first, 1 << 16))),
        stride_(static_cast<u32>(bytes(Weights ? p.ldb : p.lda))) {}

  template <bool Streaming = false>
  TB_DEVICE Piece read_piece(int k0, int k_left, int row, int k) const {
    const int valid = inside(row) ? k_left - k : 0;
    Piece piece{read<Chunk, Streaming>(window(k0), offset(row, k), valid), 0, 0, 0};
    if constexpr (is_same<Stored, i4>) {
      const i64 origin = k0 / group_size * p_.n + first_;
      const u32 index = k / group_size * static_cast<u32>(p_.n) + stored_row(row);
      piece.scale = Window(p_.b_scale + origin).load<u16>(2 * index, valid > 0);
      if constexpr (has_zero_points) piece.zero = Window(p_.b_zero + origin).load<i8>(index, valid > 0);
    } else if constexpr (Weights && scale == Scale::weight_block) {
      const u32 index = (static_cast<u32>(first_) + stored_row(row)) / scale_block *
                            static_cast<u32>(ceil_div(p_.k, scale_block)) +
                        (k0 + k) / scale_block;
      piece.factor = Window(p_.b_scale).load<f32>(4 * index, valid > 0);
    }
    return piece;
  }

  // Where rows lie side by side in memory: element k of four of them.
  TB_DEVICE Quad read_quad(int k0, int k_left, int row, int k) const {
    return read<Quad, false>(window(k0), offset(row, k), k < k_left ? count_ - position(row) : 0);
  }

  TB_DEVICE void copy_to_shared(void* wave_target, int k0, int k_left, int row, int k) const {
    window(k0).copy_to_shared(wave_target, offset(row, k), inside(row) && k < k_left);
  }

  static TB_DEVICE Chunk expand(const Piece& piece, int part) {
    if constexpr (expansion == 1) {
      return piece.stored;
    } else if constexpr (is_same<Stored, i4>) {
      return dequantize<Operand>(piece, part);
    } else if constexpr (widens_weights) {
      return widen_weights<Stored>(piece, part);
    } else {
      return widen(piece, part);
    }
  }

 private:
  static constexpr bool paired = Weights && gated;

  template <class Count>
  static TB_DEVICE Count bytes(Count elements) {
    return is_same<Stored, i4> ? elements >> 1 : elements * static_cast<Count>(sizeof(Stored));
  }

  static TB_DEVICE int position(int row) { return paired ? row / (2 * Run) * Run + row % Run : row; }
  TB_DEVICE bool inside(int row) const { return position(row) < count_; }
  TB_DEVICE u32 stored_row(int row) const {
    return position(row) + (paired && row / Run % 2 == 1 ? static_cast<u32>(p_.out_n()) : 0);
  }

  TB_DEVICE Window window(int k0) const {
    const void* data = Weights ? static_cast<const void*>(p_.b) : p_.a;
    return Window(static_cast<const char*>(data) +
                  (transposed ? i64{k0} * stride_ + bytes(first_) : first_ * stride_ + bytes<i64>(k0)));
  }

  TB_DEVICE u32 offset(int row, int k) const {
    return transposed ? k * stride_ + bytes(stored_row(row)) : stored_row(row) * stride_ + bytes<u32>(k);
  }

  // Consecutive elements, of which the first `valid` exist. With VECTOR_LOADS that is all or none.
  template <class Words, bool Streaming>
  static TB_DEVICE Words read(const Window& window, u32 offset, int valid) {
    if constexpr (VECTOR_LOADS) return window.load<Words, Streaming>(offset, valid > 0);
    constexpr int size = sizeof(Stored);
    Words words{};
    TB_UNROLL for (int i = 0; i < int{sizeof(Words)} / size; ++i) {
      pack_element<size>(words, i, window.load<Unsigned<size>>(offset + i * size, i < valid));
    }
    return words;
  }

  const Problem& p_;
  i64 first_;
  int count_;
  u32 stride_;
};

}  // namespace tb::gemm
