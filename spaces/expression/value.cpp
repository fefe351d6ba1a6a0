#include "spaces/expression/value.hpp"

#include <charconv>
#include <limits>
#include <map>
#include <mutex>
#include <numeric>

#include "spaces/support/error.hpp"
#include "spaces/support/fork_guard.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

// A word's identity is the address of its entry. The empty word is 0, so that it is false as in Python.
using Words = std::map<std::string, std::optional<DataType>, std::less<>>;

const Words::value_type& entry_of(std::int64_t identity) {
  static const Words::value_type empty;
  return identity == 0 ? empty : *reinterpret_cast<const Words::value_type*>(identity);
}

template <class Integer>
bool read_whole(std::string_view text, Integer& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size();
}

}  // namespace

Value Value::word(std::string_view text) {
  const ForkGuard no_fork;
  static std::mutex mutex;
  static Words& words = *new Words;  // never destroyed: other statics and threads may hold words at exit
  Value value;
  value.denominator_ = 0;
  if (text.empty()) return value;
  const std::scoped_lock lock(mutex);
  auto found = words.find(text);
  if (found == words.end()) found = words.emplace(text, parse_data_type(text)).first;
  value.numerator_ = reinterpret_cast<std::int64_t>(&*found);
  return value;
}

Value Value::fraction(std::int64_t numerator, std::int64_t denominator) {
  constexpr auto lowest = std::numeric_limits<std::int64_t>::min();
  if (denominator == 1) return numerator;
  if (denominator == 0 || numerator == lowest || denominator == lowest) {
    reject("{} / {} is not a 64-bit fraction", numerator, denominator);
  }
  const std::int64_t divisor = std::gcd(numerator, denominator) * (denominator < 0 ? -1 : 1);
  Value value(numerator / divisor);
  value.denominator_ = denominator / divisor;
  return value;
}

std::int64_t Value::integer() const {
  if (!is_integer()) reject("{} is not a whole number", quote(to_string()));
  return numerator_;
}

double Value::real() const {
  if (is_word()) reject("{} is not a number", quote(text()));
  return static_cast<double>(numerator_) / static_cast<double>(denominator_);
}

std::string_view Value::text() const {
  if (!is_word()) reject("{} is not a word", to_string());
  return entry_of(numerator_).first;
}

std::string Value::to_string() const {
  if (is_word()) return entry_of(numerator_).first;
  return is_integer() ? std::to_string(numerator_) : fmt::format("{}", real());
}

std::optional<DataType> Value::data_type() const {
  return is_word() ? entry_of(numerator_).second : std::nullopt;
}

std::optional<Value> parse_number(std::string_view text) {
  std::int64_t digits = 0;
  if (read_whole(text, digits)) return digits;
  std::int16_t written_exponent = 0;
  if (const auto mark = text.find_first_of("eE"); mark != std::string_view::npos) {
    const std::string_view power = text.substr(mark + 1);
    if (!read_whole(power.substr(power.starts_with('+') ? 1 : 0), written_exponent)) return std::nullopt;
    text = text.substr(0, mark);
  }
  std::string mantissa(text);
  std::int64_t exponent = written_exponent;
  if (const auto point = mantissa.find('.'); point != std::string::npos) {
    while (mantissa.size() > point + 2 && mantissa.back() == '0') mantissa.pop_back();
    if (mantissa.find('-', point) != std::string::npos) return std::nullopt;
    mantissa.erase(point, 1);
    exponent -= static_cast<std::int64_t>(mantissa.size() - point);
  }
  if (!read_whole(mantissa, digits) || digits == std::numeric_limits<std::int64_t>::min())
    return std::nullopt;
  for (; exponent < 0 && digits % 10 == 0; ++exponent) digits /= 10;
  std::int64_t denominator = 1;
  std::int64_t& scaled = exponent < 0 ? denominator : digits;
  for (std::int64_t i = 0; i < std::abs(exponent); ++i) {
    if (__builtin_mul_overflow(scaled, 10, &scaled)) return std::nullopt;
  }
  return Value::fraction(digits, denominator);
}

Value parse_value(std::string_view text) {
  if (const auto number = parse_number(text)) return *number;
  const std::string lower = lower_case(text);
  if (lower == "true" || lower == "false") return lower == "true" ? 1 : 0;
  return Value::word(text);
}

}  // namespace tb
