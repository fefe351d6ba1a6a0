// Attention on CDNA: eight waves with 32 queries each (flash.h), two on each SIMD. While one multiplies, its
// partner takes exponentials and moves data. Both run the same code, and waves 4-7 start one barrier late:
//
//   waves 0-3    | multiply 0 | weigh 0    | multiply 1 | weigh 1    | ...
//   waves 4-7    |            | multiply 0 | weigh 0    | multiply 1 | ...
//
// Turn t multiplies the weights of step t - 1 by their values, and the queries by the keys of step t. So its
// stage, one of two in shared memory, holds those. It is filled during turn t - 1, which for the late waves
// means beside the weighing of step t - 2.
#include "flash.h"
#include "primitives/cdna_softmax.h"

using namespace tb;
using namespace tb::attention;
using cdna::change_turns;
using cdna::Quad;

namespace {

constexpr int key_columns = ceil_div(HEAD_DIM, 64) * 64, value_columns = ceil_div(VALUE_DIM, 64) * 64;
using Output = Sums<value_columns>;

TB_DEVICE u32 piece(int round) { return round * block_threads + threadIdx.x % block_threads; }

template <class V, int Width>
TB_DEVICE V load(const Rows& rows, int row, int column, bool exists) {
  return rows.window.load<V>(row * rows.pitch + column * sizeof(Element),
                             exists && row < rows.count && (Width % 64 == 0 || column < Width));
}

template <class Layout>
TB_DEVICE Operand read_rows(const Chunk* tile, int square, int slice) {
  const Chunk* own = tile + Layout::index(lane_index() % 16, slice % 2 * 4 + lane_index() / 16);
  return {{own[16 * square * Layout::pitch + slice / 2 * 8]}};
}

// STEP rows on their way through registers, to lie in shared memory as `Layout` says.
template <int Width, class Layout>
struct FetchedRows {
  static constexpr int chunks = STEP * Layout::pitch, row_chunks = ceil_div(Width, 64) * 8;
  static constexpr int pieces = STEP * row_chunks, rounds = ceil_div(pieces, block_threads);
  Chunk held[rounds];

  TB_DEVICE void fetch(const Rows& rows) {
    TB_UNROLL for (int round = 0; round < rounds; ++round) {
      const u32 index = piece(round);
      held[round] = load<Chunk, Width>(rows, index / row_chunks, index % row_chunks * 8, index < pieces);
    }
  }

  TB_DEVICE void publish(Chunk* tile) const {
    TB_UNROLL for (int round = 0; round < rounds; ++round) {
      const u32 index = piece(round);
      if (index < pieces) tile[Layout::index(index / row_chunks, index % row_chunks)] = held[round];
    }
  }
};

using KeyLayout = SharedLayout<key_columns / 8, 128>;
using Keys = FetchedRows<HEAD_DIM, KeyLayout>;

#if TRANSPOSING_READS
// gfx950 transposes the values as it reads them. Two chunks of padding put eight rows on different banks.
using ValueLayout = SharedLayout<value_columns / 8 + 1, 0>;

struct Values : FetchedRows<VALUE_DIM, ValueLayout> {
  static TB_DEVICE Operand read(const Chunk* tile, int square, int slice) {
    constexpr int pitch = ValueLayout::pitch;
    const Chunk* first = tile + 32 * slice * pitch + 2 * square;
    const Quad low = cdna::read_transposed<pitch>(first),
               high = cdna::read_transposed<pitch>(first + 16 * pitch);
    return {{Chunk{low[0], low[1], high[0], high[1]}}};
  }

  // Of a strip's sums, a lane's `index`th four neighbours, and their first column.
  static TB_DEVICE cdna::Square four(const cdna::Square* sums, int index) { return sums[index]; }
  static TB_DEVICE int column(int group, int index) { return 16 * index + 4 * group; }
};
#else
// The values are transposed on their way, and their column 64 * b + 4 * i + j becomes row 64 * b + 16 * j +
// i. That lets a wave load whole cache lines, and write them with no bank conflict.
struct Values {
  using Layout = SharedLayout<STEP / 8, 128>;
  static constexpr int chunks = value_columns * Layout::pitch;
  static constexpr int patches = STEP * value_columns / 16, rounds = ceil_div(patches, block_threads);
  Quad held[rounds][4];

  // Four keys by four columns. A chunk has four keys from each of two squares, as a lane's weights do.
  struct Patch {
    u32 i, half, chunk, b;
    TB_DEVICE explicit Patch(u32 index)
        : i(index / 16 % 2 * 8 + index % 8),
          half(index / 8 % 2),
          chunk(index / 32 % (STEP / 8)),
          b(index / (4 * STEP)) {}
    TB_DEVICE int first_key() const { return chunk / 4 * 32 + half * 16 + chunk % 4 * 4; }
  };

  TB_DEVICE void fetch(const Rows& rows) {
    TB_UNROLL for (int round = 0; round < rounds; ++round) {
      const Patch patch(piece(round));
      TB_UNROLL for (int e = 0; e < 4; ++e) {
        held[round][e] = load<Quad, VALUE_DIM>(rows, patch.first_key() + e, 64 * patch.b + 4 * patch.i,
                                               piece(round) < patches);
      }
    }
  }

  TB_DEVICE void publish(Chunk* tile) const {
    TB_UNROLL for (int round = 0; round < rounds; ++round) {
      if (piece(round) >= patches) break;
      const Patch patch(piece(round));
      Chunk* first = tile + 64 * patch.b * Layout::pitch + Layout::index(patch.i, patch.chunk);
      TB_UNROLL for (int j = 0; j < 4; ++j) {
        reinterpret_cast<Quad*>(first + 16 * j * Layout::pitch)[patch.half] =
            cdna::quad_across<Element, Element>(held[round], j);
      }
    }
  }

  static TB_DEVICE Operand read(const Chunk* tile, int square, int slice) {
    return read_rows<Layout>(tile, square, slice);
  }

  // Of a strip's sums, a lane's `index`th four neighbours, and their first column.
  static TB_DEVICE cdna::Square four(const cdna::Square* sums, int index) {
    const cdna::Square* first = sums + index / 4 * 4;
    return cdna::Square{first[0][index % 4], first[1][index % 4], first[2][index % 4], first[3][index % 4]};
  }
  static TB_DEVICE int column(int group, int index) { return index / 4 * 64 + 16 * group + index % 4 * 4; }
};
#endif

struct Stage {
  Chunk keys[Keys::chunks], values[Values::chunks];
};

// A wave's share of the tile.
struct Attention {
  OwnRows<HEAD_DIM> queries;
  Softmax rows[STRIPS];
  Output output;
  Sums<STEP> scores;
  Operand weights[STRIPS][STEP / 32] = {};

  // The first turn's weights and values are zeros, and the last has no keys.
  template <bool HasKeys>
  TB_DEVICE void multiply(const Stage& stage) {
    constexpr int value_squares = value_columns / 16, key_squares = STEP / 16;
    constexpr int value_reads = value_squares * STEP / 32;
    constexpr int key_reads = HasKeys * key_squares * ceil_div(HEAD_DIM, 32);
    if (HasKeys) scores = {};
    __builtin_amdgcn_s_setprio(1);
    cdna::read_ahead<value_reads + key_reads, AHEAD>(
        [&](int i) {
          const int k = i - value_reads;
          return k < 0 ? Values::read(stage.values, i % value_squares, i / value_squares)
                       : read_rows<KeyLayout>(stage.keys, k % key_squares, k / key_squares);
        },
        [&](int i, const Operand& other) {
          const int k = i - value_reads;
          TB_UNROLL for (int strip = 0; strip < STRIPS; ++strip) {
            if (k < 0) {
              Unit::multiply(output.at[strip][i % value_squares], weights[strip][i / value_squares].chunks,
                             other.chunks);
            } else {
              Unit::multiply(scores.at[strip][k % key_squares], queries.at(strip, k / key_squares).chunks,
                             other.chunks);
            }
          }
        });
    __builtin_amdgcn_s_setprio(0);
  }

  // As flash.h's, with nothing that the compiler could keep in registers throughout the loop.
  TB_DEVICE void mask(const Span& span, int wave_row, int key) {
    if (__builtin_expect(span.all_meet(wave_row, wave_rows, key, STEP), 1)) return;
    const int lane = cdna::fresh_thread_index() % wave_size;
    TB_UNROLL for (int strip = 0; strip < STRIPS; ++strip) {
      const int row = wave_row + 16 * strip + lane % 16, first = key + lane / 16 * 4 - span.begin(row);
      const u32 seen = larger(span.end(row) - span.begin(row), 0);
      TB_UNROLL for (int square = 0; square < STEP / 16; ++square) {
        cdna::Square& own = scores.at[strip][square];
        const auto at = [&](u32 e) { return first + 16 * square + e < seen ? own[e] : minus_infinity(); };
        own = cdna::Square{at(0), at(1), at(2), at(3)};
        compute_now(own);
      }
    }
  }

  TB_DEVICE void weigh(Scoring scoring) {
    float highest[STRIPS];
    TB_UNROLL for (int strip = 0; strip < STRIPS; ++strip)
      highest[strip] = cdna::highest_of(scores.at[strip]);
    TB_UNROLL for (int strip = 0; strip < STRIPS; ++strip)
      compute_now(highest[strip]);
    TB_UNROLL for (int strip = 0; strip < STRIPS; ++strip)
      cdna::make_room(rows[strip], output.at[strip], scoring(highest[strip]));
    TB_UNROLL for (int strip = 0; strip < STRIPS; ++strip) {
      TB_UNROLL for (int square = 0; square < STEP / 16; ++square) {
        const cdna::Square& own = scores.at[strip][square];
        const Quad quad = cdna::weights_of<Element>(
            rows[strip], cdna::Square{scoring(own[0]), scoring(own[1]), scoring(own[2]), scoring(own[3])});
        Chunk& chunk = weights[strip][square / 2].chunks[0];
        chunk[square % 2 * 2] = quad[0];
        chunk[square % 2 * 2 + 1] = quad[1];
        if (square % 2 == 1) compute_now(chunk);
      }
      compute_now(rows[strip].sum);
    }
  }
};

TB_DEVICE void store(const Problem& p, const Span& span, int wave_row, int head, Attention& attention) {
  const int lane = cdna::fresh_thread_index() % wave_size;
  TB_UNROLL for (int strip = 0; strip < STRIPS; ++strip) {
    Softmax& softmax = attention.rows[strip];
    cdna::gather_sum(softmax);
    const int row = wave_row + 16 * strip + lane % 16;
    if (row >= span.own.count) continue;
    if (LSE && lane < 16) p.lse[p.lse_index(span.own.start + row, head)] = softmax.log_sum_exp();
    const float factor = softmax.normalizer();
    TB_UNROLL for (int index = 0; index < value_columns / 16; ++index) {
      const int column = Values::column(lane / 16, index);
      const cdna::Square four = Values::four(attention.output.at[strip], index) * factor;
      if (VALUE_DIM < value_columns && column >= VALUE_DIM) continue;
      *reinterpret_cast<Quad*>(span.own_row(p.o, row, head) + column) =
          Quad{pack_pair<Element>(four[0], four[1]), pack_pair<Element>(four[2], four[3])};
    }
  }
}

TB_DEVICE void attend(const Problem& p, const Tile& tile) {
  __shared__ Stage stages[2];
  const Span& span = tile.span;
  const int head = first_head(p, tile), wave_row = span.first + wave_index() * wave_rows;
  const int late = wave_index() / (WAVES / 2), steps = span.steps(tile_rows, STEP);
  const auto key_of = [&](int step) { return span.first_step() + step * STEP; };
  const Run needed{span.other.start, smaller(span.other.count, key_of(steps))};
  Keys keys;
  Values values;
  const auto publish = [&](Stage& stage) {
    keys.publish(stage.keys);
    values.publish(stage.values);
  };
  const auto fetch = [&](int turn) {
    keys.fetch({p.k, needed, key_of(turn), tile.kv_head});
    values.fetch({p.v, turn > 0 ? needed : Run{}, key_of(larger(turn - 1, 0)), tile.kv_head});
  };

  fetch(0);
  Attention attention{OwnRows<HEAD_DIM>({p.q, span.own, wave_row, head})};
  TB_UNROLL for (Softmax& row : attention.rows)
    row = p.before_keys(head, lane_index() < 16);
  const Scoring scoring = p.scoring();
  publish(stages[0]);
  fetch(1);
  if (late) {
    publish(stages[1]);
    fetch(2);
  }
  change_turns();
  if (late) change_turns();
  for (int step = 0; step < steps; ++step) {
    attention.multiply<true>(stages[step & 1]);
    change_turns();
    attention.mask(span, wave_row, key_of(step));
    publish(stages[(step + 1 + late) & 1]);
    fetch(step + 2 + late);
    attention.weigh(scoring);
    change_turns();
  }
  attention.multiply<false>(stages[steps & 1]);
  if (!late) change_turns();
  store(p, span, wave_row, head, attention);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(block_threads)
    attention_ping_pong(TB_PARAMETERS(attention_ping_pong)) {
  const Problem p{TB_ARGUMENTS};
  Tile mine{};  // the grid has a block for each
  for_my_queries(p, tile_rows, false, [&](const Tile& tile) { mine = tile; });
  if (mine.span.first < mine.span.own.count) attend(p, mine);
}
