// Which queries meet which keys.
//
// Every kernel owns some rows of one sequence and walks over the rows that they meet. Queries meet keys, for
// the output and for dq; keys meet queries, for dk and dv. A Span describes both alike.
//
// A row is a token of one head. But a PAGED tile stacks several heads of a group, so that a sequence with few
// new tokens reads its keys once and not for each head. With a stack of 3:
//
//   row - first     0  1  2  3  4  5  6 ...
//   token - first   0  0  0  1  1  1  2
//   head            0  1  2  0  1  2  0
#pragma once

#include "primitives/vectors.h"

namespace tb::attention {

using Element = DTYPE;

inline constexpr bool is_paged = PAGED;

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

// Rows count from the start of their sequence. Own token t meets the other rows from t + low to t + high.
struct Span {
  Run own, other;  // with stacked heads, `own.count` is where the tile's rows end
  int first;       // the first own row of the tile
  int low, high;
#if PAGED
  int sequence, stack, inverse;  // 2^16 / stack, rounded up
  int page_run;                  // a power of two that divides a page

  TB_DEVICE int token(int row) const { return first + ((row - first) * inverse >> 16); }
  TB_DEVICE int head(int row) const { return row - first - (token(row) - first) * stack; }
  TB_DEVICE int first_step() const { return begin(first) & -page_run; }
#else
  TB_DEVICE int token(int row) const { return row; }
  TB_DEVICE int head(int) const { return 0; }
  TB_DEVICE int first_step() const { return begin(first); }
#endif

  TB_DEVICE Element* own_row(const Heads& tensor, int row, int first_head) const {
    return tensor.row(own.start + token(row), first_head + head(row));
  }
  TB_DEVICE int begin(int row) const { return larger(token(row) + low, 0); }
  TB_DEVICE int end(int row) const { return smaller(token(row) + high + 1, other.count); }
  TB_DEVICE bool all_meet(int row, int rows, int other_row, int other_rows) const {
    return other_row >= begin(row + rows - 1) && other_row + other_rows <= end(row);
  }
  // How many steps, from first_step() on, cover what a tile of `rows` meets.
  TB_DEVICE int steps(int rows, int step) const {
    return ceil_div(larger(end(smaller(first + rows, own.count) - 1) - first_step(), 0), step);
  }
};

}  // namespace tb::attention
