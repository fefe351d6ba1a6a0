// One call of attention, attention_backward or paged_prefill, and its sequences cut into tiles.
#pragma once

#include "primitives/softmax.h"
#include "span.h"
#include "tunebook/arguments.h"
#if PAGED
#include "pages.h"
#endif

namespace tb::attention {

// Each tensor of heads hides the argument of its name.
#define ATTENTION_HEADS(name) \
  Heads name { const_cast<Element*>(Arguments::name), name##_token_stride, name##_head_stride }

struct Problem : Arguments {
  ATTENTION_HEADS(q);
#if PAGED
  Heads o{out, out_token_stride, out_head_stride};
  static constexpr int head_dim = HEAD_DIM, values = HEAD_DIM;

  TB_DEVICE Pages keys_of(const Span& span) const {
    return pages_of(span.sequence, k_cache, k_page_stride, k_slot_stride, k_head_stride);
  }
  TB_DEVICE Pages values_of(const Span& span) const {
    return pages_of(span.sequence, v_cache, v_page_stride, v_slot_stride, v_head_stride);
  }
  TB_DEVICE float key_factor() const { return is_fp8<Stored> ? *k_scale : 1.0F; }
  TB_DEVICE float value_factor() const { return is_fp8<Stored> ? *v_scale : 1.0F; }
#else
  ATTENTION_HEADS(k);
  ATTENTION_HEADS(v);
  ATTENTION_HEADS(o);
  static constexpr int stack = 1;

  TB_DEVICE const Heads& keys_of(const Span&) const { return k; }
  TB_DEVICE const Heads& values_of(const Span&) const { return v; }
  static TB_DEVICE float key_factor() { return 1; }
  static TB_DEVICE float value_factor() { return 1; }
#endif
#if BACKWARD
  ATTENTION_HEADS(d_o);
  ATTENTION_HEADS(dq);
  ATTENTION_HEADS(dk);
  ATTENTION_HEADS(dv);
  static constexpr float soft_cap = 0;
#endif

  TB_DEVICE Scoring scoring() const { return Scoring::with_scale(scale * key_factor(), soft_cap); }
  // A query's softmax before its first key. Of the threads that share its sum, one `counts` the sink.
  TB_DEVICE Softmax before_keys([[maybe_unused]] int head, [[maybe_unused]] bool counts) const {
#if SINKS
    return Softmax::with_sink(to_float(sinks[head]), counts);
#else
    return {};
#endif
  }

  TB_DEVICE int group() const { return heads / kv_heads; }
  TB_DEVICE int rows(Own side) const { return side == Own::keys ? keys : tokens; }
  TB_DEVICE i64 lse_index(int token, int head) const { return i64{head} * tokens + token; }

  // Tiles of `tile` rows never cross sequences, and each has a slot. Packed sequence s begins at slot
  // start / tile + s, which needs no sum over the lengths and leaves a few slots empty.
  TB_DEVICE int slots(Own side, int tile) const {
    return PACKED ? rows(side) / tile + sequences + 1 : sequences * ceil_div(rows(side) / sequences, tile);
  }

  // `tile` counts tokens, each of `stacked` heads. The slot is empty if `first` is not below `own.count`.
  TB_DEVICE Span span(Own side, int tile, int slot, [[maybe_unused]] int stacked = 1) const {
    int sequence = 0, first_slot = 0;
    if constexpr (PACKED) {
      for (int last = sequences; sequence < last;) {
        const int middle = (sequence + last + 1) / 2;
        if (start(side, middle) / tile + middle <= slot) {
          sequence = middle;
        } else {
          last = middle - 1;
        }
      }
      first_slot = start(side, sequence) / tile + sequence;
    } else {
      const int each = ceil_div(rows(side) / sequences, tile);
      sequence = slot / each;
      first_slot = sequence * each;
    }
    const Run own = run(side, sequence);
#if PAGED
    const Run other{0, sequence == sequences ? 0 : smaller(larger(lengths[sequence], 0), context)};
#else
    Run other = run(side == Own::keys ? Own::queries : Own::keys, sequence);
    if (PACKED && sequence == sequences) other.count = 0;  // the tokens after the last sequence meet nothing
#endif

    // The last query lines up with the last key.
    constexpr int far = 1 << 29;
    const int diagonal = other.count - own.count;
    const int ahead = CAUSAL ? 0 : far, behind = window > 0 ? window - 1 : far;
#if PAGED
    // A sequence's last tile, which has the most work, has its first slot.
    const int from_start = ceil_div(own.count, tile) - 1 - (slot - first_slot);
    const int first = from_start < 0 ? own.count : from_start * tile;
    const Run rows{own.start, first + smaller(tile, own.count - first) * stacked};
    return {rows,
            other,
            first,
            diagonal - behind,
            diagonal + ahead,
            sequence,
            stacked,
            ceil_div(1 << 16, stacked),
            page_run};
#else
    return {own, other, (slot - first_slot) * tile, diagonal - (side == Own::keys ? ahead : behind),
            diagonal + (side == Own::keys ? behind : ahead)};
#endif
  }

 private:
#if PAGED
  static constexpr int keys = 0;  // keys have no tiles, and no starts
  static constexpr const i32* k_starts = nullptr;

  TB_DEVICE Pages pages_of(int sequence, const Stored* cache, i64 page, i64 slot, i64 head) const {
    return {cache,        page, slot, head, page_table + sequence * table_stride, static_cast<u32>(page_size),
            all_pages - 1};
  }
#endif

  // Whatever the starts hold, no access leaves the tensors.
  TB_DEVICE int start(Own side, int sequence) const {
    if (!PACKED) return rows(side) / sequences * sequence;
    if (sequence == 0) return 0;
    if (sequence > sequences) return rows(side);
    return smaller(larger((side == Own::keys ? k_starts : q_starts)[sequence], 0), rows(side));
  }

  TB_DEVICE Run run(Own side, int sequence) const {
    const int first = start(side, sequence);
    return {first, larger(start(side, sequence + 1) - first, 0)};
  }
};

}  // namespace tb::attention
