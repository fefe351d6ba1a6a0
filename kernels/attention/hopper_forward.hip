// Attention on Hopper; see hopper.h. A block owns 128 or 192 queries and meets STEP keys at a time. The
// softmax of one step runs while the tensor cores weigh the values of the step before.
#include "hopper.h"
#include "primitives/matrix.h"
#include "primitives/overlap.h"

using namespace tb;
using namespace tb::attention;

namespace {

constexpr int value_columns = ceil_div(VALUE_DIM, 16) * 16;

using Queries = SharedTile<tile_rows, HEAD_DIM>;
using Keys = SharedTile<STEP, HEAD_DIM>;
using Values = SharedTile<STEP, value_columns>;

struct Buffers {
  Queue<1> q{0};
  Queue<STAGES> k{1}, v{2};

  TB_DEVICE Queries queries() const { return {hopper::dynamic_shared() + first_tile_offset}; }
  TB_DEVICE Keys keys() const { return {queries().address + Queries::bytes + k.stage() * Keys::bytes}; }
  TB_DEVICE Values values() const {
    return {queries().address + Queries::bytes + STAGES * Keys::bytes + v.stage() * Values::bytes};
  }
};

struct Maps {
  const TensorMap &q, &k, &v;
};

// How the blocks share the tiles; see schedule.h.
class Dealing {
 public:
  TB_DEVICE Dealing(bool paired, bool sorted) : paired_(paired), sorted_(sorted) {}

  // The whole block calls this, and then synchronizes. The order and each slot's steps lie behind the stages.
  TB_DEVICE void sort(const Problem& p) const {
    if (!sorted_) return;
    const int slots = p.slots(Own::queries, tile_rows / p.stack);
    u16* const steps = order() + slots;
    for (int slot = threadIdx.x; slot < slots; slot += block_threads) {
      const Span span = p.span(Own::queries, tile_rows / p.stack, slot, p.stack);
      steps[slot] = span.first < span.own.count ? smaller(1 + span.steps(tile_rows, STEP), 0xffff) : 0;
    }
    __syncthreads();
    for (int slot = threadIdx.x; slot < slots; slot += block_threads) {
      int place = 0;
      for (int other = 0; other < slots; ++other) place += steps[other] + (other < slot) > steps[slot];
      order()[place] = slot;
    }
  }

  TB_DEVICE void for_my_tiles(const Problem& p, auto visit) const {
    for_my_queries(p, tile_rows, paired_, visit, sorted_ ? order() : nullptr);
  }

 private:
  static TB_DEVICE u16* order() {
    return &hopper::shared_at<u16>(hopper::dynamic_shared() + first_tile_offset + Queries::bytes +
                                   STAGES * (Keys::bytes + Values::bytes));
  }

  bool paired_, sorted_;
};

#if PAGED
// A whole warp copies one step, in boxes of `box_keys` keys that cross no page. Each lane looks one box up.
// Those past the sequence's end repeat its last one.
template <class Shared>
TB_DEVICE void load_pages(Queue<STAGES>& queue, Shared to, const TensorMap& map, const Pages& pages,
                          const Tile& tile, int first_key, int box_keys) {
  const int key =
      smaller(first_key + hopper::lane_index() * box_keys, (tile.span.other.count - 1) & -box_keys);
  const int own_page = pages.page(key), own_slot = pages.slot(key);
  queue.wait_until_empty();
  if (hopper::elect_one()) queue.full().arrive_expecting(Shared::bytes);
  _Pragma("unroll 1") for (int box = 0, row = 0; row < STEP; ++box, row += box_keys) {
    const int page = __shfl_sync(~0U, own_page, box), slot = __shfl_sync(~0U, own_slot, box);
    if (!hopper::elect_one()) continue;
    TB_UNROLL for (int slab = 0; slab < Shared::slabs; ++slab) {
      hopper::load_box_of_page(to.address + slab * Shared::slab_bytes + row * slab_row_bytes, map,
                               {slab * slab_columns, slot, tile.kv_head}, page, queue.full(),
                               hopper::cache_policy(false));
    }
  }
  queue.advance();
}

// Small boxes take long to issue, so one warp has the queries and the keys, and another the values.
TB_DEVICE void load_tiles(const Problem& p, Buffers& buffers, const Maps& maps, const Dealing& dealing,
                          int warp) {
  if (warp > own_warps + 1) return;
  const int box_keys = smaller(p.page_run, STEP & -STEP);
  dealing.for_my_tiles(p, [&](const Tile& tile) {
    const Span& span = tile.span;
    const int begin = span.first_step(), end = begin + span.steps(tile_rows, STEP) * STEP;
    if (warp > own_warps) {
      _Pragma("unroll 1") for (int key = begin; key < end; key += STEP)
          load_pages(buffers.v, buffers.values(), maps.v, p.values_of(span), tile, key, box_keys);
      return;
    }
    _Pragma("unroll 1") for (int key = begin; key < end; key += STEP) {
      load_pages(buffers.k, buffers.keys(), maps.k, p.keys_of(span), tile, key, box_keys);
      if (key != begin) continue;
      buffers.q.wait_until_empty();
      if (hopper::elect_one()) {
        // The map's axes are columns, heads and tokens. Rows that no whole stack fills are never stored.
        buffers.q.full().arrive_expecting(Queries::slabs * (tile_rows / p.stack * p.stack) * slab_row_bytes);
        buffers.queries().load(maps.q, first_head(p, tile), span.own.start + span.first, buffers.q.full());
      }
      __syncwarp();
      buffers.q.advance();
    }
  });
}
#else
template <int Stages, class Shared>
TB_DEVICE void load(Queue<Stages>& queue, Shared tile, const TensorMap& map, int token, int head) {
  tile.load(map, token, head, queue.claim(Shared::bytes));
  queue.advance();
}

TB_DEVICE void load_tiles(const Problem& p, Buffers& buffers, const Maps& maps, const Dealing& dealing,
                          int warp) {
  if (warp != own_warps || !hopper::elect_one()) return;
  dealing.for_my_tiles(p, [&](const Tile& tile) {
    const Span& span = tile.span;
    const int steps = span.steps(tile_rows, STEP), first_key = span.other.start + span.first_step();
    if (steps == 0) return;
    load(buffers.k, buffers.keys(), maps.k, first_key, tile.kv_head);
    load(buffers.q, buffers.queries(), maps.q, span.own.start + span.first, first_head(p, tile));
    _Pragma("unroll 1") for (int step = 0; step < steps; ++step) {
      if (step + 1 < steps)
        load(buffers.k, buffers.keys(), maps.k, first_key + (step + 1) * STEP, tile.kv_head);
      load(buffers.v, buffers.values(), maps.v, first_key + step * STEP, tile.kv_head);
    }
  });
}
#endif

// The sums shrink right after a step's weights, or with LATE_SHRINK a step later, or only when they must.
enum class Shrinking { early, late, seldom };
constexpr auto shrinking = static_cast<Shrinking>(LATE_SHRINK);

// A warp's scores once more. It uses mma.sync, since wgmma would need the whole warpgroup.
TB_DEVICE void score_again(float (&scores)[STEP / 2], Queries queries, Keys keys, int warp) {
  using Product = Mma<Element, 16>;
  const int lane = hopper::lane_index();
  Product::Sums sums[STEP / 16] = {};
  _Pragma("unroll 1") for (int slice = 0; slice < ceil_div(HEAD_DIM, 16); ++slice) {
    const u32 own = hopper::swizzled<slab_row_bytes>(lane % 16, slice % 4 * 32 + lane / 16 * 16);
    const auto read = [&](auto tile, int row) {
      return Product::read(
          &hopper::shared_at<Chunk>(tile.address + slice / 4 * tile.slab_bytes + row * slab_row_bytes + own));
    };
    const Chunk left = read(queries, 16 * warp);
    TB_UNROLL for (int i = 0; i < STEP / 16; ++i)
      Product::multiply(sums[i], {left}, {read(keys, 16 * i)});
  }
  TB_UNROLL for (int e = 0; e < STEP / 2; ++e)
    scores[e] = sums[e / 8][e % 8];
}

TB_DEVICE void attend(const Problem& p, const Tile& tile, Buffers& buffers, const Turns& turns, int warp) {
  const Span& span = tile.span;
  const int steps = span.steps(tile_rows, STEP), warp_row = span.first + 16 * warp;
  const Scoring scoring = p.scoring();
  float output[value_columns / 2] = {}, factors[2];
  const auto shrink = [&] {
    TB_UNROLL for (int e = 0; e < value_columns / 2; ++e)
      output[e] *= factors[half_of(e)];
  };
  Softmax rows[2];
  TB_UNROLL for (int half = 0; half < 2; ++half)
    rows[half] =
        p.before_keys(first_head(p, tile) + span.head(warp_row + lane_row(half)), lane_column(0) == 0);
  if (steps > 0) {
    float scores[STEP / 2];
    u32 weights[STEP / 4];
    int key = span.first_step();
    buffers.q.wait_until_full();
    buffers.k.wait_until_full();
    start_scores(scores, buffers.queries(), warp / 4, buffers.keys());
    wait_for<0>(scores);
    buffers.k.release();
    if (steps == 1) buffers.q.release();
    mask(scores, span, warp_row, key);
    hopper::weigh<false>(scores, rows, factors, scoring);
    round_weights(weights, scores);
    _Pragma("unroll 1") for (int left = steps - 1; left > 0; --left) {
      const auto release_operands = [&] {
        buffers.k.release();
        if (left == 1) buffers.q.release();
      };
      key += STEP;
      buffers.k.wait_until_full();
      turns.take();
      start_scores(scores, buffers.queries(), warp / 4, buffers.keys());
      if constexpr (shrinking == Shrinking::late) shrink();
      buffers.v.wait_until_full();
      start_weighted_sum(output, weights, buffers.values());
      turns.pass();
      wait_for<1>(scores);
      if constexpr (shrinking != Shrinking::seldom) release_operands();
      mask(scores, span, warp_row, key);
      const bool rises =
          shrinking != Shrinking::seldom || !hopper::weigh_by_old_peaks<Element>(scores, rows, scoring);
      if (shrinking == Shrinking::seldom && rises) {
        score_again(scores, buffers.queries(), buffers.keys(), warp);
        mask(scores, span, warp_row, key);
      }
      if (rises) hopper::weigh<false>(scores, rows, factors, scoring);
      pin(scores);
      shrinking == Shrinking::seldom ? release_operands() : buffers.v.end_straight_code();
      wait_for<0>(output);
      buffers.v.release();
      round_weights(weights, scores);
      if (shrinking != Shrinking::late && rises) shrink();
    }
    if constexpr (shrinking == Shrinking::late) shrink();
    buffers.v.wait_until_full();
    if (key + STEP > span.other.count) buffers.values().clear_from(span.other.count - key);
    start_weighted_sum(output, weights, buffers.values());
    wait_for<0>(output);
    buffers.v.release();
  }

  const int head = first_head(p, tile);
  TB_UNROLL for (int half = 0; half < 2; ++half) {
    rows[half] = hopper::whole_row(rows[half]);
    factors[half] = rows[half].normalizer();
    const int row = warp_row + lane_row(half);
    if (LSE && row < span.own.count && lane_column(0) == 0)
      p.lse[p.lse_index(span.own.start + span.token(row), head + span.head(row))] = rows[half].log_sum_exp();
  }
  store_rows<value_columns - VALUE_DIM>(p.o, span, warp_row, head, output, factors);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(block_threads, 1)
    attention_hopper(TB_PARAMETERS(attention_hopper)) {
  const Problem p{TB_ARGUMENTS};
  const Dealing dealing(paired, sorted);
  Buffers buffers;
  if (threadIdx.x == 32 * own_warps) {
    hopper::prefetch_map(k_map);
    hopper::prefetch_map(q_map);
    hopper::prefetch_map(v_map);
  }
  await_predecessor();
  dealing.sort(p);
  __syncthreads();
  const int warp = hopper::warp_index();
  if (warp >= own_warps) {
    hopper::shrink_registers<WARPGROUPS == 2 ? 40 : 32>();
    load_tiles(p, buffers, {q_map, k_map, v_map}, dealing, warp);
  } else {
    hopper::grow_registers<WARPGROUPS == 2 ? 232 : 160>();
    const Turns turns(warp / 4);
    dealing.for_my_tiles(p, [&](const Tile& tile) { attend(p, tile, buffers, turns, warp); });
    turns.finish();
  }
}
