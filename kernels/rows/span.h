// The tiling of the operators that work row by row. A team of LANES lanes takes one span: a whole row where
// the operator sums over it, a group where that shares a scale, and otherwise TILE columns.
//
//   span:  | lane 0 | lane 1 | ... | lane 0 | lane 1 | ...      a piece each
//          \------- slot 0 ------/ \------- slot 1 ------/
//
// Each lane keeps HELD slots in registers, so a span is read once however many passes it takes. With HELD = 0
// a span has any length, and every pass reads it again. `plain` is a team of one lane, which needs no
// barrier.
#pragma once

#include "pieces.h"
#include "primitives/overlap.h"
#include "tunebook/arguments.h"
#if LANES > 1
#include "primitives/block.h"
#endif

namespace tb::rows {

using Index = Select<LANES == 1, i64, u32>;
using Sum = Select<LANES == 1, double, float>;  // one lane adds up far more terms in a row
inline constexpr int slots = HELD > 0 ? HELD : 1;

TB_DEVICE Index team_index() {
  return static_cast<Index>(blockIdx.x) * (THREADS / LANES) + threadIdx.x / LANES;
}

struct Span {
  i64 row;
  Index part;    // which of the row's spans it is
  Index first;   // column
  Index length;  // 0 past the last row: such a team still takes part in its wave's exchanges

  // `each` is the length of all but a row's last.
  static TB_DEVICE Span of_team(i64 rows, i64 width, i64 each) {
    const Index parts = ceil_div(static_cast<Index>(width), static_cast<Index>(each));
    const Index row = team_index() / parts;
    const Index part = team_index() - row * parts;
    const Index first = part * static_cast<Index>(each);
    return {row, part, first, row < rows ? smaller<Index>(each, width - first) : 0};
  }

  static TB_DEVICE Span whole_row(i64 row, i64 rows, i64 width) {
    return {row, 0, 0, row < rows ? static_cast<Index>(width) : 0};
  }

  [[nodiscard]] TB_DEVICE bool leads() const { return threadIdx.x % LANES == 0 && length > 0; }

  template <class T>
  TB_DEVICE T* in(T* tensor, i64 stride) const {
    return tensor + row * stride + first;
  }

  // Calls body(slot, offset) for each of this lane's pieces.
  template <class Body>
  TB_DEVICE void for_each(const Body& body) const {
    const Index own = threadIdx.x % LANES * PIECE;
    if constexpr (HELD > 0) {
      TB_UNROLL for (int slot = 0; slot < HELD; ++slot) {
        if (const Index offset = own + slot * LANES * PIECE; offset < length) body(slot, offset);
      }
    } else {
      for (Index offset = own; offset < length; offset += LANES * PIECE) body(0, offset);
    }
  }
};

enum class Read { never, early, when_used };

// A span of an input. All of a lane's loads are in flight before the first is needed. `Shared` is for what
// every row reads, which should stay in the caches.
template <class T, Read When = Read::early, bool Shared = false>
class Input {
 public:
  TB_DEVICE Input(const T* start, const Span& span) : start_(start), length_(span.length) {
    if constexpr (is_held) span.for_each([&](int slot, Index offset) { pieces_[slot] = read(offset); });
  }

  TB_DEVICE Piece<T> operator()(int slot, Index offset) const {
    if constexpr (When == Read::never) return {};
    return is_held ? pieces_[slot] : read(offset);
  }

 private:
  static constexpr bool is_held = When == Read::early && HELD > 0;

  TB_DEVICE Piece<T> read(Index offset) const {
    return Piece<T>::template read < STREAM && !Shared > (start_ + offset, length_ - offset);
  }

  const T* start_;
  Index length_;
  Piece<T> pieces_[slots];
};

TB_CONSTEXPR Read read_if(bool present, bool early = true) {
  return !present ? Read::never : early ? Read::early : Read::when_used;
}

// Joins each of the values over the team, in a fixed order, and gives every lane the same bits. The whole
// block calls it.
template <class T, int Count, class Join>
TB_DEVICE void join_over_team([[maybe_unused]] T (&values)[Count], [[maybe_unused]] const Join& join) {
#if LANES > 1
  const auto over_lanes = [&](int lanes) {
    TB_UNROLL for (int mask = lanes / 2; mask > 0; mask /= 2) {
      TB_UNROLL for (T& value : values)
        value = join(value, shuffle_xor(value, mask));
    }
  };
  over_lanes(smaller(LANES, wave_size));
  constexpr int waves = ceil_div(LANES, wave_size);
  if constexpr (waves > 1) {
    __shared__ T of_wave[Count][waves];
    if (lane_index() == 0) {
      TB_UNROLL for (int i = 0; i < Count; ++i)
        of_wave[i][threadIdx.x / wave_size] = values[i];
    }
    shared_barrier();
    TB_UNROLL for (int i = 0; i < Count; ++i)
      values[i] = of_wave[i][lane_index() % waves];
    shared_barrier();
    over_lanes(waves);
  }
#endif
}

template <int Count>
TB_DEVICE void sum_over_team(Sum (&sums)[Count]) {
  join_over_team(sums, [](Sum a, Sum b) { return a + b; });
}

}  // namespace tb::rows
