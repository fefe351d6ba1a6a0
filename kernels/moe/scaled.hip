// Both grouped GEMMs on gfx950, for fp8 inputs and mxfp4 weights; see primitives/scaled_product.h. A block
// multiplies one tile of up to TILE_M rows, and each of its WAVES waves has STRIPS strips of the expert's
// weights. Going up with a gate, even strips are gates and odd ones their up rows.
#include "by_die.h"
#include "primitives/scaled_product.h"
#include "sort.h"
#include "sum.h"

using namespace tb;
using namespace tb::moe;

using Product = cdna::ScaledProduct<WeightScale, MMA_SIZE, TILE_M, STRIPS, WAVES, PREFETCH>;
using Instruction = Product::Instruction;

// The strips that make one strip of outputs.
template <bool Up>
constexpr int halves = Way<Up>::is_gated ? 2 : 1;

template <bool Up>
TB_DEVICE void store(const Arguments& p, const Way<Up>& way, const Tile& tile, u32 first_column,
                     const Product::Sums& sums) {
  const u32 lane = cdna::fresh_thread_index() % wave_size, n = way.n;
  Value* const out = way.out + i64{tile.first_row} * n;
  TB_UNROLL for (int i = 0; i < TILE_M / MMA_SIZE; ++i) {
    const u32 row = MMA_SIZE * i + Instruction::row(lane, 0), sorted = tile.first_row + row;
    if (row >= tile.rows) continue;
    const float weight = way.needs_weight ? p.weight_of_row[sorted] : 1.0F;
    const float factor = way.template in_scale<u32>(Up ? p.token_of_row[sorted] : sorted, 0);
    TB_UNROLL for (int s = 0; s < STRIPS; s += halves<Up>) {
      TB_UNROLL for (int first = 0; first < Instruction::count; first += Instruction::run) {
        const u32 column = first_column + s / halves<Up> * MMA_SIZE + Instruction::column(lane, first);
        if (column >= n) continue;
        const auto output = [&](int e) {
          return way.finish(p, tile.expert, column + e, weight, sums[i][s][first + e] * factor,
                            sums[i][s + halves<Up> - 1][first + e] * factor);
        };
        *reinterpret_cast<cdna::Quad*>(out + (row * n + column)) = {pack_pair<Value>(output(0), output(1)),
                                                                    pack_pair<Value>(output(2), output(3))};
      }
    }
  }
}

template <bool Up>
TB_DEVICE void project(const Arguments& p, u32 group_m, u32 dies) {
  constexpr int wave_columns = STRIPS / halves<Up> * MMA_SIZE;
  const Way<Up> way(p);
  const Experts& experts = way.experts;
  const u32 n = way.n, k = experts.k;
  const DealtBlock block(ceil_div(n, WAVES * wave_columns), group_m, dies);
  if (block.tile() >= p.most_tiles) return;
  const Tile tile = static_cast<const Tile*>(p.tiles)[block.tile()];
  if (tile.rows == 0) return;

  const u32 first_column = (block.along_n() * WAVES + wave_index()) * wave_columns;
  const Product product(
      {Up ? way.in : way.in + i64{tile.first_row} * k, experts.row_of(tile.expert, 0),
       experts.scales + experts.scale_index<i64>(tile.expert, 0, 0), k, static_cast<u32>(experts.rows),
       tile.rows, static_cast<int>(k)},
      [&](u32 row) { return (Up ? p.token_of_row[tile.first_row + row] : row) * k; },
      [&](int strip) {
        const u32 column = first_column + strip / halves<Up> * MMA_SIZE + lane_index() % MMA_SIZE;
        return smaller(column, n - 1) + strip % halves<Up> * n;
      });
  Product::Sums sums = {};
  product.add_to(sums, ceil_div(k, Product::slice_k), [](int slice) { return slice * Product::slice_k; });
  store(p, way, tile, first_column, sums);
}

extern "C" __global__ void __launch_bounds__(WAVES* wave_size, 2) moe_up(TB_PARAMETERS(moe_up)) {
  project<true>(TB_ARGUMENTS, group_m, gathered_dies);
}

extern "C" __global__ void __launch_bounds__(WAVES* wave_size, 2) moe_down(TB_PARAMETERS(moe_down)) {
  project<false>(TB_ARGUMENTS, group_m, gathered_dies);
}
