// One interface to the matrix instructions: MFMA on CDNA, WMMA on RDNA, and mma.sync on NVIDIA from sm_80.
//
// Mma<T, Size, Wide> adds X * Y^T to a Size x Size tile of sums, where the rows of X and Y run along k. The
// order of k within a dot product is free as long as both operands agree, so whatever order an instruction
// defines, a lane is simply given 16-byte chunks of one row, and `multiply` issues as many instructions as
// those chunks feed. An Mma has:
//
//   groups         sets of Size lanes that hold different k
//   lane_chunks    chunks a lane: its c-th is chunk `group + c * groups` of row `lane % Size`
//   read(p)        a lane's chunk from shared memory; the whole wave calls it
//   Sums, count    a lane's sums, and how many they are
//   row, column    the rows of X and of Y that sum e of a lane belongs to
//   run            sums come in runs of this many consecutive columns of one row
//   multiply(sums, x, y)
//
// `Wide` picks gfx950's instructions of twice the depth or more. has_mma<T> says whether the target has the
// type.
#pragma once

#include "primitives/block.h"
#include "primitives/vectors.h"

#if TUNEBOOK_CUDA
#include "primitives/matrix_nvidia.h"
#elif defined(__GFX9__)
#include "primitives/matrix_cdna.h"
#else
#include "primitives/matrix_rdna.h"
#endif

namespace tb {

// A lane's share of Size rows, for one call of `multiply`.
template <class Mma>
struct Fragment {
  static constexpr int step_chunks = Mma::groups * Mma::lane_chunks;  // of each row, over the whole wave
  Chunk chunks[Mma::lane_chunks];
};

// Step `step` along k of Count * Size rows of a tile in shared memory, from row `first`, a multiple of 16.
template <class Layout, class Mma, int Count>
TB_DEVICE void read_fragments(Fragment<Mma> (&fragments)[Count], const Chunk* tile, int first, int step) {
  const int lane = lane_index();
  TB_UNROLL for (int c = 0; c < Mma::lane_chunks; ++c) {
    const int chunk = step * Fragment<Mma>::step_chunks + c * Mma::groups + lane / Mma::size % Mma::groups;
    int offset = (first * Layout::pitch + Layout::index(lane % Mma::size, chunk)) * chunk_bytes;
#ifdef __AMDGCN__
    // Left to split this sum, the compiler loses track of which stage is read, and waits for every direct
    // copy.
    asm("" : "+v"(offset));
#endif
    const auto* own = reinterpret_cast<const Chunk*>(reinterpret_cast<const char*>(tile) + offset);
    TB_UNROLL for (int i = 0; i < Count; ++i)
      fragments[i].chunks[c] = Mma::read(own + i * Mma::size * Layout::pitch);
  }
}

}  // namespace tb
