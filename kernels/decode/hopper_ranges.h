// Deals the keys out evenly, from lengths that only the device knows. The sequences' tiles of 64 keys are
// laid end to end and cut into equal ranges:
//
//   sequences   | 0             | 1 | 2                         | 3     |
//   ranges      | 0       | 1         | 2         | 3         | 4       |
//
// Where a range and a sequence meet is a segment. A sequence of several segments is split, and each leaves a
// part in the workspace. Only a range's first and last segments can, so a range has two places for parts.
#pragma once

#include "primitives/hopper/sync.h"
#include "problem.h"

namespace tb::decode {

inline constexpr int tile_keys = 64;
inline constexpr u32 all_lanes = ~0U;

struct Segment {
  int sequence, length, first_key, tiles;
  bool is_first;  // of its sequence
  int parts;      // this one and those after it
};

// Tells the joining kernel of a sequence whose parts are in the ranges from `first_range`.
struct alignas(16) Split {
  int sequence, first_range, parts;
};

TB_DEVICE int place_of_part(int range, bool is_first) { return 2 * range + is_first; }

// Before the kernel's predecessor has ended, what is read is only a guess, and must not stay in L1.
template <bool Early>
TB_DEVICE i32 read(const i32& entry) {
  if constexpr (!Early) return entry;
  i32 value;
  asm volatile("ld.relaxed.gpu.s32 %0, [%1];" : "=r"(value) : "l"(&entry));
  return value;
}

// The segments of one range. A whole warp uses it.
template <bool Early>
class Range {
 public:
  TB_DEVICE Range(const Problem& p, int range, int ranges, int least_tiles) : p_(p) {
    const int lane = hopper::lane_index(), batch = p.batch;
    int total = 0;
    _Pragma("unroll 4") for (int sequence = lane; sequence < batch; sequence += 32) total +=
        tiles(length(sequence));
    total = __reduce_add_sync(all_lanes, total);
    quota_ = max(least_tiles, ceil_div(total, ranges));
    skipped_ = range * quota_;
    left_ = min(quota_, total - skipped_);
    for (; sequence_ < batch && left_ > 0; sequence_ += 32) {
      const int own = sequence_ + lane < batch ? tiles(length(sequence_ + lane)) : 0;
      int end = own;
      TB_UNROLL for (int step = 1; step < 32; step *= 2) {
        const int before = __shfl_up_sync(all_lanes, end, step);
        if (lane >= step) end += before;
      }
      const int passed = __popc(__ballot_sync(all_lanes, end <= skipped_));
      if (passed < 32) {
        sequence_ += passed;
        skipped_ -= __shfl_sync(all_lanes, end - own, passed);
        break;
      }
      skipped_ -= __shfl_sync(all_lanes, end, 31);
    }
  }

  [[nodiscard]] TB_DEVICE bool has_more() const { return left_ > 0 && sequence_ < p_.batch; }

  TB_DEVICE Segment next() {
    const int keys = __shfl_sync(all_lanes, length(sequence_), 0), rest = max(1, tiles(keys) - skipped_);
    const Segment segment{sequence_,        keys,          (first_tile(keys) + skipped_) * tile_keys,
                          min(rest, left_), skipped_ == 0, 1 + ceil_div(max(0, rest - left_), quota_)};
    left_ -= rest;
    skipped_ = 0;
    ++sequence_;
    return segment;
  }

 private:
  TB_DEVICE int length(int sequence) const { return p_.length(read<Early>(p_.lengths[sequence])); }
  TB_DEVICE int first_tile(int length) const { return p_.first_key(length, 0) / tile_keys; }
  // An empty sequence has a tile too, so that some block writes its zeros.
  TB_DEVICE int tiles(int length) const { return max(1, ceil_div(length, tile_keys) - first_tile(length)); }

  const Problem& p_;
  int sequence_ = 0, quota_, skipped_, left_;
};

}  // namespace tb::decode
