// What stands in for flash.h's Rows in a paged call.
#pragma once

#include "flash.h"
#include "primitives/widen.h"

namespace tb::attention {

// A wave's queries, from a tile that stacks heads.
struct StackedRows {
  Window window;
  u32 token_pitch, head_pitch;
  const Span& span;
  int first;

  TB_DEVICE StackedRows(const Heads& tensor, const Span& tile, int wave_row, int head)
      : window(tile.own_row(tensor, tile.first, head)),
        token_pitch(static_cast<u32>(tensor.token_stride * sizeof(Element))),
        head_pitch(static_cast<u32>(tensor.head_stride * sizeof(Element))),
        span(tile),
        first(wave_row) {}

  template <class V, int Width>
  TB_DEVICE V load(int row, int byte) const {
    row += first;
    return window.load<V>((span.token(row) - span.first) * token_pitch + span.head(row) * head_pitch + byte,
                          row < span.own.count && byte < 2 * Width);
  }
};

// Keys or values from `first` on. Past the last one, and past the head, it gives those at the edge again.
// They meet only zeros, and so a load needs no branch.
struct PagedRows {
  Pages pages;
  int last, first, head;

  TB_DEVICE PagedRows(const Pages& from, const Run& keys, int first_key, int kv_head)
      : pages(from), last(keys.count - 1), first(first_key), head(kv_head) {}

  template <class V, int Width>
  TB_DEVICE V load(int row, int byte) const {
    const Stored* from = pages.row(smaller(first + row, last), head) + smaller(byte / 2, Width - 8);
    if constexpr (!is_fp8<Stored>) return *reinterpret_cast<const V*>(from);
    const auto words = *reinterpret_cast<const Vector<u32, 2>*>(from);
    return {words[0], words[1]};
  }

  template <class T = Stored>
  static TB_DEVICE Chunk elements(const Chunk& loaded) {
    Chunk chunk = loaded;
    if constexpr (is_fp8<T>) {
      TB_UNROLL for (int word = 0; word < 4; ++word)
        chunk[word] = widened_pair<Element, T>(packed_element<2>(loaded, word));
    }
    return chunk;
  }
};

}  // namespace tb::attention
