// Decode on matrix instructions. A block takes 16 rows (see problem.h) and one of `splits` equal ranges of
// the sequence's keys, KEYS at a time:
//
//   scores   each wave multiplies the rows by 16 keys, over one of `depth_parts` parts of the head
//   weights  every wave reads all the scores back, laid out as an operand, and takes their exponentials
//   values   each wave multiplies the weights by its share of the values' columns
//
// Shared memory is | queries | scores: [depth_parts][16][KEYS], padded | stages (see loader.h) |.
#include "fragments.h"
#include "loader.h"
#include "splits.h"

using namespace tb;
using namespace tb::decode;

namespace {

constexpr int key_tiles = KEYS / side, depth_parts = WAVES / key_tiles;
constexpr int wave_tiles = value_dim / side / WAVES;
constexpr int score_pitch = KEYS + 8;
constexpr int query_chunks = side * RowLayout::pitch, score_chunks = depth_parts * side * score_pitch / 4;
constexpr int shared_chunks = query_chunks + score_chunks + STAGES * stage_chunks;
static_assert(shared_chunks * chunk_bytes == SHARED_BYTES);

TB_DEVICE void load_queries(Chunk* queries, const Problem& p, const Place<side>& place) {
  constexpr int row_lanes = threads / side, row_chunks = key_dim / 8;
  const int row = threadIdx.x / row_lanes, token = place.token(row);
  const auto* from = reinterpret_cast<const Chunk*>(
      p.q + (place.sequence * p.query_tokens + token) * p.q_token_stride + place.head(row) * p.q_head_stride);
  TB_UNROLL for (int first = 0; first < row_chunks; first += row_lanes) {
    const int chunk = first + threadIdx.x % row_lanes;
    if (chunk < row_chunks)
      queries[RowLayout::index(row, chunk)] =
          token < p.query_tokens && chunk < key_width / 8 ? from[chunk] : Chunk{};
  }
}

TB_DEVICE void write_scores(float* scores, const Chunk* queries, const Chunk* keys) {
  constexpr int steps = key_dim / step_k / depth_parts;
  const int first_key = wave_index() % key_tiles * side, part = wave_index() / key_tiles;
  Product::Sums sums[2] = {};  // two chains of instructions hide each other's latency
  TB_UNROLL for (int step = 0; step < steps; ++step) {
    Operand query[1], key[1];
    read_fragments<RowLayout>(query, queries, 0, part * steps + step);
    read_fragments<RowLayout>(key, keys, first_key, part * steps + step);
    Product::multiply(sums[step % 2], query[0].chunks, key[0].chunks);
  }
  TB_UNROLL for (int e = 0; e < Product::count; ++e) {
    scores[(part * side + Product::row(lane_index(), e)) * score_pitch + first_key +
           Product::column(lane_index(), e)] = sums[0][e] + sums[1][e];
  }
}

// A wave's columns of the block's rows.
struct Attention {
  Product::Sums sums[wave_tiles] = {};
  Softmax rows[lane_rows];               // `sum` is this lane's share
  int begin[lane_rows], end[lane_rows];  // of the keys that a row sees, from this step's first

  TB_DEVICE void add(const float* scores, Scoring scoring, const Chunk* values) {
    constexpr int steps = KEYS / step_k;
    float own[steps][operand_words][2], largest[lane_rows];
    TB_UNROLL for (int row = 0; row < lane_rows; ++row)
      largest[row] = rows[row].peak;
    TB_UNROLL for (int i = 0; i < steps * operand_words * 2; ++i) {
      const int step = i / 2 / operand_words, word = i / 2 % operand_words, row = own_row_of_word(word);
      const int key = step * step_k + k_of_word(word) + i % 2;
      const float* first_part = scores + tile_row(row) * score_pitch + key;
      float score = *first_part;
      TB_UNROLL for (int part = 1; part < depth_parts; ++part)
        score += first_part[part * side * score_pitch];
      own[step][word][i % 2] = key >= begin[row] && key < end[row] ? scoring(score) : minus_infinity();
      largest[row] = greater(own[step][word][i % 2], largest[row]);
    }
    rescale(largest);
    TB_UNROLL for (int step = 0; step < steps; ++step) {
      Operand left;
      TB_UNROLL for (int word = 0; word < operand_words; ++word) {
        Softmax& row = rows[own_row_of_word(word)];
        const float low = row.add(own[step][word][0]), high = row.add(own[step][word][1]);
        left.chunks[word / 4][word % 4] = pack_pair<T>(low, high);
      }
      TB_UNROLL for (int tile = 0; tile < wave_tiles; ++tile) {
        const Operand right =
            read_columns<RowLayout::pitch>(values + step * step_k * RowLayout::pitch, first_column(tile));
        Product::multiply(sums[tile], left.chunks, right.chunks);
      }
    }
  }

  // Moves on to the next keys, and to their largest scores.
  TB_DEVICE void rescale(const float (&lane_largest)[lane_rows]) {
    float decay[lane_rows];
    TB_UNROLL for (int row = 0; row < lane_rows; ++row) {
      decay[row] =
          rows[row].raise(across_row(lane_largest[row], [](float a, float b) { return greater(a, b); }));
      begin[row] -= KEYS;
      end[row] -= KEYS;
    }
    TB_UNROLL for (auto& tile : sums) {
      TB_UNROLL for (int e = 0; e < Product::count; ++e)
        tile[e] *= decay[own_row_of_sum(e)];
    }
  }

  // Calls store(column, sum).
  template <class Store>
  TB_DEVICE void for_row(int row, Store store) const {
    TB_UNROLL for (int tile = 0; tile < wave_tiles; ++tile) {
      TB_UNROLL for (int e = 0; e < Product::count; ++e) {
        if (own_row_of_sum(e) == row)
          store(first_column(tile) + Product::column(lane_index(), e), sums[tile][e]);
      }
    }
  }

  static TB_DEVICE int first_column(int tile) { return (wave_index() * wave_tiles + tile) * side; }
};

}  // namespace

extern "C" __global__ void __launch_bounds__(threads) decode_tiled(TB_PARAMETERS(decode_tiled)) {
  const Problem p{TB_ARGUMENTS};
  const Place<side> place(p, splits);
  Chunk* const queries = shared_stage<shared_chunks, 1>(0);
  float* const scores = reinterpret_cast<float*>(queries + query_chunks);
  Chunk* const stages = queries + query_chunks + score_chunks;
  await_predecessor();

  const int length = p.length(lengths[place.sequence]), oldest_key = p.first_key(length, 0);
  const int split_keys = ceil_div(length - oldest_key, splits * KEYS) * KEYS;
  const int first_key = oldest_key + place.split * split_keys,
            end_key = smaller(length, first_key + split_keys);
  Loader loader(p, place.sequence, place.kv_head, first_key, end_key);
  const auto fetch = [&](int stage) {
    if (loader.has_more()) loader.fetch(stages + stage * stage_chunks);
    if constexpr (STAGES > 1) end_copy_group();
  };
  _Pragma("unroll 1") for (int stage = 0; stage == 0 || stage < STAGES - 1; ++stage) fetch(stage);
  load_queries(queries, p, place);
  const Scoring scoring = p.scoring();
  Attention attention;
  TB_UNROLL for (int row = 0; row < lane_rows; ++row) {
    const int token = place.token(tile_row(row));
    const bool counts = (lane_index() & (2 * last_sharer - first_sharer)) == 0;
    attention.rows[row] = p.start(place.head(tile_row(row)), place.split == 0, counts);
    attention.begin[row] = p.first_key(length, token) - first_key;
    attention.end[row] = smaller(end_key, p.end_key(length, token)) - first_key;
  }

  for (int key = first_key, stage = 0; key < end_key; key += KEYS, stage = (stage + 1) % STAGES) {
    if constexpr (STAGES > 1) {
      wait_for_copies<STAGES - 2, 0>();
    } else {
      shared_barrier();
      loader.store(stages);
    }
    shared_barrier();
    fetch((stage + STAGES - 1) % STAGES);
    const Chunk* keys = stages + stage * stage_chunks;
    write_scores(scores, queries, keys);
    shared_barrier();
    attention.add(scores, scoring, latent ? keys : keys + tile_chunks);
  }

  TB_UNROLL for (int row = 0; row < lane_rows; ++row) {
    Softmax softmax = attention.rows[row];
    softmax.sum = across_row(softmax.sum, [](float a, float b) { return a + b; });
    if (place.token(tile_row(row)) >= query_tokens) continue;
    const i64 token = place.sequence * query_tokens + place.token(tile_row(row)),
              head = place.head(tile_row(row));
    const float share = p.value_factor() * (splits > 1 ? 1.0F : softmax.normalizer());
    if (splits == 1) {
      attention.for_row(row,
                        [&](int column, float sum) { p.store(token, head, column, sum * share, softmax); });
      continue;
    }
    const i64 part = (token * heads + head) * splits + place.split;
    attention.for_row(row, [&](int column, float sum) {
      split_sums[part * value_dim + column] = sum * share;
      if (column == 0) static_cast<Softmax*>(split_weights)[part] = softmax;
    });
  }
}
