// Users' text stays text on a page.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace tb {

inline std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    const bool is_markup = std::string_view{"&<>\"'"}.find(letter) != text.npos;
    escaped += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return escaped;
}

}  // namespace tb
