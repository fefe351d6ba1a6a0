#include "spaces/support/text.hpp"

#include <numeric>

#include "spaces/support/error.hpp"

namespace tb {
namespace {

constexpr std::size_t longest_quote = 160;

std::string shift_letters(std::string_view text, char from, char to) {
  std::string shifted(text);
  for (char& letter : shifted) {
    if (letter >= from && letter < from + 26) letter = static_cast<char>(letter - from + to);
  }
  return shifted;
}

// Swapping two neighbours counts as one edit, as it is one slip of the fingers.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::vector<std::size_t>> edits(from.size() + 1, std::vector<std::size_t>(to.size() + 1));
  std::iota(edits[0].begin(), edits[0].end(), 0);
  for (std::size_t i = 1; i <= from.size(); ++i) {
    edits[i][0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replaced = edits[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      const bool swapped = i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1];
      edits[i][j] = std::min(
          {swapped ? edits[i - 2][j - 2] + 1 : replaced, edits[i - 1][j] + 1, edits[i][j - 1] + 1, replaced});
    }
  }
  return edits.back().back();
}

}  // namespace

std::string lower_case(std::string_view text) { return shift_letters(text, 'A', 'a'); }
std::string upper_case(std::string_view text) { return shift_letters(text, 'a', 'A'); }

std::string_view trim(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  const auto first = text.find_first_not_of(blank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blank) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> runs;
  for (auto start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const auto end = text.find_first_of(separators, start);
    runs.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return runs;
}

std::string_view take_line(std::string_view& text) {
  const auto end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
  return line;
}

std::string_view without_byte_order_mark(std::string_view text, std::string_view origin) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    reject("{}: is UTF-16; save it as UTF-8", origin);
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

bool is_identifier(std::string_view text) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  return !text.empty() && !is_digit(text[0]) && std::ranges::all_of(text, [&](char c) {
    return c == '_' || is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  });
}

std::string quote(std::string_view text) {
  return fmt::format("{:?}{}", text.substr(0, longest_quote), text.size() > longest_quote ? "..." : "");
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string join_words(const std::vector<std::string>& words, std::string_view last) {
  std::string joined;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (i > 0) joined += i + 1 == words.size() ? fmt::format(" {} ", last) : ", ";
    joined += words[i];
  }
  return joined;
}

std::string unknown_name(std::string_view kind, std::string_view name,
                         const std::vector<std::string>& known) {
  const std::string wanted = lower_case(name.substr(0, longest_quote));
  const auto remoteness = [&](std::string_view candidate) {
    const std::string other = lower_case(candidate.substr(0, longest_quote));
    return std::pair{edit_distance(wanted, other), !other.starts_with(wanted)};
  };
  std::string text = fmt::format("unknown {} {}", kind, quote(name));
  const auto nearest = std::ranges::min_element(known, {}, remoteness);
  if (nearest == known.end()) return text;
  const auto [edits, starts_otherwise] = remoteness(*nearest);
  if (known.size() == 1 || !starts_otherwise || edits <= std::max<std::size_t>(1, wanted.size() / 3))
    return fmt::format("{}; the nearest known is {}", text, quote(*nearest));
  constexpr std::size_t most_listed = 24;
  return known.size() > most_listed ? text
                                    : fmt::format("{}; the known ones are {}", text, join_words(known));
}

}  // namespace tb
