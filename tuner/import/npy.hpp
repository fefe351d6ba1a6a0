// NumPy's .npy files.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "spaces/expression/data_type.hpp"

namespace tb {

// Dense, and in C's order. An i4 takes a byte.
struct HostArray {
  DataType type = DataType::f32;
  std::vector<std::int64_t> extents;
  std::string bytes;
};

// `raw_type` is what a file holds whose elements have a size and no type, as ml_dtypes writes them. `origin`
// opens each error message.
HostArray parse_npy(std::string_view content, DataType raw_type, std::string_view origin);

// The nearest values of another type.
std::string convert(const std::string& bytes, DataType from, DataType to);

}  // namespace tb
