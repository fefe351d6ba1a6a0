// y = x * scale. See rows/span.h.
#include "../rows/scales.h"

using namespace tb;
using namespace tb::rows;
using T = DTYPE;
using In = IN_DTYPE;

// One run of the packed layout.
struct Nibbles {
  Chunk words;

  static TB_DEVICE Nibbles read(const i4* from) {
    if constexpr (VECTOR > 1) return {read_bits<STREAM>(reinterpret_cast<const Chunk*>(from))};
    Chunk words{};
    TB_UNROLL for (int i = 0; i < chunk_bytes; ++i)
      pack_element<1>(words, i, from[i].bits);
    return {words};
  }

  TB_DEVICE float operator[](int i) const {
    const u32 nibble = words[int4_position(i) / 8] >> int4_position(i) % 8 * 4 & 15;
    return bit_cast<float>(0x4b000008U ^ nibble) - 8388616.0F;  // (2^23 + 8 + value) - (2^23 + 8)
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) dequantize(TB_PARAMETERS(dequantize)) {
  await_predecessor();
  using Stored = Select<is_same<In, i4>, Nibbles, Piece<Select<is_same<In, i4>, i8, In>>>;
  const Span span = Span::of_team(tokens, width, TILE);
  Stored pieces[slots];
  float factors[slots];
  const auto fetch = [&](int slot, Index offset) {
    const Span piece{span.row, 0, span.first + offset, 0};
    pieces[slot] = Stored::read(x + (span.row * ldx + piece.first) / (is_same<In, i4> ? 2 : 1));
    factors[slot] = to_float(scale[scale_index<In>(piece, tokens, width)]);
  };
  if constexpr (HELD > 0) span.for_each(fetch);
  span.for_each([&](int slot, Index offset) {
    if constexpr (HELD == 0) fetch(slot, offset);
    Piece<T>::of(make_floats([&](int i) {
      return pieces[slot][i] * factors[slot];
    })).write(span.in(y, ldy) + offset, span.length - offset);
  });
}
