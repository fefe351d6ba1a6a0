// A block's BLOCK_M x BLOCK_N tile of sums, shared out among WAVES_M x WAVES_N waves, and the moves that a
// schedule is made of. K is cut into slices of K_BYTES a row. One of the STAGES buffers in shared memory
// holds a slice of A's rows followed by one of B's:
//
//   global --fetch--> registers --commit--> stage --read--> fragments --multiply--> sums
//   global ---------------copy------------> stage
//
// Slices past the end read no memory and hold zeros, which keeps the loops free of tails.
#pragma once

#include "primitives/shared_tile.h"
#include "tile_loader.h"
#include "wave_sums.h"

namespace tb::gemm {

inline constexpr int block_threads = WAVES_M * WAVES_N * wave_size;

class BlockTile {
  static constexpr int row_chunks = K_BYTES / chunk_bytes;
  static constexpr int slice_k = row_chunks * chunk_k;
  static constexpr int wave_m = BLOCK_M / WAVES_M, wave_n = BLOCK_N / WAVES_N;
  using Layout = SharedLayout<row_chunks, SWIZZLE>;
  using ALoader = TileLoader<ARows, BLOCK_M, row_chunks, Layout, block_threads>;
  using BLoader = TileLoader<BRows, BLOCK_N, row_chunks, Layout, block_threads>;
  static_assert(scale != Scale::block || scale_block % slice_k == 0);

 public:
  using Sums = WaveSums<wave_m / MMA_SIZE, wave_n / MMA_SIZE>;
  using Fragments = Sums::Fragments;
  using BlockScales = Sums::BlockScales;
  static constexpr int steps = row_chunks / Fragment<Instruction>::step_chunks;  // of one slice
  static_assert(steps >= 1);

  // A slice on its way through registers.
  struct Fetched {
    ALoader a;
    BLoader b;
  };

  TB_DEVICE explicit BlockTile(const Problem& p)
      : work_(find_work<BLOCK_M, BLOCK_N, slice_k>(p)),
        wave_(wave_index()),
        a_(p, work_.row),
        b_(p, work_.column),
        sums_(p, work_, a_row(), b_row()) {}

  TB_DEVICE int wave() const { return wave_; }
  TB_DEVICE int slices() const { return work_.slices; }
  TB_DEVICE int k0(int slice) const { return work_.k_of(slice, slice_k); }
  TB_DEVICE Sums& sums() { return sums_; }
  TB_DEVICE const Sums& sums() const { return sums_; }

  TB_DEVICE void fetch(Fetched& fetched, int slice) const {
    fetched.a.fetch(a_, k0(slice), work_.k_end - k0(slice));
    fetched.b.fetch(b_, k0(slice), work_.k_end - k0(slice));
  }

  TB_DEVICE void commit(const Fetched& fetched, int stage) const {
    fetched.a.commit(a_tile(stage));
    fetched.b.commit(b_tile(stage));
  }

#if DIRECT
  TB_DEVICE void copy(int slice, int stage) const {
    const int k_left = work_.k_end - k0(slice);
    const int first = k_left > 0 ? k0(slice) : 0;  // NVIDIA wants a real address even for no bytes
    ALoader::copy(a_, first, k_left, a_tile(stage), wave_);
    BLoader::copy(b_, first, k_left, b_tile(stage), wave_);
    end_copy_group();
  }

  // Waits for this wave's share of all copies but those of the latest `Slices`.
  template <int Slices>
  TB_DEVICE void wait_for_copies_except() const {
    wait_for_copies<Slices, ALoader::copies + BLoader::copies>();
  }
#endif

  // Loads return in order, so ask for these before the fetch or copy that they should not wait for.
  TB_DEVICE BlockScales block_scales(int slice) const { return sums_.block_scales(k0(slice)); }

  TB_DEVICE Fragments read(int stage, int step) const {
    Fragments fragments;
    read_fragments<Layout>(fragments.b, a_tile(stage), BLOCK_M + b_row(), step);
    read_fragments<Layout>(fragments.a, a_tile(stage), a_row(), step);
    return fragments;
  }

  TB_DEVICE void multiply(const Fragments& fragments, const BlockScales& scales) {
    sums_.multiply(fragments, scales);
  }

  TB_DEVICE void store() const { sums_.store(); }

 private:
  static TB_DEVICE Chunk* a_tile(int stage) {
    return shared_stage<(BLOCK_M + BLOCK_N) * Layout::pitch, STAGES>(stage);
  }
  static TB_DEVICE Chunk* b_tile(int stage) { return a_tile(stage) + BLOCK_M * Layout::pitch; }
  TB_DEVICE int a_row() const { return wave_ / WAVES_N * wave_m; }
  TB_DEVICE int b_row() const { return wave_ % WAVES_N * wave_n; }

  Work work_;
  int wave_;
  ARows a_;
  BRows b_;
  Sums sums_;
};

}  // namespace tb::gemm
