// What attention's Hopper kernels share. A block has WARPGROUPS warpgroups that own 64 rows each, and one
// more whose first warp only loads. The copy engine lays a tile of Rows x Width out as slabs of 64 columns,
// each Rows x 128 bytes and swizzled. wgmma reads that one layout both ways: along the columns for scores,
// and along the rows for weighted sums, whose weights come straight from registers. Where a head ends inside
// a slab, the copy engine fills the rest with zeros.
#pragma once

#include "primitives/hopper/ring.h"
#include "primitives/hopper/tma.h"
#include "primitives/hopper/weights.h"
#include "primitives/hopper/wgmma.h"
#include "schedule.h"

namespace tb::attention {

using hopper::Barrier, hopper::Four, hopper::half_of, hopper::lane_column, hopper::lane_row, hopper::pin,
    hopper::SharedAddress, hopper::SharedOperand, hopper::TensorMap;

inline constexpr int tile_rows = 64 * WARPGROUPS, own_warps = 4 * WARPGROUPS,
                     block_threads = 32 * own_warps + 128;
inline constexpr int slab_columns = 64, slab_row_bytes = 128;

// Shared memory: the barriers, each warp's 16 rows of a slab on their way out if there is room for OUTGOING,
// and then the tiles.
inline constexpr int barrier_bytes = 1024, outgoing_bytes = OUTGOING * 16 * slab_row_bytes;
inline constexpr int first_tile_offset = barrier_bytes + own_warps * outgoing_bytes;

template <int Rows, int Width>
struct SharedTile {
  static constexpr int slabs = ceil_div(Width, slab_columns);
  static constexpr int slab_bytes = Rows * slab_row_bytes, bytes = slabs * slab_bytes;
  SharedAddress address;

  TB_DEVICE void load(const TensorMap& map, int token, int head, Barrier done) const {
    TB_UNROLL for (int slab = 0; slab < slabs; ++slab) {
      hopper::load_box(address + slab * slab_bytes, map, {slab * slab_columns, token, head}, done,
                       hopper::cache_policy(false));
    }
  }

  // Rows past the end of a sequence get no weight, but zero times NaN would still spoil the sums. Each
  // warpgroup clears them for itself.
  TB_DEVICE void clear_from(int row) const {
    for (int offset = row * slab_row_bytes + threadIdx.x % 128 * 16; offset < slab_bytes;
         offset += 128 * 16) {
      TB_UNROLL for (int slab = 0; slab < slabs; ++slab) {
        hopper::shared_at<Four<u32>>(address + slab * slab_bytes + offset) = {};
      }
    }
    hopper::publish_to_copies();
    hopper::sync_named(1 + WARPGROUPS + threadIdx.x / 128, 128);
  }
};

// One of a block's rings, whose barriers lie 128 bytes apart. With `ByLanes`, all lanes of the loader fill
// it.
template <int Stages, bool ByLanes = false>
struct Queue : hopper::BasicRing<hopper::CountingPosition<Stages>, ByLanes> {
  using Ring = typename Queue::BasicRing;

  TB_DEVICE explicit Queue(int number) : Ring(hopper::dynamic_shared() + number * 128) {
    Ring::init(ByLanes ? 32 : 1, own_warps);
  }

  TB_DEVICE void release() {
    Ring::release(Ring::stage());
    Ring::advance();
  }
};

// With TURNS the warpgroups issue their products in turn, so that one has the tensor cores while
// another has the exponentials.
class Turns {
 public:
  TB_DEVICE explicit Turns(int warpgroup) : warpgroup_(warpgroup) {
    if (warpgroup == WARPGROUPS - 1) pass();
  }
  TB_DEVICE void take() const {
    if constexpr (TURNS) hopper::sync_named(1 + warpgroup_, 256);
  }
  TB_DEVICE void pass() const {
    if constexpr (TURNS) hopper::arrive_named(warpgroup_ == WARPGROUPS - 1 ? 1 : 2 + warpgroup_, 256);
  }
  TB_DEVICE void finish() const {
    if (warpgroup_ == 0) take();
  }

 private:
  int warpgroup_;
};

// Starts scores = (this warpgroup's rows of own) * other^T.
template <int Step, int Width>
TB_DEVICE void start_scores(float (&scores)[Step / 2], SharedTile<tile_rows, Width> own, int warpgroup,
                            SharedTile<Step, Width> other) {
  const SharedOperand<false> left(own.address + warpgroup * 64 * slab_row_bytes), right(other.address);
  pin(scores);
  hopper::wgmma_begin();
  TB_UNROLL for (int slice = 0; slice < ceil_div(Width, 16); ++slice) {
    hopper::wgmma<Element>(scores, left.at(slice / 4 * own.slab_bytes, slice % 4),
                           right.at(slice / 4 * other.slab_bytes, slice % 4), slice > 0);
  }
  hopper::wgmma_commit();
}

// Sums of one product, rounded, are in the very layout of the next one's left operand.
template <int Count>
TB_DEVICE void round_weights(u32 (&weights)[Count], const float (&scores)[2 * Count]) {
  TB_UNROLL for (int i = 0; i < Count; ++i)
    weights[i] = pack_pair<Element>(scores[2 * i], scores[2 * i + 1]);
}

// wgmma with the left operand in registers and the right one transposed.
template <int Count>
TB_DEVICE void add_weighted_rows(float (&sums)[Count], Four<u32> held, u64 right) {
  u64 left = 0;
  u32 add = 1;
  // clang-format off
#define TB_WEIGHTED(N, KIND) TB_WGMMA(N, KIND, TB_FLOATS, "{%0, %1, %2, %3}, %5, add, 1, 1, 1")
#define TB_WEIGHTED_IF(N)                                                                          \
  if constexpr (Count == N / 2 && is_same<Element, bf16>) TB_WEIGHTED(N, "k16.f32.bf16.bf16");     \
  if constexpr (Count == N / 2 && is_same<Element, f16>) TB_WEIGHTED(N, "k16.f32.f16.f16");
  TB_WEIGHTED_IF(16) TB_WEIGHTED_IF(32) TB_WEIGHTED_IF(48) TB_WEIGHTED_IF(64)
  TB_WEIGHTED_IF(80) TB_WEIGHTED_IF(96) TB_WEIGHTED_IF(112) TB_WEIGHTED_IF(128)
  TB_WEIGHTED_IF(144) TB_WEIGHTED_IF(160) TB_WEIGHTED_IF(176) TB_WEIGHTED_IF(192)
  TB_WEIGHTED_IF(208) TB_WEIGHTED_IF(224) TB_WEIGHTED_IF(240) TB_WEIGHTED_IF(256)
  // clang-format on
}

// Starts sums += weights * other.
template <int Step, int Width>
TB_DEVICE void start_weighted_sum(float (&sums)[Width / 2], u32 (&weights)[Step / 4],
                                  SharedTile<Step, Width> other) {
  SharedOperand<true> right(other.address);
  constexpr u64 between_slabs = 0x3fffULL << 16;  // the descriptor's field
  right.descriptor = (right.descriptor & ~between_slabs) | static_cast<u64>(other.slab_bytes) >> 4 << 16;
  pin(sums);
  pin(weights);
  hopper::wgmma_begin();
  TB_UNROLL for (int slice = 0; slice < Step / 16; ++slice) {
    const u32* words = weights + 4 * slice;
    add_weighted_rows(sums, {words[0], words[1], words[2], words[3]}, right.at(0, slice).descriptor);
  }
  hopper::wgmma_commit();
}

// Waits for all but the latest `Pending` products, among them the one into `sums`.
template <int Pending, int Count>
TB_DEVICE void wait_for(float (&sums)[Count]) {
  hopper::wgmma_wait<Pending>();
  pin(sums);
}

template <int Count>
TB_DEVICE void mask(float (&scores)[Count], const Span& span, int warp_row, int other_row) {
  if (span.all_meet(warp_row, 16, other_row, 2 * Count)) return;
  TB_UNROLL for (int half = 0; half < 2; ++half) {
    const int row = warp_row + lane_row(half), origin = other_row + lane_column(0);
    const int begin = span.begin(row) - origin, end = span.end(row) - origin;
    TB_UNROLL for (int e = 0; e < Count; ++e) {
      const int column = e / 4 * 8 + e % 2;
      if (half_of(e) == half && (column < begin || column >= end)) scores[e] = minus_infinity();
    }
  }
}

// A warp's 16 rows pass through shared memory a slab at a time, and leave as whole lines, or else go in
// pairs. The last `Padding` columns stay behind.
template <int Padding = 0, int Count>
TB_DEVICE void store_rows(const Heads& to, const Span& span, int warp_row, int head,
                          const float (&sums)[Count], const float (&factors)[2]) {
  constexpr int width = 2 * Count - Padding;
  const int lane = hopper::lane_index();
  if constexpr (!OUTGOING) {
    TB_UNROLL for (int half = 0; half < 2; ++half) {
      if (warp_row + lane_row(half) >= span.own.count) continue;
      Element* const row = span.own_row(to, warp_row + lane_row(half), head) + lane_column(0);
      TB_UNROLL for (int e = 2 * half; e < width / 2; e += 4) {
        *reinterpret_cast<u32*>(row + e / 4 * 8) =
            pack_pair<Element>(sums[e] * factors[half], sums[e + 1] * factors[half]);
      }
    }
    return;
  }
  const SharedAddress buffer = hopper::dynamic_shared() + barrier_bytes + threadIdx.x / 32 * outgoing_bytes;
  Element* const first = span.own_row(to, warp_row + lane / 8, head) + lane % 8 * 8;
  TB_UNROLL for (int slab = 0; slab < ceil_div(Count, 32); ++slab) {
    __syncwarp();
    TB_UNROLL for (int j = 0; j < 4; ++j) {
      if (32 * slab + 8 * j >= Count) continue;
      Four<u32> words;
      TB_UNROLL for (int i = 0; i < 4; ++i) {
        const float* pair = sums + 32 * slab + 8 * j + 2 * i;
        words.at[i] = pack_pair<Element>(pair[0] * factors[i % 2], pair[1] * factors[i % 2]);
      }
      hopper::store_matrices(buffer + hopper::swizzled<slab_row_bytes>(lane % 16, 32 * j + lane / 16 * 16),
                             words);
    }
    __syncwarp();
    TB_UNROLL for (int row = 0; row < 16; row += 4) {
      if (warp_row + row + lane / 8 >= span.own.count) continue;
      if (width % slab_columns != 0 && slab * slab_columns + lane % 8 * 8 >= width) continue;
      Element* const own = is_paged ? span.own_row(to, warp_row + row + lane / 8, head) + lane % 8 * 8
                                    : first + row * to.token_stride;
      *reinterpret_cast<uint4*>(own + slab * slab_columns) =
          hopper::shared_at<uint4>(buffer + hopper::swizzled<slab_row_bytes>(row + lane / 8, lane % 8 * 16));
    }
  }
}

}  // namespace tb::attention
