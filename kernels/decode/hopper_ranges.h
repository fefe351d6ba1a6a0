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

// A range has at least `least_tiles`. Changing sequences takes as long as `gap` tiles, so they lie that far
// apart.
struct Deal {
  int ranges;
  int each;  // whole ranges for each sequence, or with more sequences than ranges, the reverse
  int least_tiles, gap;
};

struct Segment {
  int sequence, length, first_key, tiles;
  bool is_first;  // of its sequence
  int parts;      // this one and those after it

  TB_DEVICE bool is_whole() const { return is_first && parts == 1; }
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

TB_DEVICE int first_tile(const Problem& p, int length) { return p.first_key(length, 0) / tile_keys; }
// An empty sequence has a tile too, so that some block writes its zeros.
TB_DEVICE int tiles_of(const Problem& p, int length) {
  return max(1, ceil_div(length, tile_keys) - first_tile(p, length));
}

// The segments of one range. A whole warp uses it.
template <bool Early>
class Range {
 public:
  TB_DEVICE Range(const Problem& p, int range, const Deal& deal) : p_(p), gap_(deal.gap) {
    choose_quota(deal);
    left_ = quota_;
    seek(range * quota_);
  }

  [[nodiscard]] TB_DEVICE bool has_more() const { return left_ > 0 && sequence_ < p_.batch; }

  TB_DEVICE Segment next() {
    const int keys = __shfl_sync(all_lanes, length(sequence_), 0), rest = max(1, tiles(keys) - skipped_);
    const Segment segment{sequence_,        keys,          (first_tile(p_, keys) + skipped_) * tile_keys,
                          min(rest, left_), skipped_ == 0, 1 + ceil_div(max(0, rest - left_), quota_)};
    left_ -= room(tiles(keys)) - skipped_;
    skipped_ = 0;
    ++sequence_;
    return segment;
  }

 private:
  TB_DEVICE int length(int sequence) const { return p_.length(read<Early>(p_.lengths[sequence])); }
  TB_DEVICE int tiles(int length) const { return tiles_of(p_, length); }
  TB_DEVICE int room(int tiles) const { return pitch_ > 0 ? pitch_ : tiles + gap_; }

  // If it makes the ranges no longer, all sequences get equal room that lines up with them. Fewer are split.
  TB_DEVICE void choose_quota(const Deal& deal) {
    const u32 batch = p_.batch, ranges = deal.ranges;
    u32 total = 0, longest = 1;
    _Pragma("unroll 4") for (u32 sequence = hopper::lane_index(); sequence < batch; sequence += 32) {
      const u32 own = tiles(length(sequence));
      total += own + gap_;
      longest = max(longest, own);
    }
    total = __reduce_add_sync(all_lanes, total);
    longest = __reduce_max_sync(all_lanes, longest);
    const u32 least = deal.least_tiles, even = max(least, ceil_div(total - gap_, ranges));
    const bool few = batch <= ranges;
    const u32 each = deal.each;
    const u32 lined_up = few ? max(least, ceil_div(longest, each)) : each * (longest + gap_);
    quota_ = min(even, lined_up);
    if (lined_up <= even) pitch_ = few ? each * lined_up : longest + gap_;
  }

  TB_DEVICE void seek(int start) {
    const int lane = hopper::lane_index();
    for (; sequence_ < p_.batch; sequence_ += 32) {
      const bool exists = sequence_ + lane < p_.batch;
      const int own_tiles = exists ? tiles(length(sequence_ + lane)) : 0,
                own_room = exists ? room(own_tiles) : 0;
      int end = own_room;
      TB_UNROLL for (int step = 1; step < 32; step *= 2) {
        const int before = __shfl_up_sync(all_lanes, end, step);
        if (lane >= step) end += before;
      }
      const int passed = __popc(__ballot_sync(all_lanes, end - own_room + own_tiles <= start));
      if (passed < 32) {
        sequence_ += passed;
        start -= __shfl_sync(all_lanes, end - own_room, passed);
        break;
      }
      start -= __shfl_sync(all_lanes, end, 31);
    }
    left_ += min(start, 0);  // the range starts in a gap
    skipped_ = max(start, 0);
  }

  const Problem& p_;
  int gap_, pitch_ = 0, quota_;
  int sequence_ = 0, skipped_, left_;  // in tiles: of this sequence, and of the range
};

}  // namespace tb::decode
