// y = a OPERATION b, where b is a tensor like a, one row for all, or one value for each row. See rows/span.h.
#include "../rows/span.h"

using namespace tb;
using namespace tb::rows;
using T = DTYPE;

enum class Operation { add, subtract, multiply, divide };
enum class Broadcast { none, row, column };
constexpr Operation operation = Operation::OPERATION;
constexpr Broadcast broadcast = Broadcast::BROADCAST;

TB_DEVICE float combine(float a, float b) {
  return operation == Operation::add        ? a + b
         : operation == Operation::subtract ? a - b
         : operation == Operation::multiply ? a * b
                                            : a / b;
}

extern "C" __global__ void __launch_bounds__(THREADS) elementwise(TB_PARAMETERS(elementwise)) {
  await_predecessor();
  constexpr bool one_row = broadcast == Broadcast::row;
  constexpr bool one_column = broadcast == Broadcast::column;
  const Span span = Span::of_team(tokens, width, TILE);
  const Input<T> lefts{span.in(a, lda), span};
  const Input<T, read_if(!one_column), one_row> rights{span.in(b, one_row ? 0 : ldb), span};
  const float of_row = one_column && span.length > 0 ? to_float(b[span.row * ldb]) : 0;
  span.for_each([&](int slot, Index offset) {
    const Piece<T> left = lefts(slot, offset), right = rights(slot, offset);
    Piece<T>::of(make_floats([&](int i) {
      return combine(left[i], one_column ? of_row : right[i]);
    })).write(span.in(y, ldy) + offset);
  });
}
