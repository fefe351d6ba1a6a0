// Both grouped GEMMs with the matrix instructions of any GPU. A block multiplies one tile of up to TILE_M
// rows by TILE_N rows of its expert's weights, shared out among WAVES_M x WAVES_N waves.
//
// A slice of SLICE_K goes through registers, where quantized weights become Values, to one of two stages in
// shared memory. PREFETCH slices are in flight. Slices past the end read no memory and hold zeros.
// Quantized inputs meet 8-bit weights as both are stored, and a slice's sums are then scaled by factors that
// follow the rows in the stage. Beside mxfp4 weights they become Values too, and are scaled at the end.
//
// Going up with a gate, gate rows and up rows alternate in the tile, so that sums 2i and 2i + 1 of a lane
// make an output.
#include "primitives/matrix.h"
#include "primitives/shared_tile.h"
#include "primitives/window.h"
#include "sort.h"
#include "sum.h"

using namespace tb;
using namespace tb::moe;

constexpr bool scales_slices = quantizes_inputs && !MXFP4, scales_outputs = quantizes_inputs && MXFP4;
using Operand = Select<has_mma<Input> && !MXFP4, Input, Value>;
using Instruction = Mma<Operand, 16>;
constexpr int threads = WAVES_M * WAVES_N * wave_size;
constexpr int chunk_k = chunk_bytes / sizeof(Operand), row_chunks = SLICE_K / chunk_k;
constexpr int wave_m = TILE_M / WAVES_M, wave_n = TILE_N / WAVES_N;
using Layout = SharedLayout<row_chunks, 128>;
using Sums = Instruction::Sums[wave_m / 16][wave_n / 16];

// The columns between two neighbouring sums of a lane.
constexpr int apart = Instruction::run == 1 ? 2 : 1;
TB_DEVICE u32 output_of(u32 tile_row) { return tile_row / (2 * apart) * apart + tile_row % apart; }

constexpr int tile_chunks = (TILE_M + TILE_N) * row_chunks,
              factor_chunks = scales_slices ? (TILE_M + TILE_N) / 4 : 0;
TB_DEVICE Chunk* stage_at(int stage) { return shared_stage<tile_chunks + factor_chunks, 2>(stage); }

// Elements 8 * part to 8 * part + 7 of 16 stored bytes.
template <class Stored>
TB_DEVICE Chunk expand(const Chunk& stored, const Scaling& scaling, int part) {
  if constexpr (is_same<Stored, Operand>) {
    return stored;
  } else if constexpr (quantizes_inputs && is_fp8<Stored>) {
    Chunk chunk;
    TB_UNROLL for (int word = 0; word < 4; ++word)
      chunk[word] = widened_pair<Value, Stored>(packed_element<2>(stored, 4 * part + word));
    return chunk;
  } else {
    const auto element = [&](int index) {
      if constexpr (is_same<Stored, i4>) {
        const int nibble = int4_position(index);
        return value_of_nibble(stored[nibble / 8] >> nibble % 8 * 4);
      } else {
        return to_float(Stored{packed_element<1>(stored, index)});
      }
    };
    Chunk chunk;
    TB_UNROLL for (int word = 0; word < 4; ++word) {
      chunk[word] =
          pack_pair<Value>(scaling(element(8 * part + 2 * word)), scaling(element(8 * part + 2 * word + 1)));
    }
    return chunk;
  }
}

// A thread's pieces of 16 stored bytes, all at one place along the slice, in rows `rows_a_round` apart.
template <class Stored, int Rows>
struct Loader {
  static constexpr int piece_k = 8 * chunk_bytes / bits_of<Stored>, row_pieces = SLICE_K / piece_k;
  static constexpr int rows_a_round = threads / row_pieces, rounds = ceil_div(Rows, rows_a_round);
  static constexpr bool is_quantized = !is_same<Stored, Value> && !(scales_outputs && is_fp8<Stored>);
  static constexpr u32 absent = ~0U;
  static_assert(threads % row_pieces == 0);

  struct Fetched {
    Chunk stored[rounds];
    Scaling scaling[rounds];
  };

  const char* base;
  u32 row_bytes;
  u32 rows[rounds];

  // `source` gives the row in memory of a row of the tile, or `absent`.
  template <class Source>
  TB_DEVICE Loader(const void* first, u32 stride, Source source)
      : base(static_cast<const char*>(first)), row_bytes(stride / piece_k * chunk_bytes) {
    TB_UNROLL for (int round = 0; round < rounds; ++round)
      rows[round] = tile_row(round) < Rows ? source(tile_row(round)) : absent;
  }

  static TB_DEVICE u32 tile_row(int round) {
    return round * rows_a_round + threadIdx.x % threads / row_pieces;
  }

  // Past an edge, scaling_of(row, k) is called with a zero for that axis.
  template <class ScalingOf>
  TB_DEVICE void fetch(Fetched& fetched, u32 width, u32 slice, ScalingOf scaling_of) const {
    const u32 piece = slice * row_pieces + threadIdx.x % row_pieces, k = piece * piece_k;
    const Window window(base);
    TB_UNROLL for (int round = 0; round < rounds; ++round) {
      const bool valid = rows[round] != absent && k < width;
      fetched.stored[round] = window.load<Chunk>(rows[round] * row_bytes + piece * chunk_bytes, valid);
      if constexpr (is_quantized)
        fetched.scaling[round] = scaling_of(rows[round] == absent ? 0 : rows[round], valid ? k : 0);
    }
  }

  static TB_DEVICE void commit(const Fetched& fetched, Chunk* tile, float* factors) {
    constexpr int parts = piece_k / chunk_k;
    TB_UNROLL for (int round = 0; round < rounds; ++round) {
      if (Rows % rows_a_round != 0 && tile_row(round) >= Rows) break;
      if (scales_slices && threadIdx.x % row_pieces == 0)
        factors[tile_row(round)] = to_float(fetched.scaling[round].factor);
      TB_UNROLL for (int part = 0; part < parts; ++part) {
        tile[Layout::index(tile_row(round), threadIdx.x % row_pieces * parts + part)] =
            expand<Stored>(fetched.stored[round], fetched.scaling[round], part);
      }
    }
  }
};

using InLoader = Loader<Input, TILE_M>;
using WeightLoader = Loader<Weight, TILE_N>;

TB_DEVICE void multiply(Sums& sums, const Chunk* stage, int first_m, int first_n) {
  TB_UNROLL for (int step = 0; step < row_chunks / Fragment<Instruction>::step_chunks; ++step) {
    Fragment<Instruction> in[wave_m / 16], weights[wave_n / 16];
    read_fragments<Layout>(weights, stage, TILE_M + first_n, step);
    read_fragments<Layout>(in, stage, first_m, step);
    TB_UNROLL for (int i = 0; i < wave_m / 16; ++i) {
      TB_UNROLL for (int j = 0; j < wave_n / 16; ++j)
        Instruction::multiply(sums[i][j], in[i].chunks, weights[j].chunks);
    }
  }
}

TB_DEVICE void add_slice(Sums& sums, const Chunk* stage, int first_m, int first_n) {
  if constexpr (!scales_slices) return multiply(sums, stage, first_m, first_n);
  Sums slice = {};
  multiply(slice, stage, first_m, first_n);
  const auto* factors = reinterpret_cast<const float*>(stage + tile_chunks);
  TB_UNROLL for (int i = 0; i < wave_m / 16; ++i) {
    TB_UNROLL for (int j = 0; j < wave_n / 16; ++j) {
      TB_UNROLL for (int e = 0; e < Instruction::count; ++e) {
        sums[i][j][e] += slice[i][j][e] * factors[first_m + 16 * i + Instruction::row(lane_index(), e)] *
                         factors[TILE_M + first_n + 16 * j + Instruction::column(lane_index(), e)];
      }
      compute_now(sums[i][j]);
    }
  }
}

template <bool Up>
TB_DEVICE void store(const Arguments& p, const Sums& sums, const Tile& tile, u32 first_column, int first_m,
                     int first_n) {
  const Way<Up> way(p);
  constexpr int taken = Way<Up>::is_gated || Instruction::run > 1 ? 2 : 1;  // sums for each store
  const u32 n = way.n;
  Value* const out = way.out + i64{tile.first_row} * n;
  TB_UNROLL for (int i = 0; i < wave_m / 16; ++i) {
    TB_UNROLL for (int j = 0; j < wave_n / 16; ++j) {
      TB_UNROLL for (int e = 0; e < Instruction::count; e += taken) {
        const u32 row = first_m + 16 * i + Instruction::row(lane_index(), e);
        const u32 tile_row = first_n + 16 * j + Instruction::column(lane_index(), e);
        const u32 column = first_column + (Way<Up>::is_gated ? output_of(tile_row) : tile_row);
        if (row >= tile.rows || column >= n) continue;
        const float weight = way.needs_weight ? p.weight_of_row[tile.first_row + row] : 1.0F;
        float sum = sums[i][j][e], last = sums[i][j][e + taken - 1];
        if constexpr (scales_outputs) {
          const u32 sorted = tile.first_row + row;
          const float factor = way.template in_scale<u32>(Up ? p.token_of_row[sorted] : sorted, 0);
          sum *= factor, last *= factor;
        }
        const float first = way.finish(p, tile.expert, column, weight, sum, last);
        if constexpr (Way<Up>::is_gated || taken == 1) {
          out[row * n + column] = from_float<Value>(first);
        } else {
          *reinterpret_cast<u32*>(out + (row * n + column)) =
              pack_pair<Value>(first, way.finish(p, tile.expert, column + 1, weight, last, 0));
        }
      }
    }
  }
}

template <bool Up>
TB_DEVICE void project(const Arguments& p) {
  const Way<Up> way(p);
  const Experts& experts = way.experts;
  const u32 n = way.n, ld_in = way.ld_in;
  constexpr bool is_gated = Way<Up>::is_gated;
  constexpr int tile_columns = is_gated ? TILE_N / 2 : TILE_N;
  const u32 along_n = ceil_div(n, tile_columns), first_column = blockIdx.x % along_n * tile_columns;
  await_predecessor();
  const Tile tile = static_cast<const Tile*>(p.tiles)[blockIdx.x / along_n];
  if (tile.rows == 0) return;

  const InLoader ins(Up ? way.in : way.in + i64{tile.first_row} * ld_in, ld_in, [&](u32 row) {
    return row >= tile.rows ? InLoader::absent : Up ? p.token_of_row[tile.first_row + row] : row;
  });
  const WeightLoader weights(experts.row_of(tile.expert, 0), experts.k, [&](u32 row) {
    const u32 column = first_column + (is_gated ? output_of(row) : row);
    return column >= n ? WeightLoader::absent : column + (is_gated ? row / apart % 2 * n : 0);
  });
  InLoader::Fetched fetched_in[PREFETCH];
  WeightLoader::Fetched fetched_weights[PREFETCH];
  const auto fetch = [&](int place, u32 slice) {
    weights.fetch(fetched_weights[place], experts.k, slice,
                  [&](u32 row, u32 k) { return experts.scaling<u32>(tile.expert, row, k); });
    ins.fetch(fetched_in[place], experts.k, slice, [&](u32 row, u32 k) {
      return Scaling{from_float<WeightScale>(way.in_scale(Up ? row : tile.first_row + row, k))};
    });
  };

  const u32 first_m = wave_index() / WAVES_N * wave_m, first_n = wave_index() % WAVES_N * wave_n;
  const u32 slices = ceil_div(static_cast<u32>(experts.k), SLICE_K);
  Sums sums = {};
  TB_UNROLL for (int slice = 0; slice < PREFETCH; ++slice)
    fetch(slice, slice);
  for (u32 slice = 0; slice < slices;) {
    TB_UNROLL for (int turn = 0; turn < (PREFETCH > 2 ? PREFETCH : 2); ++turn, ++slice) {
      Chunk* stage = stage_at(turn % 2);
      auto* factors = reinterpret_cast<float*>(stage + tile_chunks);
      InLoader::commit(fetched_in[turn % PREFETCH], stage, factors);
      WeightLoader::commit(fetched_weights[turn % PREFETCH], stage + TILE_M * row_chunks, factors + TILE_M);
      shared_barrier();
      fetch(turn % PREFETCH, slice + PREFETCH);
      scheduling_fence();
      if (WAVES_M == 1 || first_m < tile.rows) add_slice(sums, stage, first_m, first_n);
      scheduling_fence();
    }
  }
  store<Up>(p, sums, tile, first_column, first_m, first_n);
}

extern "C" __global__ void __launch_bounds__(threads) moe_up(TB_PARAMETERS(moe_up)) {
  project<true>(TB_ARGUMENTS);
}

extern "C" __global__ void __launch_bounds__(threads) moe_down(TB_PARAMETERS(moe_down)) {
  project<false>(TB_ARGUMENTS);
}
