// Small pieces of text handling that readers and their error messages share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tb {

std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);
std::string_view trim(std::string_view text);
// The non-empty runs between any of the separators.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
// Removes the first line from `text`, and returns it without its LF, CRLF or CR.
std::string_view take_line(std::string_view& text);
// Rejects UTF-16, which such a mark also announces.
std::string_view without_byte_order_mark(std::string_view text, std::string_view origin);
bool is_identifier(std::string_view text);

// A user's text inside a message: in quotes, on one line, and cut short if it is long.
std::string quote(std::string_view text);

// "1 shape", "2 shapes"
std::string counted(std::size_t count, std::string_view noun);

// "m, n and k"
std::string join_words(const std::vector<std::string>& words, std::string_view last = "and");

// `unknown key "gird"; the nearest known is "grid"`, or the known names if none is close
std::string unknown_name(std::string_view kind, std::string_view name, const std::vector<std::string>& known);

// For lists of things that have a `name`.
template <class Named>
std::optional<std::size_t> find_named(const std::vector<Named>& items, std::string_view name) {
  const auto found = std::ranges::find(items, name, &Named::name);
  if (found == items.end()) return std::nullopt;
  return static_cast<std::size_t>(found - items.begin());
}

template <class Named>
std::vector<std::string> names_of(const std::vector<Named>& items, std::vector<std::string> names = {}) {
  for (const Named& item : items) names.push_back(item.name);
  return names;
}

}  // namespace tb
