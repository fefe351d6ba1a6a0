// Latent attention on CDNA, for many heads. Each of a block's waves keeps 16 rows' queries and sums in its
// registers, so that up to 128 rows share one read of the cache. A strip of keys (cdna.h) goes through
// registers, where fp8 is widened, to a stage in shared memory. Every wave reads it twice: as keys,
// and as values, which it transposes as streaming.hip does, or with gfx950's TRANSPOSING_READS.
//
// With PING_PONG half the waves run half a strip late, so that one wave of a SIMD multiplies while the other
// takes exponentials.
#include "cdna.h"

using namespace tb;
using namespace tb::decode;

namespace {

constexpr int threads = WAVES * wave_size, squares = value_dim / 16, key_chunks = key_dim / 32;
// Two chunks of padding put the lanes that read together on different banks. A swizzle would need more
// registers for its addresses.
constexpr int pitch = key_dim / 8 + 2, stage_chunks = 16 * pitch;

// 32 lanes take a key: two chunks each of its latent part, and a pair each of its rotary part.
class Fetched {
 public:
  TB_DEVICE void fetch(const Problem& p, const Strip& strip) {
    const Window window = strip.window(p, p.k, 0);
    const u32 thread = fresh_thread_index(), lane = thread % 32;
    TB_UNROLL for (int pass = 0; pass < passes; ++pass) {
      const u32 start = key(thread, pass) * static_cast<u32>(p.k.slot_stride);
      TB_UNROLL for (int i = 0; i < 2; ++i)
        latent_[pass][i] = window.load<Eight>((start + 8 * (lane + 32 * i)) * sizeof(Stored), true);
      rotary_[pass] = window.load<Pair>((start + value_dim + 2 * lane) * sizeof(Stored), true);
    }
  }

  TB_DEVICE void commit(Chunk* stage) const {
    const u32 thread = fresh_thread_index(), lane = thread % 32;
    TB_UNROLL for (int pass = 0; pass < passes; ++pass) {
      TB_UNROLL for (int i = 0; i < 2; ++i) {
        const Quad low = quad_along<T, Stored>(latent_[pass][i], 0),
                   high = quad_along<T, Stored>(latent_[pass][i], 1);
        stage[key(thread, pass) * pitch + lane + 32 * i] = Chunk{low[0], low[1], high[0], high[1]};
      }
      reinterpret_cast<u32*>(stage + key(thread, pass) * pitch + value_dim / 8)[lane] =
          quad_along<T, Stored>(Quad{rotary_[pass], 0}, 0)[0];
    }
  }

 private:
  using Eight = Vector<u32, 2 * sizeof(Stored)>;
  using Pair = Unsigned<2 * sizeof(Stored)>;
  static constexpr int passes = 16 * 32 / threads;
  static TB_DEVICE u32 key(u32 thread, int pass) { return (pass * threads + thread % threads) / 32; }

  Eight latent_[passes][2];
  Pair rotary_[passes];
};

TB_DEVICE Square products_of(const Chunk (&queries)[key_chunks], const Chunk* stage) {
  const Chunk* own = stage + (lane_index() % 16 * pitch + lane_index() / 16);
  Square products{};
  read_ahead<key_chunks, 3>(
      [&](int c) { return own[4 * c]; },
      [&](int c, const Chunk& key) { Mma<T, 16, WIDE>::multiply(products, {queries[c]}, {key}); });
  return products;
}

#if TRANSPOSING_READS
TB_DEVICE void add_values(Square (&sums)[squares], Quad weights, const Chunk* stage) {
  read_ahead<squares, 6>([&](int j) { return read_transposed<pitch>(stage + 2 * j); },
                         [&](int j, Quad values) { sums[j] = multiply_add<T>(weights, values, sums[j]); });
}

TB_DEVICE void store(const RowOutput& output, const Square (&sums)[squares], int group) {
  TB_UNROLL for (int j = 0; j < squares; ++j)
    output.store(16 * j + 4 * group, sums[j]);
}
#else
// Square 4 * b + j gets the columns 64 * b + 4 * i + j.
TB_DEVICE void add_values(Square (&sums)[squares], Quad weights, const Chunk* stage) {
  struct Patch {
    Quad rows[4];
  };
  const Quad* own =
      reinterpret_cast<const Quad*>(stage) + (lane_index() / 16 * 8 * pitch + lane_index() % 16);
  read_ahead<squares / 4, 1>(
      [&](int b) {
        Patch patch;
        TB_UNROLL for (int e = 0; e < 4; ++e)
          patch.rows[e] = own[2 * pitch * e + 16 * b];
        return patch;
      },
      [&](int b, const Patch& patch) {
        Quad columns[4];
        TB_UNROLL for (int j = 0; j < 4; ++j)
          columns[j] = quad_across<T, T>(patch.rows, j);
        scheduling_fence();
        TB_UNROLL for (int j = 0; j < 4; ++j)
          sums[4 * b + j] = multiply_add<T>(weights, columns[j], sums[4 * b + j]);
      });
}

TB_DEVICE void store(const RowOutput& output, const Square (&sums)[squares], int group) {
  TB_UNROLL for (int first = 0; first < squares; first += 4) {
    TB_UNROLL for (int e = 0; e < 4; ++e) {
      output.store(16 * first + 16 * group + 4 * e,
                   Square{sums[first][e], sums[first + 1][e], sums[first + 2][e], sums[first + 3][e]});
    }
  }
}
#endif

}  // namespace

extern "C" __global__ void __launch_bounds__(threads) decode_many_heads(TB_PARAMETERS(decode_many_heads)) {
  __shared__ Chunk stages[STAGES][stage_chunks];
  const Problem p{TB_ARGUMENTS};
  const Place<16 * WAVES> place(p, splits);
  const int length = p.length(wave_uniform(lengths[place.sequence]));
  const int wave = wave_index(), row = 16 * wave + lane_index() % 16;
  Strips strips(p, place.sequence, Keys{0, length}.part(wave_uniform(place.split), splits));
  Strip now[1] = {strips.next()}, next = strips.next(), later = strips.next();
  Chunk queries[key_chunks];
  TB_UNROLL for (int c = 0; c < key_chunks; ++c)
    queries[c] = query_chunk(p, place, row, 4 * c + lane_index() / 16);
  Fetched fetched;
  fetched.fetch(p, now[0]);
  fetched.commit(stages[0]);
  fetched.fetch(p, next);

  WaveRows rows(p, place, row, length, place.split == 0);
  Square sums[squares] = {};
  const bool late = PING_PONG && wave >= WAVES / 2;
  if (late) change_turns();
  for (int stage = 0, following = 1; now[0].keys > 0;
       stage = following, following = stage == STAGES - 1 ? 0 : stage + 1) {
    change_turns();
    Square scores[1] = {products_of(queries, stages[stage])};
    fetched.commit(stages[following]);
    const Strip fetching = later;
    fetched.fetch(p, fetching);
    later = strips.next();
    if (PING_PONG) change_turns();
    Quad weights[1];
    rows.weigh(weights, scores, now, sums);
    add_values(sums, weights[0], stages[stage]);
    now[0] = next;
    next = fetching;
  }
  if (PING_PONG && !late) change_turns();

  gather_sum(rows.softmax);
  const int lane = fresh_thread_index() % wave_size, own_row = 16 * wave + lane % 16;
  if (place.token(own_row) >= query_tokens) return;
  const RowOutput output(p, place, own_row, rows.softmax, splits, split_sums, split_weights);
  store(output, sums, lane / 16);
}
