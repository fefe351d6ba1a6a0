// Both grouped GEMMs on CDNA, for weights of the inputs' own type. A block multiplies one tile of up to
// TILE_M rows by TILE_N rows of its expert's weights, a cache line of k at a time.
//
// Each wave has all the tile's rows, and STRIPS strips of 16 rows of weights that no other wave needs. So
// weights go straight to the operands of its matrix instructions, PREFETCH - 1 slices ahead, and only the
// inputs pass through shared memory. Rows that the tile lacks are skipped, 16 at a time.
//
// Going up with a gate, even strips are gates and odd ones their up rows.
#include "by_die.h"
#include "primitives/cdna.h"
#include "primitives/shared_tile.h"
#include "primitives/window.h"
#include "sort.h"
#include "sum.h"

using namespace tb;
using namespace tb::moe;
using cdna::Square;

namespace {

using Instruction = Mma<Input, 16, WIDE>;
using Layout = SharedLayout<8, 128>;
constexpr int threads = WAVES * wave_size, line_bytes = 128, row_strips = TILE_M / 16;
constexpr bool scales_slices = scale == Scale::block;  // a line of fp8 is one block of scales

// A lane's share of a slice of 16 rows.
struct Line {
  Chunk chunks[2];

  TB_DEVICE void multiply(Square& sums, const Line& weights) const {
    using Part = Chunk[Instruction::lane_chunks];
    TB_UNROLL for (int c = 0; c < 2; c += Instruction::lane_chunks) {
      Instruction::multiply(sums, reinterpret_cast<const Part&>(chunks[c]),
                            reinterpret_cast<const Part&>(weights.chunks[c]));
    }
  }
};

struct Stage {
  Chunk rows[TILE_M * Layout::pitch];
  float factors[scales_slices ? TILE_M : 4];
};

// Slices past the end read no memory, and hold zeros.
struct Slice {
  Window window;
  int bytes_left;

  TB_DEVICE Slice(const void* rows, int k, int index)
      : window(static_cast<const char*>(rows) + index * line_bytes),
        bytes_left(k * sizeof(Input) - index * line_bytes) {}
};

// The tile's rows, on their way through registers. Those that it lacks repeat its last.
template <bool Up>
class Inputs {
 public:
  TB_DEVICE Inputs(const Arguments& p, const Way<Up>& way, const Tile& tile)
      : first_(Up ? way.in : way.in + i64{tile.first_row} * way.ld_in),
        scales_(&way.in_scale(Up ? 0U : tile.first_row, 0U)),
        k_(way.experts.k) {
    const auto source = [&](u32 row) -> u32 {
      row = smaller(row, tile.rows - 1);
      return Up ? p.token_of_row[tile.first_row + row] : row;
    };
    TB_UNROLL for (int round = 0; round < rounds; ++round)
      offsets_[round] = source(row(round)) * static_cast<u32>(way.ld_in * sizeof(Input)) + own_byte();
    if (scales_slices) scale_offset_ = source(threadIdx.x) * ceil_div(k_, scale_block) * sizeof(f32);
  }

  TB_DEVICE void fetch(int index) {
    const Slice slice(first_, k_, index);
    TB_UNROLL for (int round = 0; round < rounds; ++round)
      held_[round] = slice.window.load<Chunk>(offsets_[round], own_byte() < slice.bytes_left);
    if (scales_slices)
      factor_ =
          Window(scales_ + index).load<f32>(scale_offset_, slice.bytes_left > 0 && threadIdx.x < TILE_M);
  }

  TB_DEVICE void commit(Stage& stage) const {
    Chunk* own = stage.rows + Layout::index(row(0), threadIdx.x % 8);
    TB_UNROLL for (int round = 0; round < rounds; ++round) {
      if (row(round) < TILE_M) own[round * threads] = held_[round];
    }
    if (scales_slices && threadIdx.x < TILE_M) stage.factors[threadIdx.x] = factor_;
  }

 private:
  static constexpr int rounds = ceil_div(8 * TILE_M, threads);
  static TB_DEVICE u32 row(int round) { return (round * threads + threadIdx.x % threads) / 8; }
  static TB_DEVICE int own_byte() { return threadIdx.x % 8 * chunk_bytes; }

  const Input* first_;
  const f32* scales_;
  int k_;
  u32 offsets_[rounds], scale_offset_;
  Chunk held_[rounds];
  float factor_;
};

// A wave's rows of weights.
template <bool Up>
class Weights {
 public:
  static constexpr bool is_gated = Way<Up>::is_gated;
  static constexpr int columns = is_gated ? 8 * STRIPS : 16 * STRIPS;

  struct Fetched {
    Line strips[STRIPS];
    float factor;  // lane s has that of strip s
  };

  TB_DEVICE Weights(const Way<Up>& way, u32 expert, u32 first_column)
      : first_(way.experts.row_of(expert, 0)),
        scales_(way.experts.scales),
        k_(way.experts.k),
        n_(way.n),
        first_column_(first_column) {
    TB_UNROLL for (int s = 0; s < STRIPS; ++s)
      offsets_[s] = row(s, lane_index() % 16) * k_ * sizeof(Weight) + lane_index() / 16 * chunk_bytes;
    if (scales_slices)
      scale_offset_ =
          way.experts.template scale_index<u32>(expert, row(lane_index() % STRIPS, 0), 0) * sizeof(f32);
  }

  // The output of row `i` of a strip. With no gate, two strips give a lane eight neighbours.
  TB_DEVICE u32 column(u32 strip, u32 i) const {
    return first_column_ +
           (is_gated ? strip / 2 * 16 + i : strip / 2 * 32 + i / 4 * 8 + strip % 2 * 4 + i % 4);
  }
  TB_DEVICE u32 row(u32 strip, u32 i) const {
    return smaller(column(strip, i), n_ - 1) + (is_gated ? strip % 2 * n_ : 0);
  }

  TB_DEVICE void fetch(Fetched& fetched, int index) const {
    const Slice slice(first_, k_, index);
    if (scales_slices)
      fetched.factor = Window(scales_ + index).load<f32>(scale_offset_, slice.bytes_left > 0);
    TB_UNROLL for (int s = 0; s < STRIPS; ++s) {
      TB_UNROLL for (int c = 0; c < 2; ++c) {
        fetched.strips[s].chunks[c] = slice.window.load<Chunk>(
            offsets_[s] + 64 * c, lane_index() / 16 * chunk_bytes < slice.bytes_left - 64 * c);
      }
    }
  }

 private:
  const Weight* first_;
  const WeightScale* scales_;
  int k_;
  u32 n_, first_column_, offsets_[STRIPS], scale_offset_;
};

using Sums = Square[row_strips][STRIPS];

// Calls `move` after the first rows, so that its instructions run beside matrix instructions.
template <class Fetched, class Move>
TB_DEVICE void add_slice(Sums& sums, const Stage& stage, const Fetched& weights, u32 rows, Move move) {
  struct Strip {
    Line line;
    float factor;
  };
  float factors[STRIPS];
  TB_UNROLL for (int s = 0; scales_slices && s < STRIPS; ++s)
    factors[s] = bit_cast<float>(__builtin_amdgcn_readlane(bit_cast<int>(weights.factor), s));
  const int row = lane_index() % 16, group = lane_index() / 16;
  // Products are scaled a strip late, beside the next one's matrix instructions.
  Square products[2][STRIPS] = {};
  float row_factors[row_strips];
  const auto add_products = [&](int i) {
    TB_UNROLL for (int s = 0; scales_slices && i >= 0 && s < STRIPS; ++s) {
      const Square &before = sums[i][s], &product = products[i % 2][s];
      const auto sum = [&](int e) { return before[e] + product[e] * (row_factors[i] * factors[s]); };
      sums[i][s] = Square{sum(0), sum(1), sum(2), sum(3)};
      compute_now(sums[i][s]);
    }
  };
  const auto has = [&](int i) { return i == 0 || __builtin_expect(16 * i < cdna::fresh_scalar(rows), 1); };
  cdna::read_ahead<row_strips, 1>(
      [&](int i) {
        const Chunk* first = stage.rows + 16 * i * Layout::pitch;
        return Strip{{first[Layout::index(row, group)], first[Layout::index(row, 4 + group)]},
                     scales_slices ? stage.factors[16 * i + row] : 1};
      },
      [&](int i, const Strip& in) {
        row_factors[i] = in.factor;
        if (has(i)) {
          TB_UNROLL for (int s = 0; s < STRIPS; ++s) {
            if (scales_slices) products[i % 2][s] = Square{};
            in.line.multiply(scales_slices ? products[i % 2][s] : sums[i][s], weights.strips[s]);
          }
          add_products(i - 1);
          if (scales_slices && i > 0) cdna::interleave<4 * STRIPS, 2>();
          if (i == row_strips - 1) add_products(i);
        } else if (scales_slices && has(i - 1)) {
          add_products(i - 1);
        }
        if (i == 0) move();
      });
}

template <bool Up>
TB_DEVICE void store(const Arguments& p, const Way<Up>& way, const Weights<Up>& weights, const Tile& tile,
                     const Sums& sums) {
  constexpr bool is_gated = Way<Up>::is_gated, scales_sums = quantizes_inputs && !scales_slices;
  constexpr int outputs = is_gated ? 4 : 8;  // of a lane, from two strips
  const u32 lane = cdna::fresh_thread_index() % wave_size, n = way.n;
  Value* const out = way.out + i64{tile.first_row} * n;
  TB_UNROLL for (int s = 0; s < STRIPS; s += 2) {
    const u32 column = weights.column(s, lane / 16 * 4);
    if (column >= n) break;
    float factors[8];
    TB_UNROLL for (int e = 0; scales_sums && e < 8; ++e)
      factors[e] = to_float(
          way.experts.template scaling<u32>(tile.expert, weights.row(s + e / 4, lane / 16 * 4 + e % 4), 0)
              .factor);
    TB_UNROLL for (int i = 0; i < row_strips; ++i) {
      const u32 row = 16 * i + lane % 16, sorted = tile.first_row + row;
      if (row >= tile.rows) continue;
      const float weight = way.needs_weight ? p.weight_of_row[sorted] : 1.0F;
      const float row_factor =
          scales_sums ? way.template in_scale<u32>(Up ? p.token_of_row[sorted] : sorted, 0) : 1.0F;
      const auto sum = [&](int e) {
        return sums[i][s + e / 4][e % 4] * (scales_sums ? row_factor * factors[e] : 1.0F);
      };
      const auto output = [&](int e) {
        return way.finish(p, tile.expert, column + e, weight, sum(e), is_gated ? sum(4 + e) : 0);
      };
      Vector<u32, outputs / 2> words;
      TB_UNROLL for (int e = 0; e < outputs; e += 2)
        words[e / 2] = pack_pair<Value>(output(e), output(e + 1));
      *reinterpret_cast<decltype(words)*>(out + (row * n + column)) = words;
    }
  }
}

template <bool Up>
TB_DEVICE void project(const Arguments& p, u32 group_m, u32 dies) {
  __shared__ Stage stages[2];
  const Way<Up> way(p);
  const DealtBlock block(ceil_div(static_cast<u32>(way.n), WAVES * Weights<Up>::columns), group_m, dies);
  const u32 index = block.tile();
  if (index >= p.most_tiles) return;
  const Tile tile = static_cast<const Tile*>(p.tiles)[index];
  if (tile.rows == 0) return;

  const Weights<Up> weights(way, tile.expert,
                            (block.along_n() * WAVES + wave_index()) * Weights<Up>::columns);
  Inputs<Up> inputs(p, way, tile);
  typename Weights<Up>::Fetched fetched[PREFETCH];
  inputs.fetch(0);
  TB_UNROLL for (int slice = 0; slice < PREFETCH - 1; ++slice)
    weights.fetch(fetched[slice], slice);
  inputs.commit(stages[0]);
  inputs.fetch(1);

  Sums sums = {};
  const int slices = ceil_div(static_cast<int>(way.experts.k * sizeof(Input)), line_bytes);
  for (int slice = 0; slice < slices;) {
    TB_UNROLL for (int turn = 0; turn < PREFETCH; ++turn, ++slice) {
      cdna::change_turns();
      add_slice(sums, stages[turn % 2], fetched[turn], tile.rows, [&] {
        inputs.commit(stages[(turn + 1) % 2]);
        weights.fetch(fetched[(turn + PREFETCH - 1) % PREFETCH], slice + PREFETCH - 1);
        inputs.fetch(slice + 2);
      });
    }
  }
  store(p, way, weights, tile, sums);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(threads, 2) moe_up(TB_PARAMETERS(moe_up)) {
  project<true>(TB_ARGUMENTS, group_m, gathered_dies);
}

extern "C" __global__ void __launch_bounds__(threads, 2) moe_down(TB_PARAMETERS(moe_down)) {
  project<false>(TB_ARGUMENTS, group_m, gathered_dies);
}
