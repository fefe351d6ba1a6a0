// Paged decode on CDNA, with no shared memory and no barrier in its loop. A block takes 16 rows (see
// problem.h) and one split of their keys, which its waves share out. Each wave loads STRIPS strips (cdna.h)
// at a time, straight into the operands of its matrix instructions:
//
//   keys     lane (key = lane % 16, group = lane / 16) has every fourth 16 bytes of its key
//   values   lane (i = lane % 16, group) has `run` columns from run * i, of keys 4 * group to 4 * group + 3
//
// A lane's weights are of those same four keys. Its values, transposed in registers, make one instruction for
// each column of the run. At the end, the waves add their sums through shared memory.
#include "cdna.h"

using namespace tb;
using namespace tb::decode;

namespace {

constexpr int threads = WAVES * wave_size, squares = value_dim / 16;
constexpr int chunk_k = chunk_bytes / sizeof(Stored), key_chunks = key_dim / (4 * chunk_k);
constexpr int run = value_dim % 128 == 0 ? 8 : 4, runs = squares / run;

struct Run {
  u32 words[run * sizeof(Stored) / 4];
  TB_DEVICE u32 operator[](int i) const { return words[i]; }
};

// The strips that are on their way to a wave's registers.
struct Fetched {
  Chunk keys[STRIPS][key_chunks];
  Run values[STRIPS][runs][4];

  TB_DEVICE void fetch_keys(const Problem& p, int kv_head, const Strip (&strips)[STRIPS]) {
    TB_UNROLL for (int s = 0; s < STRIPS; ++s) {
      const Window window = strips[s].window(p, p.k, kv_head);
      TB_UNROLL for (int c = 0; c < key_chunks; ++c)
        keys[s][c] = load<Chunk>(window, p.k, lane_index() % 16, (4 * c + lane_index() / 16) * chunk_k);
    }
  }

  TB_DEVICE void fetch_values(const Problem& p, int kv_head, const Strip (&strips)[STRIPS]) {
    TB_UNROLL for (int s = 0; s < STRIPS; ++s) {
      const Window window = strips[s].window(p, p.v, kv_head);
      TB_UNROLL for (int i = 0; i < 4 * runs; ++i) {
        values[s][i / 4][i % 4] =
            load<Run>(window, p.v, lane_index() / 16 * 4 + i % 4, (i / 4 * 16 + lane_index() % 16) * run);
      }
    }
  }

  template <class V>
  static TB_DEVICE V load(const Window& window, const Cache& cache, int key, int column) {
    const u32 offset = key * static_cast<u32>(cache.slot_stride) + column;
    return window.load<V, STREAM>(offset * sizeof(Stored), key_width == key_dim || column < key_width);
  }
};

// Adds the waves' sums in a fixed order, four squares at a time, and stores them.
template <class MakeOutput>
TB_DEVICE void join_waves(const Square (&sums)[squares], Softmax own, bool has_row, MakeOutput make_output) {
  __shared__ float peaks[WAVES][16], totals[WAVES][16];
  __shared__ Square parts[WAVES][16][16];  // by i, then by row
  const int row = lane_index() % 16;
  gather_sum(own);
  if (lane_index() < 16) peaks[wave_index()][row] = own.peak, totals[wave_index()][row] = own.sum;
  shared_barrier();
  Softmax all;
  float factors[WAVES];
  TB_UNROLL for (int wave = 0; wave < WAVES; ++wave)
    all.peak = greater(all.peak, peaks[wave][row]);
  TB_UNROLL for (int wave = 0; wave < WAVES; ++wave)
    factors[wave] = all.add(Softmax{peaks[wave][row], totals[wave][row]});
  const RowOutput output = make_output(all);
  TB_UNROLL for (int first = 0; first < squares; first += 4) {
    if (first > 0) shared_barrier();
    TB_UNROLL for (int e = 0; e < 4; ++e) {
      parts[wave_index()][lane_index() / 16 * 4 + e][row] =
          Square{sums[first][e], sums[first + 1][e], sums[first + 2][e], sums[first + 3][e]};
    }
    shared_barrier();
    for (int i = threadIdx.x / 16; has_row && i < 16; i += threads / 16) {
      Square total{};
      TB_UNROLL for (int wave = 0; wave < WAVES; ++wave)
        total += parts[wave][i][row] * factors[wave];
      output.store((first / run * 16 + i) * run + first % run, total);
    }
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(threads, 2) decode_streaming(TB_PARAMETERS(decode_streaming)) {
  const Problem p{TB_ARGUMENTS};
  const Place<16> place(p, splits);
  const int kv_head = wave_uniform(place.kv_head), row = lane_index() % 16;
  const int length = p.length(wave_uniform(lengths[place.sequence]));
  const int part = wave_uniform(place.split) * WAVES + wave_index();
  Strips strips(p, place.sequence, Keys{p.first_key(length, 0), length}.part(part, splits * WAVES));

  Strip now[STRIPS], next[STRIPS], later[STRIPS];
  TB_UNROLL for (Strip& strip : now)
    strip = strips.next();
  TB_UNROLL for (Strip& strip : later)
    strip = strips.next();
  Chunk queries[key_chunks][chunk_k / 8];
  TB_UNROLL for (int c = 0; c < key_chunks; ++c) {
    TB_UNROLL for (int i = 0; i < chunk_k / 8; ++i)
      queries[c][i] = query_chunk(p, place, row, (4 * c + lane_index() / 16) * chunk_k / 8 + i);
  }
  WaveRows rows(p, place, row, length, part == 0);
  Fetched fetched;
  scheduling_fence();
  fetched.fetch_keys(p, kv_head, now);
  scheduling_fence();
  fetched.fetch_values(p, kv_head, now);

  Square sums[squares] = {};
  while (now[0].keys > 0) {
    Square scores[STRIPS] = {};
    TB_UNROLL for (int s = 0; s < STRIPS; ++s) {
      TB_UNROLL for (int i = 0; i < key_dim / 16; ++i) {
        const int c = i / (chunk_k / 4), quad = i % (chunk_k / 4);
        scores[s] = multiply_add<T>(half_of(queries[c][quad / 2], quad % 2),
                                    quad_along<T, Stored>(fetched.keys[s][c], quad), scores[s]);
      }
    }
    scheduling_fence();
    TB_UNROLL for (int s = 0; s < STRIPS; ++s) {
      next[s] = later[s];
      next[s].entry = wave_uniform(next[s].entry);
      later[s] = strips.next();
    }
    fetched.fetch_keys(p, kv_head, next);
    scheduling_fence();
    Quad weights[STRIPS];
    rows.weigh(weights, scores, now, sums);
    TB_UNROLL for (int s = 0; s < STRIPS; ++s) {
      TB_UNROLL for (int j = 0; j < squares; ++j)
        sums[j] =
            multiply_add<T>(weights[s], quad_across<T, Stored>(fetched.values[s][j / run], j % run), sums[j]);
      now[s] = next[s];
    }
    scheduling_fence();
    fetched.fetch_values(p, kv_head, now);
  }

  join_waves(sums, rows.softmax, place.token(row) < query_tokens, [&](const Softmax& all) {
    return RowOutput(p, place, row, all, splits, split_sums, split_weights);
  });
}
