#include "runtime/python/overlap.hpp"

#include <algorithm>

namespace tb::python {
namespace {

// A tensor's bytes, from its first.
struct Bytes {
  explicit Bytes(const Tensor& tensor) : span(std::max(1, tensor.element.bits / 8)) {
    const std::int64_t element = span;
    for (std::size_t axis = 0; axis < tensor.rank; ++axis) {
      is_empty = is_empty || tensor.extents[axis] == 0;
      if (tensor.extents[axis] <= 1) continue;
      counts[axis] = tensor.extents[axis];
      strides[axis] = tensor.strides[axis] * element;
      span += (counts[axis] - 1) * strides[axis];
    }
  }

  // Removes an axis with this stride, and gives its extent.
  std::int64_t take_axis(std::int64_t stride) {
    const auto axis = static_cast<std::size_t>(std::ranges::find(strides, stride) - strides.begin());
    if (axis == strides.size()) return 1;
    strides[axis] = 0;
    span -= (counts[axis] - 1) * stride;
    return counts[axis];
  }

  std::int64_t span;
  std::array<std::int64_t, max_rank> counts{}, strides{};
  bool is_empty = false;
};

// `b` starts `offset` bytes after `a`. Along the largest stride, only the slices whose spans meet are
// compared.
bool meet(Bytes a, Bytes b, std::int64_t offset) {
  if (offset >= a.span || -offset >= b.span) return false;
  const std::int64_t stride = std::max(std::ranges::max(a.strides), std::ranges::max(b.strides));
  if (stride == 0) return true;
  const std::int64_t a_count = a.take_axis(stride), b_count = b.take_axis(stride);
  const std::int64_t last = std::min(b_count - 1, (a.span - offset) / stride);
  for (std::int64_t shift = std::max(1 - a_count, (-b.span - offset) / stride); shift <= last; ++shift) {
    if (meet(a, b, offset + shift * stride)) return true;
  }
  return false;
}

}  // namespace

bool overlap(const Tensor& first, const Tensor& second) {
  const Bytes a{first}, b{second};
  const auto address = [](const Tensor& tensor) { return reinterpret_cast<std::intptr_t>(tensor.address); };
  return !a.is_empty && !b.is_empty && meet(a, b, address(second) - address(first));
}

}  // namespace tb::python
