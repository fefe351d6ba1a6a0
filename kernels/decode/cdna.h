// What the decode kernels for CDNA share. They take keys in strips: up to 16 neighbours in one page, so that
// a strip has one address, and the range check of its Window gives zeros for the keys that it lacks.
#pragma once

#include "primitives/cdna_softmax.h"
#include "primitives/window.h"
#include "splits.h"

namespace tb::decode {

using namespace cdna;

struct Keys {
  int begin, end;

  // One of `parts` equal ranges, which meet at multiples of 16.
  TB_DEVICE Keys part(int index, int parts) const {
    const int origin = begin & -16, each = wave_uniform(ceil_div(ceil_div(end - origin, 16), parts) * 16);
    return {index == 0 ? begin : origin + index * each, smaller(end, origin + (index + 1) * each)};
  }
};

struct Strip {
  int first_key, keys, slot;
  i32 entry;  // of the page table. It is on its way until `window` needs it

  TB_DEVICE Window window(const Problem& p, const Cache& cache, int kv_head) const {
    const int given = wave_uniform(entry);
    const u32 page = smaller<int>(given < 0 ? 0 : given, p.all_pages - 1),
              pitch = cache.slot_stride * sizeof(Stored);
    return Window(reinterpret_cast<const char*>(cache.at(page, 0, kv_head)) + u64{pitch} * u32(slot),
                  keys * pitch);
  }
};

// Cuts a range of keys into strips. After the last come empty ones.
class Strips {
 public:
  TB_DEVICE Strips(const Problem& p, int sequence, Keys keys)
      : table_(&p.table_entry(sequence, 0)),
        page_size_(p.page_size),
        key_(keys.begin),
        end_(keys.end < keys.begin ? keys.begin : keys.end),
        index_(wave_uniform(key_ / page_size_)),
        slot_(key_ - index_ * page_size_) {}

  TB_DEVICE Strip next() {
    const int keys = smaller(16 - (slot_ & 15), smaller(page_size_ - slot_, end_ - key_));
    const Strip strip{key_, keys, slot_, table_.load<i32>(4 * index_, keys > 0)};
    key_ += keys;
    slot_ += keys;
    if (slot_ == page_size_) slot_ = 0, ++index_;
    return strip;
  }

 private:
  Window table_;
  int page_size_, key_, end_, index_, slot_;
};

// A wave's 16 rows, and the keys that each sees.
class WaveRows {
 public:
  Softmax softmax;

  template <class Place>
  TB_DEVICE WaveRows(const Problem& p, const Place& place, int row, int length, bool is_first_part)
      : softmax(p.start(place.head(row), is_first_part, lane_index() < 16)),
        scoring_(p.scoring()),
        own_{p.first_key(length, place.token(row)), p.end_key(length, place.token(row))},
        common_{p.first_key(length, p.query_tokens - 1), p.end_key(length, 0)} {}

  // From the products of some neighbouring strips to their weights. Shrinks `sums` to match.
  template <int Count, int Squares>
  TB_DEVICE void weigh(Quad (&weights)[Count], Square (&scores)[Count], const Strip (&strips)[Count],
                       Square (&sums)[Squares]) {
    TB_UNROLL for (int i = 0; i < 4 * Count; ++i)
      scores[i / 4][i % 4] = scoring_(scores[i / 4][i % 4]);
    const int begin = strips[0].first_key, end = strips[Count - 1].first_key + strips[Count - 1].keys;
    if (__builtin_expect(end - begin < 16 * Count || begin < common_.begin || end > common_.end, 0)) {
      const int lane = fresh_thread_index() % wave_size;
      TB_UNROLL for (int i = 0; i < 4 * Count; ++i) {
        const int column = lane / 16 * 4 + i % 4, key = strips[i / 4].first_key + column;
        const bool is_seen = (column < strips[i / 4].keys) & (key >= own_.begin) & (key < own_.end);
        scores[i / 4][i % 4] = is_seen ? scores[i / 4][i % 4] : minus_infinity();
      }
    }
    make_room(softmax, sums, highest_of(scores));
    TB_UNROLL for (int i = 0; i < Count; ++i)
      weights[i] = weights_of<T>(softmax, scores[i]);
  }

 private:
  Scoring scoring_;
  Keys own_, common_;
};

// Chunk `index` of a row's query, or zeros if there is none.
template <class Place>
TB_DEVICE Chunk query_chunk(const Problem& p, const Place& place, int row, int index) {
  const u32 offset = place.token(row) * p.q_token_stride + place.head(row) * p.q_head_stride + 8 * index;
  return Window(p.q + place.sequence * p.query_tokens * p.q_token_stride)
      .load<Chunk>(offset * sizeof(T), place.token(row) < p.query_tokens && 8 * index < key_width);
}

// Where a row's sums go: to the output, or with several splits to the workspace.
class RowOutput {
 public:
  template <class Place>
  TB_DEVICE RowOutput(const Problem& p, const Place& place, int row, const Softmax& softmax, int splits,
                      f32* split_sums, void* split_weights)
      : p_(p),
        softmax_(softmax),
        token_(place.sequence * p.query_tokens + place.token(row)),
        head_(place.head(row)),
        share_(p.value_factor() * (splits > 1 ? 1.0F : softmax.normalizer())) {
    if (splits == 1) return;
    const i64 part = (token_ * p.heads + head_) * splits + place.split;
    sums_ = split_sums + part * value_dim;
    weights_ = static_cast<Softmax*>(split_weights) + part;
  }

  // Four neighbouring columns.
  TB_DEVICE void store(int column, Square sums) const {
    if (sums_ != nullptr) {
      *reinterpret_cast<Square*>(sums_ + column) = sums * share_;
      if (column == 0) *weights_ = softmax_;
      return;
    }
    TB_UNROLL for (int i = 0; i < 4; ++i)
      p_.store(token_, head_, column + i, sums[i] * share_, softmax_);
  }

 private:
  const Problem& p_;
  Softmax softmax_;
  i64 token_, head_;
  float share_;
  f32* sums_ = nullptr;
  Softmax* weights_ = nullptr;
};

}  // namespace tb::decode
