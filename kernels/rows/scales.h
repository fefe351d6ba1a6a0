// Where a quantized tensor's scales lie, as gemm reads them. A value stands for `stored * scale`.
#pragma once

#include "primitives/int4_layout.h"
#include "span.h"

namespace tb::rows {

enum class Scale { none, tensor, token, group };
inline constexpr Scale scale_kind = Scale::SCALE;

// 4-bit weights have group scales of the activations' type, with the groups outermost.
template <class Stored>
inline constexpr bool has_weight_scales = is_same<Stored, i4> && scale_kind == Scale::group;
template <class Stored>
using ScaleOf = Select<has_weight_scales<Stored>, DTYPE, f32>;

template <class Stored>
TB_DEVICE i64 scale_index(const Span& span, i64 rows, i64 width) {
  if constexpr (scale_kind == Scale::group) {
    const i64 group = span.first / GROUP_SIZE;
    return has_weight_scales<Stored> ? group * rows + span.row
                                     : span.row * ceil_div(width, GROUP_SIZE) + group;
  }
  return scale_kind == Scale::token ? span.row : 0;
}

}  // namespace tb::rows
