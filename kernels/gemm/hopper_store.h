// How a persistent block stores a tile while it goes on to the next. The sums pass through shared memory, and
// the copy engine writes C.
#pragma once

#include "epilogue.h"
#include "hopper_tile.h"

namespace tb::gemm {

#if !SWAP

// Each warp stores its own 16 rows, STORE_BYTES of each at a time, through STORE_BUFFERS small buffers.
class TileStore {
 public:
  TB_DEVICE TileStore(const TensorMap& map, const Schedule& schedule, int warp)
      : map_(map), buffers_(Ring::memory(schedule.stages) + warp * STORE_BUFFERS * buffer_bytes) {}

  TB_DEVICE void store(const Problem& p, const Tile& tile, Ring&, int row, const Sum (&sums)[TILE_N / 2]) {
    constexpr bool reads_by_column = scale == Scale::token_channel || has_bias || has_residual;
    const bool ragged = reads_by_column && tile.n + part_n > p.out_n();
    TB_UNROLL for (int first = 0; first < part_n; first += columns) {
      float values[columns / 2];
      if (ragged) {
        finish<true>(values, p, tile, row, first, sums);
      } else {
        finish<false>(values, p, tile, row, first, sums);
      }
      if (lane_index() == 0) wait_for_stores<STORE_BUFFERS - 1>();
      __syncwarp();
      const SharedAddress buffer = buffers_ + next_++ % STORE_BUFFERS * buffer_bytes;
      write<Out>(buffer, values);
      publish_to_copies();
      __syncwarp();
      if (lane_index() == 0) store_box(map_, {tile.n + first, tile.m + row, tile.batch}, buffer);
    }
  }

 private:
  static constexpr int columns = STORE_BYTES / sizeof(Out);
  static constexpr int buffer_bytes = 16 * STORE_BYTES;

  // Past the edge of C, it reads the scales of valid elements, and the copy drops the result.
  template <bool Ragged>
  static TB_DEVICE void finish(float (&values)[columns / 2], const Problem& p, const Tile& tile, int row,
                               int first, const Sum (&sums)[TILE_N / 2]) {
    const i64 lane_column = tile.n + lane_index() % 4 * 2;
    TB_UNROLL for (int j = 0; j < columns / 2; ++j) {
      const int token = min(tile.m + row + j / 2 % 2 * 8 + lane_index() / 4, static_cast<int>(p.m) - 1);
      const i64 column = lane_column + (first + j / 4 * 8 + j % 2);
      const int sum = first / 2 + j;
      values[j] = output_value(p, token, Ragged && column >= p.out_n() ? 0 : column, sums[sum],
                               sums[gated ? sum + part_n / 2 : sum]);
    }
  }

  template <class T>
  static TB_DEVICE void write(SharedAddress buffer, const float (&values)[columns / 2]) {
    const int lane = lane_index();
    if constexpr (sizeof(T) == 2) {
      TB_UNROLL for (int j = 0; j < columns / 2; j += 8) {
        Four<u32> words;
        TB_UNROLL for (int i = 0; i < 4; ++i)
          words.at[i] = pack_pair<T>(values[j + 2 * i], values[j + 2 * i + 1]);
        store_matrices(buffer + swizzled<STORE_BYTES>(lane % 16, 4 * j + lane / 16 * 16), words);
      }
    } else {
      TB_UNROLL for (int j = 0; j < columns / 2; j += 2) {
        const u32 offset = swizzled<STORE_BYTES>(j / 2 % 2 * 8 + lane / 4, j / 4 * 32 + lane % 4 * 8);
        shared_at<float2>(buffer + offset) = {values[j], values[j + 1]};
      }
    }
  }

  const TensorMap& map_;
  SharedAddress buffers_;
  u32 next_ = 0;
};

#else

// A warp's sums are a few columns of C, and the stages leave no room for buffers. So the stage after a tile's
// last step stays unloaded, and takes the whole tile as boxes of [TILE_M][128 bytes]. One more warp sends
// those and releases the stage. A tile must go round the ring, so that no two wait at `written` at once.
class TileStore {
 public:
  TB_DEVICE TileStore(const TensorMap& map, const Schedule&, int) : map_(map) {}

  TB_DEVICE void store(const Problem& p, const Tile& tile, Ring& ring, int row,
                       const Sum (&sums)[TILE_M / 2]) const {
    constexpr int halves = 2 / parts;  // a matrix is eight tokens of one half of the warp's rows
    const int lane = lane_index(), own_column = half_row(row, lane / 8 % halves);
    const SharedAddress box = Ring::memory(ring.wait_until_full()) + own_column / box_columns * box_bytes;
    const SharedAddress first =
        box + swizzled<128>(lane / 8 / halves * 8 + lane % 8, own_column % box_columns * sizeof(Out));
    TB_UNROLL for (int four = 0; four < TILE_M / 8 * halves; four += 4) {
      Four<u32> words;
      TB_UNROLL for (int i = 0; i < 4; ++i) {
        const int eight = (four + i) / halves, half = i % halves;
        const int column = min(tile.n + half_row(row, half) + lane / 4, static_cast<int>(p.out_n()) - 1);
        const auto value = [&](int e) {
          const int token = min(tile.m + 8 * eight + lane % 4 * 2 + e, static_cast<int>(p.m) - 1);
          return output_value(p, token, column, sums[4 * eight + 2 * half + e], sums[4 * eight + 2 + e]);
        };
        words.at[i] = pack_pair<Out>(value(0), value(1));
      }
      store_transposed(first + four / halves * 8 * 128, words);
    }
    publish_to_copies();
    arrive_named(written, threads);
    ring.advance();
  }

  TB_DEVICE void send(const Tile& tile, Ring& ring) const {
    sync_named(written, threads);
    if (lane_index() == 0) {
      TB_UNROLL for (int box = 0; box < part_n / box_columns; ++box)
        store_box(map_, {tile.n + box * box_columns, tile.m, tile.batch},
                  Ring::memory(ring.stage()) + box * box_bytes);
      wait_for_stores<0>();
    }
    __syncwarp();
    TB_UNROLL for (int warp = 0; warp < 4 * WARPGROUPS; ++warp)
      ring.release(ring.stage());
    ring.advance();
  }

 private:
  static constexpr int box_columns = 128 / sizeof(Out), box_bytes = TILE_M * 128;
  static constexpr int written = 1, threads = WARPGROUPS * warpgroup_threads + 32;
  static_assert(row_blocks == 1 && part_n / box_columns * box_bytes <= STAGE_BYTES);

  const TensorMap& map_;
};

#endif

}  // namespace tb::gemm
