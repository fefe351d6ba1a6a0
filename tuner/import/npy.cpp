#include "tuner/import/npy.hpp"

#include <array>
#include <charconv>
#include <cstring>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

std::size_t bytes_in_array(DataType type) { return static_cast<std::size_t>(bits_of(type) + 7) / 8; }

// The header is a Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }
std::string_view npy_field(std::string_view header, std::string_view key, std::string_view origin) {
  const std::size_t colon = header.find(':', header.find(fmt::format("'{}'", key)));
  if (colon == std::string_view::npos) reject("{}: its header has no {}", origin, quote(key));
  const std::string_view rest = trim(header.substr(colon + 1));
  return trim(rest.substr(0, rest.find_first_of(rest.starts_with('(') ? ")" : ",}")));
}

DataType npy_type(std::string_view description, DataType raw_type, std::string_view origin) {
  constexpr std::array<std::pair<std::string_view, DataType>, 11> known{{{"'<f2'", DataType::f16},
                                                                         {"'<f4'", DataType::f32},
                                                                         {"'<f8'", DataType::f64},
                                                                         {"'|i1'", DataType::i8},
                                                                         {"'<i4'", DataType::i32},
                                                                         {"'<i8'", DataType::i64},
                                                                         {"'|u1'", DataType::u8},
                                                                         {"'<u4'", DataType::u32},
                                                                         {"'<u8'", DataType::u64},
                                                                         {"'|b1'", DataType::boolean},
                                                                         {"'<f1'", DataType::e5m2}}};
  for (const auto& [spelling, type] : known) {
    if (spelling == description) return type;
  }
  if (description.size() == 5 && description.ends_with(fmt::format("V{}'", bytes_in_array(raw_type))))
    return raw_type;
  reject("{}: holds elements of the type {}; save it with astype(numpy.float32), or as int32", origin,
         quote(description));
}

}  // namespace

HostArray parse_npy(std::string_view content, DataType raw_type, std::string_view origin) {
  constexpr std::size_t version_at = 6, length_at = 8;
  if (!content.starts_with("\x93NUMPY") || content.size() < length_at + 4)
    reject("{}: is no .npy file, as numpy.save writes", origin);
  const std::size_t length_bytes = content[version_at] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, content.data() + length_at, length_bytes);
  content.remove_prefix(length_at + length_bytes);
  if (length > content.size()) reject("{}: is cut short in its header", origin);
  const std::string_view header = content.substr(0, length);
  content.remove_prefix(length);

  HostArray array{npy_type(npy_field(header, "descr", origin), raw_type, origin)};
  if (npy_field(header, "fortran_order", origin) != "False")
    reject("{}: is in Fortran's order; save numpy.ascontiguousarray of it", origin);
  auto bytes = static_cast<double>(bytes_in_array(array.type));
  for (const std::string_view word : split(npy_field(header, "shape", origin), "(, ")) {
    std::int64_t& extent = array.extents.emplace_back(-1);
    if (std::from_chars(word.begin(), word.end(), extent).ptr != word.end() || extent < 0)
      reject("{}: its shape has {}, which is no size", origin, quote(word));
    bytes *= static_cast<double>(extent);
  }
  if (bytes != static_cast<double>(content.size()))
    reject("{}: has {} bytes of data, and its shape needs {}", origin, content.size(), bytes);
  array.bytes = content;
  return array;
}

std::string convert(const std::string& bytes, DataType from, DataType to) {
  if (from == to) return bytes;
  const std::size_t width = bytes_in_array(from), new_width = bytes_in_array(to),
                    count = bytes.size() / width;
  std::string converted(count * new_width, '\0');
  for (std::size_t index = 0; index < count; ++index) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &bytes[index * width], width);
    // A double would lose the low bits of a large integer.
    if (!is_integer(from) || !is_integer(to) || width != 8 || new_width != 8)
      bits = encode(to, decode(from, bits));
    std::memcpy(&converted[index * new_width], &bits, new_width);
  }
  return converted;
}

}  // namespace tb
