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
using KeyLayout = SharedLayout<key_columns / 8, 128>;
using ValueLayout = SharedLayout<STEP / 8, 128>;
using Output = Sums<value_columns>;

// The values are transposed, and their column 64 * b + 4 * i + j is row 64 * b + 16 * j + i. That lets a wave
// load whole cache lines, and write them with no bank conflict.
struct Stage {
  Chunk keys[STEP * KeyLayout::pitch], values[value_columns * ValueLayout::pitch];
};

// A stage on its way through registers.
class Fetched {
 public:
  TB_DEVICE void fetch_keys(const Rows& rows) {
    TB_UNROLL for (int round = 0; round < key_rounds; ++round) {
      const u32 index = piece(round), row = index / KeyLayout::pitch;
      keys_[round] = load<Chunk, HEAD_DIM>(rows, row, index % KeyLayout::pitch * 8, index < key_pieces);
    }
  }

  TB_DEVICE void fetch_values(const Rows& rows) {
    TB_UNROLL for (int round = 0; round < value_rounds; ++round) {
      const Patch patch(piece(round));
      TB_UNROLL for (int e = 0; e < 4; ++e) {
        values_[round][e] = load<Quad, VALUE_DIM>(rows, patch.first_key() + e, 64 * patch.b + 4 * patch.i,
                                                  piece(round) < patches);
      }
    }
  }

  TB_DEVICE void publish(Stage& stage) const {
    TB_UNROLL for (int round = 0; round < key_rounds; ++round) {
      const u32 index = piece(round);
      if (index < key_pieces)
        stage.keys[KeyLayout::index(index / KeyLayout::pitch, index % KeyLayout::pitch)] = keys_[round];
    }
    TB_UNROLL for (int round = 0; round < value_rounds; ++round) {
      if (piece(round) >= patches) break;
      const Patch patch(piece(round));
      Chunk* first =
          stage.values + 64 * patch.b * ValueLayout::pitch + ValueLayout::index(patch.i, patch.chunk);
      TB_UNROLL for (int j = 0; j < 4; ++j) {
        reinterpret_cast<Quad*>(first + 16 * j * ValueLayout::pitch)[patch.half] =
            cdna::quad_across<Element, Element>(values_[round], j);
      }
    }
  }

 private:
  static constexpr int key_pieces = STEP * KeyLayout::pitch, key_rounds = ceil_div(key_pieces, block_threads);
  static constexpr int patches = STEP * value_columns / 16, value_rounds = ceil_div(patches, block_threads);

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

  static TB_DEVICE u32 piece(int round) { return round * block_threads + threadIdx.x % block_threads; }

  template <class V, int Width>
  static TB_DEVICE V load(const Rows& rows, int row, int column, bool exists) {
    return rows.window.load<V>(row * rows.pitch + column * sizeof(Element),
                               exists && row < rows.count && (Width % 64 == 0 || column < Width));
  }

  Chunk keys_[key_rounds];
  Quad values_[value_rounds][4];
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
          return k < 0 ? read<ValueLayout>(stage.values, i % value_squares, i / value_squares)
                       : read<KeyLayout>(stage.keys, k % key_squares, k / key_squares);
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

  template <class Layout>
  static TB_DEVICE Operand read(const Chunk* tile, int square, int slice) {
    const Chunk* own = tile + Layout::index(lane_index() % 16, slice % 2 * 4 + lane_index() / 16);
    return {{own[16 * square * Layout::pitch + slice / 2 * 8]}};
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
    TB_UNROLL for (int eight = 0; eight < value_columns / 32; ++eight) {
      const int column = eight / 2 * 64 + lane / 16 * 16 + eight % 2 * 8;
      const auto at = [&](int c) {
        return attention.output.at[strip][eight / 2 * 4 + c % 4][eight % 2 * 2 + c / 4] * factor;
      };
      Chunk chunk;
      TB_UNROLL for (int word = 0; word < 4; ++word)
        chunk[word] = pack_pair<Element>(at(2 * word), at(2 * word + 1));
      if (column < VALUE_DIM) *reinterpret_cast<Chunk*>(span.own_row(p.o, row, head) + column) = chunk;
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
  Fetched fetched;
  const auto fetch = [&](int turn) {
    fetched.fetch_keys({p.k, needed, key_of(turn), tile.kv_head});
    fetched.fetch_values({p.v, turn > 0 ? needed : Run{}, key_of(larger(turn - 1, 0)), tile.kv_head});
  };

  fetch(0);
  Attention attention{OwnRows<HEAD_DIM>({p.q, span.own, wave_row, head})};
  TB_UNROLL for (Softmax& row : attention.rows)
    row = p.before_keys(head, lane_index() < 16);
  const Scoring scoring = p.scoring();
  fetched.publish(stages[0]);
  fetch(1);
  if (late) {
    fetched.publish(stages[1]);
    fetch(2);
  }
  change_turns();
  if (late) change_turns();
  for (int step = 0; step < steps; ++step) {
    attention.multiply<true>(stages[step & 1]);
    change_turns();
    attention.mask(span, wave_row, key_of(step));
    fetched.publish(stages[(step + 1 + late) & 1]);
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
