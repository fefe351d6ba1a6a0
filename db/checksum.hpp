// A row's checksum. SQLite notices a broken page but not a changed value, and a flipped bit in a shape or
// in code would otherwise be launched. Each column is hashed with the hash of those before it as seed:
// text and blobs as their bytes, numbers as 8 little-endian bytes, and null as no bytes. A column that was
// added after format 1 is left out while it is empty or null, so old rows keep their checksums.
#pragma once

#include <bit>
#include <cstdint>

#include "db/sqlite.hpp"
#include "spaces/support/hash.hpp"

namespace tb {

inline std::string_view stored_bytes(const std::string& text) { return text; }
inline std::string_view stored_bytes(const Blob& blob) { return blob.bytes; }
inline std::string_view stored_bytes(const std::int64_t& number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}
inline std::string_view stored_bytes(const double& number) {
  // SQLite stores a whole REAL as an integer, which loses the sign of zero.
  static constexpr double zero = 0;
  return {reinterpret_cast<const char*>(number == 0 ? &zero : &number), sizeof number};
}
inline std::string_view stored_bytes(const std::optional<double>& number) {
  return number ? stored_bytes(*number) : "";
}

template <class Row>
constexpr std::size_t first_columns = SIZE_MAX;
template <class Row>
  requires requires { Row::first_columns; }
constexpr std::size_t first_columns<Row> = Row::first_columns;

template <class Row>
std::int64_t checksum_of(const Row& row) {
  std::uint64_t hash = 0;
  std::size_t column = 0;
  const auto add = [&](std::string_view bytes) {
    if (column++ < first_columns<Row> || !bytes.empty()) hash = hash_bytes(bytes, hash);
  };
  std::apply([&](const auto&... field) { (add(stored_bytes(field)), ...); }, Row::fields(row));
  return std::bit_cast<std::int64_t>(hash);
}

}  // namespace tb
