// Reads what compilers print.
#pragma once

#include <algorithm>
#include <string>

#include "spaces/support/text.hpp"

namespace tb {

// The line of a log that says most: its first error.
inline std::string first_error(const std::string& log) {
  const auto lines = split(log, "\n");
  const auto error =
      std::ranges::find_if(lines, [](std::string_view line) { return line.find("error") != line.npos; });
  return std::string{error != lines.end() ? *error : lines.empty() ? "" : lines.front()};
}

}  // namespace tb
