// One call of attention or attention_backward, and which queries meet which keys.
//
// Every kernel owns some rows of one sequence and walks over the rows that they meet. Queries meet keys, for
// the output and for dq; keys meet queries, for dk and dv. A Span describes both alike.
#pragma once

#include "primitives/softmax.h"
#include "primitives/vectors.h"
#include "tunebook/arguments.h"

namespace tb::attention {

using Element = DTYPE;

enum class Own : u8 { queries, keys };

TB_DEVICE int larger(int a, int b) { return a < b ? b : a; }

// A tensor [tokens, heads, width].
struct Heads {
  Element* data;
  i64 token_stride, head_stride;

  TB_DEVICE Element* row(int token, int head) const {
    return data + token * token_stride + head * head_stride;
  }
};

// The tokens of one sequence.
struct Run {
  int start, count;
};

// Rows count from the start of their sequence. Own row r meets the other rows from r + low to r + high.
struct Span {
  Run own, other;
  int first;  // the first own row of the tile
  int low, high;

  TB_DEVICE int begin(int row) const { return larger(row + low, 0); }
  TB_DEVICE int end(int row) const { return smaller(row + high + 1, other.count); }
  TB_DEVICE bool all_meet(int row, int rows, int other_row, int other_rows) const {
    return other_row >= begin(row + rows - 1) && other_row + other_rows <= end(row);
  }
  // How many steps, from begin(first) on, cover what a tile of `rows` meets.
  TB_DEVICE int steps(int rows, int step) const {
    return ceil_div(larger(end(smaller(first + rows, own.count) - 1) - begin(first), 0), step);
  }
};

// Each tensor of heads hides the argument of its name.
#define ATTENTION_HEADS(name) \
  Heads name { const_cast<Element*>(Arguments::name), name##_token_stride, name##_head_stride }

struct Problem : Arguments {
  ATTENTION_HEADS(q);
  ATTENTION_HEADS(k);
  ATTENTION_HEADS(v);
  ATTENTION_HEADS(o);
#if BACKWARD
  ATTENTION_HEADS(d_o);
  ATTENTION_HEADS(dq);
  ATTENTION_HEADS(dk);
  ATTENTION_HEADS(dv);
  static constexpr float soft_cap = 0;
#else
  Heads d_o{}, dq{}, dk{}, dv{};
#endif

  TB_DEVICE Scoring scoring() const { return Scoring::with_scale(scale, soft_cap); }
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

  // The slot is empty if `first` is not below `own.count`.
  TB_DEVICE Span span(Own side, int tile, int slot) const {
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
    Run other = run(side == Own::keys ? Own::queries : Own::keys, sequence);
    if (PACKED && sequence == sequences) other.count = 0;  // the tokens after the last sequence meet nothing

    // The last query lines up with the last key.
    constexpr int far = 1 << 29;
    const int diagonal = other.count - own.count;
    const int ahead = CAUSAL ? 0 : far, behind = window > 0 ? window - 1 : far;
    return {own, other, (slot - first_slot) * tile, diagonal - (side == Own::keys ? ahead : behind),
            diagonal + (side == Own::keys ? behind : ahead)};
  }

 private:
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
