// The header through which kernels get their parameters by name, so that no source repeats a definition's
// lists (docs/definitions.md).
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "spaces/definition/definition.hpp"

namespace tb {

constexpr std::string_view arguments_header_name = "tunebook/arguments.h";

// Rejects a variant that passes a value with no name, or one whose type the source cannot see.
std::string arguments_header(const Definition& definition, std::size_t variant);

}  // namespace tb
