// Single elements of a tensor in host memory, for the messages of a failed check.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "spaces/problem/problem.hpp"

namespace tb {

// The bytes that an element's address must be a multiple of.
std::size_t element_bytes(DataType type);

double element_at(const std::byte* data, DataType type, std::uint64_t offset);

// "c[0, 3, 17]" for the element that lies `offset` elements from the tensor's start.
std::string element_name(const Operand& tensor, std::uint64_t offset);

}  // namespace tb
