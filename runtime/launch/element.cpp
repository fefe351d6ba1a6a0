#include "runtime/launch/element.hpp"

#include <algorithm>
#include <cstring>

namespace tb {

std::size_t element_bytes(DataType type) { return static_cast<std::size_t>(bits_of(type) + 7) / 8; }

double element_at(const std::byte* data, DataType type, std::uint64_t offset) {
  if (type == DataType::i4)
    return decode(type, std::to_integer<unsigned>(data[offset / 2] >> (offset % 2 * 4)) & 15);
  std::uint64_t bits = 0;
  std::memcpy(&bits, data + offset * element_bytes(type), element_bytes(type));
  return decode(type, bits);
}

std::string element_name(const Operand& tensor, std::uint64_t offset) {
  std::string name = tensor.argument->name + "[";
  for (std::size_t axis = 0; axis < tensor.extents.size(); ++axis) {
    const auto stride = static_cast<std::uint64_t>(tensor.strides[axis]);
    const auto last = static_cast<std::uint64_t>(tensor.extents[axis] - 1);
    const std::uint64_t index = stride == 0 ? 0 : std::min(offset / stride, last);
    name += (axis == 0 ? "" : ", ") + std::to_string(index);
    offset -= index * stride;
  }
  return name + "]";
}

}  // namespace tb
