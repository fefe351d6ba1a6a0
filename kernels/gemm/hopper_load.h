// The one thread of a block that fills the ring. Blocks of a cluster that need the same tile of an operand
// each fetch a share of it and multicast that to the others.
#pragma once

#include "hopper_tile.h"

namespace tb::gemm {

struct InputMaps {
  const TensorMap &a, &a_edge, &b, &b_edge, &scales, &zeros;

  TB_DEVICE void prefetch(const Schedule& schedule) const {
    prefetch_map(b);
    prefetch_map(!trans_a && static_cast<int>(schedule.m) * schedule.cluster_n < TILE_M ? a_edge : a);
    if constexpr (copies_scales) prefetch_map(scales);
    if constexpr (copies_scales && has_zero_points) prefetch_map(zeros);
  }
};

// The copy engine takes most of a microsecond to start. So `Threads` other threads ask L2 for the start of a
// block's first rows of B. A constant B is paced instead; see Loader::begin.
template <int Threads>
TB_DEVICE void prefetch_first_lines(const Problem& p, const Tile& tile, int first_step, u32 thread) {
  if (CONSTANT_B || trans_b || thread >= Threads) return;
  constexpr int row_lines = 256 / TILE_N;
  TB_UNROLL for (int first = 0; first < row_lines * TILE_N; first += Threads) {
    const u32 line = first + thread;
    const int at = first_step * packed_row_bytes + line % row_lines * 128;
    const i64 row = tile.batch * p.b_batch_stride + b_row(p, tile, line / row_lines) * p.ldb;
    if (line < row_lines * TILE_N && at < static_cast<int>(p.k) / 8 * bits_of<B>) {
      asm volatile(
          "prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(p.b) + (row * bits_of<B> >> 3) + at));
    }
  }
}

// This block's share of `Rows` rows of one slab: some of the rows or, transposed, some of the k of each
// square.
//
// The copy engine takes about four times as long to make up a row of zeros as to fetch a real one. So rows
// past the edge are not asked for: the last share has a map of its own, with a shorter box. What the stage
// holds in their place reaches only sums that are never stored.
template <int Rows, bool Transposed>
struct Share {
  int size, first;
  u16 receivers = 0;

  // The `count` sharers have ranks `stride` apart, from `first_rank`, and this block is number `index`.
  TB_DEVICE Share(int index, int count, int first_rank, int stride)
      : size((Transposed ? slab_k : Rows) >> (__ffs(count) - 1)), first(size * index) {
#pragma unroll 1
    for (int i = 0; count > 1 && i < count; ++i) receivers |= 1 << (first_rank + i * stride);
  }

  // These take the rows from the tile's first to the edge. The map is null if the share lies past it.
  TB_DEVICE const TensorMap* map(int rows_left, const TensorMap& whole, const TensorMap& edge) const {
    return Transposed || rows_left >= first + size ? &whole : rows_left > first ? &edge : nullptr;
  }
  static TB_DEVICE int missing_rows(int rows_left) {
    return Transposed ? 0 : Rows - max(0, min(rows_left, Rows));
  }

  // Calls visit(offset in the slab, corner) for each box.
  template <class Visit>
  TB_DEVICE void for_boxes(int row, int k, int batch, Visit visit) const {
    if constexpr (Transposed) {
      TB_UNROLL for (int square = 0; square < Rows; square += 64) {
        visit((square + first) * slab_bytes, Corner{row + square, k + first, batch});
      }
    } else {
      visit(first * slab_bytes, Corner{k, row + first, batch});
    }
  }
};

class Loader {
 public:
  TB_DEVICE Loader(const InputMaps& maps, const Problem& p, const Schedule& schedule, const Place& place)
      : maps_(maps),
        m_(p.m),
        out_n_(p.out_n()),
        early_steps_(schedule.early_steps),
        prefetch_steps_(schedule.prefetch_steps),
        step_clocks_(schedule.step_clocks),
        a_(place.n, schedule.cluster_n, place.first_peer + place.m, schedule.cluster_m),
        b_(place.m, schedule.cluster_m, place.first_peer + place.n * schedule.cluster_m, 1),
        a_policy_(cache_policy(false)),
        b_policy_(cache_policy(schedule.stream_b)) {}

  // The loader's whole warp calls this. Naming the tile keeps the compiler from working it out afterwards.
  TB_DEVICE void wait_until_made(const Ring& ring, const Tile& tile) const {
    asm volatile("" ::"r"(tile.m), "r"(tile.n), "h"(a_.receivers), "h"(b_.receivers), "l"(b_policy_.bits),
                 "l"(a_map(tile)));
    ring.wait_until_made();
  }

  // Waits for the previous kernel, and keeps memory busy meanwhile: the first steps of a constant B go
  // straight into the ring, and those after them into L2. Gives the first step that is left to `load`.
  //
  // Early loads go at the memory's own pace, and stop once the inputs are ready. Asked for all at once, they
  // would delay the small kernels before this one, and then A, which queues behind them.
  TB_DEVICE int begin(Ring& ring, const Tile& tile, int first_step, int end_step) const {
    if (a_map(tile) == &maps_.a_edge) prefetch_map(maps_.a_edge);
    u32 due = clock();
    const auto is_still_early = [&] {
      if constexpr (!CONSTANT_B) return true;
      while (!Ring::inputs_ready().has_ended(0)) {
        if (static_cast<int>(static_cast<u32>(clock()) - due) < 0) continue;
        due += step_clocks_;
        return true;
      }
      return false;
    };
    const int end_of_ring = CONSTANT_B ? min(first_step + early_steps_, end_step) : first_step;
    int next_step = first_step;
#pragma unroll 1
    for (Ring ahead = ring; next_step < end_of_ring && is_still_early(); ++next_step, ahead.advance())
      load_b(ahead, tile, next_step);
    const auto prefetch = [&](int, const TensorMap& map, Corner at) { prefetch_box(map, at, b_policy_); };
#pragma unroll 1
    for (int step = next_step; step < min(next_step + prefetch_steps_, end_step) && is_still_early();
         ++step) {
      for_b_boxes(tile, step, prefetch);
      for_group_boxes(tile, step, prefetch);
    }
    wait_for_predecessor();
#pragma unroll 1
    for (int step = first_step; step < next_step; ++step, ring.advance()) load_a(ring, tile, step);
    return next_step;
  }

  TB_DEVICE void load(Ring& ring, const Tile& tile, int first_step, int end_step) const {
#pragma unroll 1
    for (int step = first_step; step < end_step; ++step, ring.advance()) {
      load_b(ring, tile, step);
      load_a(ring, tile, step);
    }
  }

  // The next kernel starts only now, so that its prefetch fills the gap that follows the last load.
  static TB_DEVICE void finish(Ring& ring) {
    let_successor_start();
    ring.drain();
  }

 private:
  // Claims the stage, which is full only when A has arrived too.
  TB_DEVICE void load_b(const Ring& ring, const Tile& tile, int step) const {
    const int missing_rows =
        a_.missing_rows(m_ - tile.m) + (widens_weights ? 0 : parts * b_.missing_rows(out_n_ - tile.n));
    const Barrier full = ring.claim(step_bytes - missing_rows * SLABS * slab_bytes);
    const SharedAddress stage = Ring::memory(ring.stage());
    for_b_boxes(tile, step, [&](int offset, const TensorMap& map, Corner at) {
      load_box(stage + offset, map, at, full, b_policy_, b_.receivers);
    });
    for_group_boxes(tile, step, [&](int offset, const TensorMap& map, Corner at) {
      load_box(stage + offset, map, at, full, b_policy_);
    });
  }

  TB_DEVICE void load_a(const Ring& ring, const Tile& tile, int step) const {
    const TensorMap* const a = a_map(tile);
    if (a == nullptr) return;
    TB_UNROLL for (int slab = 0; slab < SLABS; ++slab) {
      const SharedAddress to = Ring::memory(ring.stage()) + slab * TILE_M * slab_bytes;
      a_.for_boxes(tile.m, step * step_k + slab * slab_k, tile.batch, [&](int offset, Corner at) {
        load_box(to + offset, *a, at, ring.full(), a_policy_, a_.receivers);
      });
    }
  }

  TB_DEVICE const TensorMap* a_map(const Tile& tile) const {
    return a_.map(m_ - tile.m, maps_.a, maps_.a_edge);
  }

  template <class Visit>
  TB_DEVICE void for_b_boxes(const Tile& tile, int step, Visit visit) const {
    const TensorMap* const b = widens_weights ? &maps_.b : b_.map(out_n_ - tile.n, maps_.b, maps_.b_edge);
    if (b == nullptr) return;
    TB_UNROLL for (int part = 0; part < parts; ++part) {
      const int row = part * out_n_ + tile.n;
      if constexpr (widens_weights) {
        visit(b_offset + part * part_n * packed_row_bytes, *b,
              Corner{step * packed_row_bytes, row, tile.batch});
      } else {
        TB_UNROLL for (int slab = 0; slab < SLABS; ++slab) {
          b_.for_boxes(row, step * step_k + slab * slab_k, tile.batch, [&](int offset, Corner at) {
            visit(b_offset + (slab * TILE_N + part * part_n) * slab_bytes + offset, *b, at);
          });
        }
      }
    }
  }

  template <class Visit>
  TB_DEVICE void for_group_boxes(const Tile& tile, int step, Visit visit) const {
    TB_UNROLL for (int part = 0; copies_scales && part < parts; ++part) {
      const Corner at{part * out_n_ + tile.n, step * step_groups, tile.batch};
      visit(scale_offset + part * scale_part_pitch, maps_.scales, at);
      if constexpr (has_zero_points) visit(zero_offset + part * zero_part_pitch, maps_.zeros, at);
    }
  }

  InputMaps maps_;
  int m_, out_n_, early_steps_, prefetch_steps_, step_clocks_;
  Share<TILE_M, trans_a> a_;
  Share<part_n, trans_b> b_;
  CachePolicy a_policy_, b_policy_;
};

}  // namespace tb::gemm
