// Writes a span as OUT_DTYPE, quantizing it if there is a SCALE.
#pragma once

#include "scales.h"

namespace tb::rows {

using Out = OUT_DTYPE;
using OutScale = ScaleOf<Out>;

// The least scale, which a span of zeros gets.
inline constexpr float least_scale = is_same<OutScale, f16> ? 0x1p-24F : 0x1p-80F;
inline constexpr bool scales_own_span = DYNAMIC && (scale_kind == Scale::token || scale_kind == Scale::group);

TB_DEVICE Span output_span(i64 rows, i64 width) {
  if constexpr (scale_kind == Scale::group) return Span::of_team(rows, width, GROUP_SIZE);
  return scales_own_span ? Span::whole_row(team_index(), rows, width) : Span::of_team(rows, width, TILE);
}

// NaN is the largest of all, so that it shows in the scale: an integer cannot hold it.
TB_DEVICE float larger_magnitude(float largest, float x) {
#if TUNEBOOK_CUDA && __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(largest) : "f"(fabsf(x)));
  return largest;
#else
  const int bits = bit_cast<int>(x) & 0x7fffffff;
  return bits > bit_cast<int>(largest) ? bit_cast<float>(bits) : largest;
#endif
}

// The scale that takes the span's largest value to the type's largest. values(slot, offset) gives Floats.
template <class Values>
TB_DEVICE float fitting_scale(const Span& span, const Values& values) {
  float largest[1] = {0};
  span.for_each([&](int slot, Index offset) {
    const Floats floats = values(slot, offset);
    TB_UNROLL for (const float x : floats.at)
      largest[0] = larger_magnitude(largest[0], x);
  });
  join_over_team(largest, [](float a, float b) { return larger_magnitude(a, b); });
  return rounded_to<OutScale>(larger_magnitude(least_scale, largest[0] / largest_of<Out>));
}

template <class T>
TB_DEVICE void write_piece(T* row, i64 column, const Floats& floats) {
  if constexpr (is_same<T, i4>) {
    Chunk words{};
    TB_UNROLL for (int i = 0; i < PIECE; ++i) {
      words[int4_position(i) / 8] |= integer_bits<i4>(floats.at[i]) << int4_position(i) % 8 * 4;
    }
    if constexpr (VECTOR > 1) return write_bits(reinterpret_cast<Chunk*>(row + column / 2), words);
    TB_UNROLL for (int i = 0; i < chunk_bytes; ++i)
      row[column / 2 + i] = {packed_element<1>(words, i)};
  } else {
    Piece<T>::of(floats).write(row + column);
  }
}

struct Output {
  Out* y;
  const OutScale* given_scale;
  OutScale* scale;
  i64 rows, width, stride;

  template <class Values>
  TB_DEVICE void write(const Span& span, const Values& values) const {
    float factor = 1;
    const i64 at = scale_index<Out>(span, rows, width);
    if constexpr (scales_own_span) {
      const float fitted = fitting_scale(span, values);
      if (span.leads()) scale[at] = from_float<OutScale>(fitted);
      factor = 1 / fitted;
    } else if constexpr (scale_kind != Scale::none) {
      if (span.length > 0) factor = 1 / to_float(DYNAMIC ? scale[at] : given_scale[at]);
    }
    Out* row = y + span.row * stride / (is_same<Out, i4> ? 2 : 1);
    span.for_each([&](int slot, Index offset) {
      const Floats floats = values(slot, offset);
      write_piece(row, span.first + offset, make_floats([&](int i) { return floats.at[i] * factor; }));
    });
  }
};

}  // namespace tb::rows
