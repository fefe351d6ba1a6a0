// What attention's portable kernels share, over primitives/matrix.h. Each of WAVES waves owns STRIPS strips
// of 16 rows, which it reads straight from global memory. The rows that they meet pass through shared memory,
// STEP at a time: as they are for scores, and transposed for weighted sums, whose weights stay in registers.
#pragma once

#include "primitives/matrix.h"
#include "primitives/shared_tile.h"
#include "primitives/window.h"
#include "schedule.h"

namespace tb::attention {

using Unit = Mma<Element, 16, WIDE>;
using Operand = Fragment<Unit>;

inline constexpr int wave_rows = 16 * STRIPS, tile_rows = WAVES * wave_rows,
                     block_threads = WAVES * wave_size;
inline constexpr int depth = 8 * Operand::step_chunks;  // elements that one `multiply` sums

// A lane's sums lie in two rows on NVIDIA, which four neighbours share, and in one on AMD.
#if TUNEBOOK_CUDA
inline constexpr int lane_rows = 2, first_row_mate = 1, last_row_mate = 2;
#else
inline constexpr int lane_rows = 1, first_row_mate = 16, last_row_mate = wave_size / 2;
#endif
TB_CONSTEXPR int half_of(int e) { return e / 2 % lane_rows; }
TB_DEVICE int lane_row(int strip, int half) { return 16 * strip + Unit::row(lane_index(), 2 * half); }
TB_DEVICE int lane_column(int square, int e) { return 16 * square + Unit::column(lane_index(), e); }

// A head is filled with zeros up to whole instructions.
TB_CONSTEXPR int padded(int width) { return ceil_div(width, 32) * 32; }

// A wave's rows by Width columns, in squares of 16.
template <int Width>
struct Sums {
  Unit::Sums at[STRIPS][padded(Width) / 16] = {};

  // Calls visit(strip, square, e).
  template <class Visit>
  static TB_DEVICE void for_each(Visit visit) {
    TB_UNROLL for (int strip = 0; strip < STRIPS; ++strip) {
      TB_UNROLL for (int square = 0; square < padded(Width) / 16; ++square) {
        TB_UNROLL for (int e = 0; e < Unit::count; ++e)
          visit(strip, square, e);
      }
    }
  }
};

// Consecutive rows of one head, which are zero from row `count` and from column Width on.
struct Rows {
  Window window;
  u32 pitch;
  int count;

  TB_DEVICE Rows(const Heads& tensor, const Run& run, int first, int head)
      : window(tensor.row(run.start + first, head)),
        pitch(static_cast<u32>(tensor.token_stride * sizeof(Element))),
        count(run.count - first) {}

  template <class V, int Width>
  TB_DEVICE V load(int row, int byte) const {
    return window.load<V>(row * pitch + byte, row < count && (Width == padded(Width) || byte < 2 * Width));
  }
  // From a chunk as it was loaded to its eight Elements.
  static TB_DEVICE Chunk elements(const Chunk& loaded) { return loaded; }
};

// A wave's own rows. Without HOLD they are read again at each use, from the cache.
template <int Width, class Source = Rows>
class OwnRows {
 public:
  TB_DEVICE explicit OwnRows(const Source& rows) : rows_(rows) {
    if constexpr (HOLD) {
      TB_UNROLL for (int strip = 0; strip < STRIPS; ++strip) {
        TB_UNROLL for (int slice = 0; slice < ceil_div(Width, depth); ++slice)
          held_[strip][slice] = read(strip, slice);
      }
    }
  }

  TB_DEVICE Operand at(int strip, int slice) const { return HOLD ? held_[strip][slice] : read(strip, slice); }

 private:
  TB_DEVICE Operand read(int strip, int slice) const {
    const int lane = lane_index(), byte = slice * Operand::step_chunks * chunk_bytes;
    Operand operand;
#if TUNEBOOK_CUDA
    TB_UNROLL for (int word = 0; word < 4; ++word) {
      operand.chunks[0][word] =
          rows_.template load<u32, Width>(lane_row(strip, word % 2), byte + word / 2 * 16 + lane % 4 * 4);
    }
#else
    TB_UNROLL for (int c = 0; c < Unit::lane_chunks; ++c) {
      const int chunk = c * Unit::groups + lane / 16 % Unit::groups;
      operand.chunks[c] = rows_.template load<Chunk, Width>(lane_row(strip, 0), byte + chunk * chunk_bytes);
    }
#endif
    return operand;
  }

  Source rows_;
  Operand held_[STRIPS][ceil_div(Width, depth)];
};

// STEP rows on their way to shared memory.
template <int Width, class Source = Rows>
class Upright {
 public:
  using Layout = SharedLayout<padded(Width) / 8, 0>;
  static constexpr int chunks = STEP * Layout::pitch;

  TB_DEVICE void fetch(const Source& rows) {
    for_mine([&](int i, int row, int chunk) {
      mine_[i] = rows.template load<Chunk, Width>(row, chunk * chunk_bytes);
    });
  }
  TB_DEVICE void publish(Chunk* tile) const {
    for_mine(
        [&](int i, int row, int chunk) { tile[Layout::index(row, chunk)] = Source::elements(mine_[i]); });
  }

 private:
  static constexpr int row_chunks = padded(Width) / 8, pieces = STEP * row_chunks;
  static constexpr int each = ceil_div(pieces, block_threads);

  template <class Visit>
  static TB_DEVICE void for_mine(Visit visit) {
    TB_UNROLL for (int i = 0; i < each; ++i) {
      const u32 piece = i * block_threads + threadIdx.x;
      if (pieces % block_threads == 0 || piece < pieces) visit(i, piece / row_chunks, piece % row_chunks);
    }
  }

  Chunk mine_[each];
};

// The same, to arrive as Width rows of STEP. A thread turns four rows of eight columns.
template <int Width, class Source = Rows>
class Transposed {
 public:
  using Layout = SharedLayout<STEP / 8, 0>;
  static constexpr int chunks = padded(Width) * Layout::pitch;

  TB_DEVICE void fetch(const Source& rows) {
    for_mine([&](int i, int four, int chunk) {
      TB_UNROLL for (int r = 0; r < 4; ++r)
        mine_[i][r] = rows.template load<Chunk, Width>(4 * four + r, chunk * chunk_bytes);
    });
  }
  TB_DEVICE void publish(Chunk* tile) const {
    for_mine([&](int i, int four, int chunk) {
      // On CDNA a lane's weights are four rows from each of two squares, so those become neighbours.
      const int place = depth == 32 ? four / 8 * 8 + four % 4 * 2 + four / 4 % 2 : four;
      TB_UNROLL for (int column = 0; column < 8; ++column) {
        Vector<u32, 2> words{};
        TB_UNROLL for (int r = 0; r < 4; ++r)
          pack_element<2>(words, r, packed_element<2>(Source::elements(mine_[i][r]), column));
        reinterpret_cast<Vector<u32, 2>*>(tile + (8 * chunk + column) * Layout::pitch)[place] = words;
      }
    });
  }

 private:
  static constexpr int pieces = STEP / 4 * padded(Width) / 8, each = ceil_div(pieces, block_threads);

  template <class Visit>
  static TB_DEVICE void for_mine(Visit visit) {
    TB_UNROLL for (int i = 0; i < each; ++i) {
      const u32 piece = i * block_threads + threadIdx.x;
      if (pieces % block_threads == 0 || piece < pieces) visit(i, piece % (STEP / 4), piece / (STEP / 4));
    }
  }

  Chunk mine_[each][4];
};

// As read_fragments, but from one address for the whole tile, which padded rows allow: that saves a register
// for every call.
template <class Layout, int Count>
TB_DEVICE void read_operands(Operand (&operands)[Count], const Chunk* tile, int first, int slice) {
  const Chunk* own = tile + lane_index() % 16 * Layout::pitch + lane_index() / 16 % Unit::groups;
  TB_UNROLL for (int i = 0; i < Count; ++i) {
    TB_UNROLL for (int c = 0; c < Unit::lane_chunks; ++c) {
      operands[i].chunks[c] = Unit::read(own + (first + 16 * i) * Layout::pitch +
                                         slice * Operand::step_chunks + c * Unit::groups);
    }
  }
}

// RDNA's compiler would read all of a step's operands before the first product, and spill them.
TB_DEVICE void finish_operands() {
  if constexpr (wave_size == 32) scheduling_fence();
}

// own * other^T
template <int Width, class Source>
TB_DEVICE Sums<STEP> scores_of(const OwnRows<Width, Source>& own, const Chunk* upright) {
  Sums<STEP> scores;
  TB_UNROLL for (int slice = 0; slice < ceil_div(Width, depth); ++slice) {
    Operand other[STEP / 16];
    read_operands<typename Upright<Width>::Layout>(other, upright, 0, slice);
    TB_UNROLL for (int strip = 0; strip < STRIPS; ++strip) {
      const Operand mine = own.at(strip, slice);
      TB_UNROLL for (int square = 0; square < STEP / 16; ++square) {
        Unit::multiply(scores.at[strip][square], mine.chunks, other[square].chunks);
      }
    }
    finish_operands();
  }
  return scores;
}

// The sums of depth / 16 squares, rounded, as an operand.
TB_DEVICE Operand operand_of(const Unit::Sums* squares) {
  Operand operand;
  if constexpr (Unit::groups == 1) {
    // RDNA3: each half of the wave has every other column, and needs them all.
    TB_UNROLL for (int e = 0; e < 8; ++e) {
      const float mine = squares[0][e], theirs = shuffle_xor(mine, 16);
      operand.chunks[e / 4][e % 4] =
          lane_index() < 16 ? pack_pair<Element>(mine, theirs) : pack_pair<Element>(theirs, mine);
    }
  } else {
    TB_UNROLL for (int e = 0; e < 8; e += 2) {
      const Unit::Sums& square = squares[e / Unit::count];
      operand.chunks[0][e / 2] = pack_pair<Element>(square[e % Unit::count], square[e % Unit::count + 1]);
    }
  }
  return operand;
}

// sums += weights * other
template <int Width>
TB_DEVICE void add_weighted(Sums<Width>& sums, const Sums<STEP>& weights, const Chunk* transposed) {
  TB_UNROLL for (int slice = 0; slice < STEP / depth; ++slice) {
    Operand mine[STRIPS];
    TB_UNROLL for (int strip = 0; strip < STRIPS; ++strip)
      mine[strip] = operand_of(weights.at[strip] + slice * depth / 16);
    TB_UNROLL for (int square = 0; square < padded(Width) / 16; square += 2) {
      Operand other[2];
      read_operands<typename Transposed<Width>::Layout>(other, transposed, 16 * square, slice);
      TB_UNROLL for (int i = 0; i < 2 * STRIPS; ++i) {
        Unit::multiply(sums.at[i / 2][square + i % 2], mine[i / 2].chunks, other[i % 2].chunks);
      }
      finish_operands();
    }
  }
}

TB_DEVICE bool meets_any(const Span& span, int wave_row, int other_row) {
  if (is_paged && wave_row >= span.own.count) return false;
  return other_row < span.end(wave_row + wave_rows - 1) && other_row + STEP > span.begin(wave_row);
}

TB_DEVICE void mask(Sums<STEP>& scores, const Span& span, int wave_row, int other_row) {
  if (span.all_meet(wave_row, wave_rows, other_row, STEP)) return;
  scores.for_each([&](int strip, int square, int e) {
    const int row = wave_row + lane_row(strip, half_of(e)), other = other_row + lane_column(square, e);
    if (other < span.begin(row) || other >= span.end(row)) scores.at[strip][square][e] = minus_infinity();
  });
}

// Writes the rows below `count` to row_at(row), which points to floats or to Elements.
template <int Width, class RowAt>
TB_DEVICE void store_rows(const Sums<Width>& sums, int wave_row, int count, RowAt row_at) {
  sums.for_each([&](int strip, int square, int e) {
    const int row = wave_row + lane_row(strip, half_of(e));
    if (e % Unit::run != 0 || row >= count) return;
    if (Width != padded(Width) && lane_column(square, e) >= Width) return;
    auto* to = row_at(row) + lane_column(square, e);
    using T = Select<sizeof(*to) == 4, float, Element>;
    struct alignas(Unit::run * sizeof(T)) Together {
      T at[Unit::run];
    } together;
    TB_UNROLL for (int i = 0; i < Unit::run; ++i)
      together.at[i] = from_float<T>(sums.at[strip][square][e + i]);
    *reinterpret_cast<Together*>(to) = together;
  });
}

}  // namespace tb::attention
