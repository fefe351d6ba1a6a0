// Content hashes. They are stored in databases, so what goes into one never changes.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace tb {

// XXH3, 64 bits.
std::uint64_t hash_bytes(std::string_view bytes, std::uint64_t seed = 0);

// Sixteen hex digits that identify a sequence of parts; ("ab", "c") and ("a", "bc") differ.
std::string hash_id(std::initializer_list<std::string_view> parts);

}  // namespace tb
