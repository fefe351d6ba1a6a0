#include "spaces/expression/data_type.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "spaces/support/text.hpp"

namespace tb {
namespace {

struct Format {
  std::string_view name;
  int bits = 0;
  int mantissa = 0;  // its stored bits; 0 for an integer
  int bias = 0;
  std::uint64_t largest = 0;   // the bits of the largest finite value; 0 for a signed integer
  std::uint64_t infinity = 0;  // 0 if the type has none, and saturates
  std::uint64_t nan = 0;
};

constexpr std::array<Format, data_type_count> formats{{
    {"f32", 32, 23, 127, 0x7f7fffff, 0x7f800000, 0x7fc00000},
    {"f16", 16, 10, 15, 0x7bff, 0x7c00, 0x7e00},
    {"bf16", 16, 7, 127, 0x7f7f, 0x7f80, 0x7fc0},
    {"e4m3fn", 8, 3, 7, 0x7e, 0, 0x7f},
    {"e4m3fnuz", 8, 3, 8, 0x7f, 0, 0x80},
    {"i8", 8},
    {"i4", 4},
    {"i32", 32},
    {"i64", 64},
    {.name = "u8", .bits = 8, .largest = 0xff},
    {.name = "u32", .bits = 32, .largest = 0xffffffff},
    {.name = "u64", .bits = 64, .largest = ~std::uint64_t{0}},
    {.name = "bool", .bits = 8, .largest = 1},
    {"f64", 64, 52},
    {"e5m2", 8, 2, 15, 0x7b, 0x7c, 0x7e},
}};

const Format& format_of(DataType type) { return formats.at(static_cast<std::size_t>(type)); }

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

std::uint64_t encode_integer(const Format& format, double value) {
  if (format.largest != 0) {
    if (std::rint(value) >= static_cast<double>(format.largest)) return format.largest;
    return value > 0 ? static_cast<std::uint64_t>(std::rint(value)) : 0;
  }
  const std::uint64_t sign = std::uint64_t{1} << (format.bits - 1);
  const double bound = power_of_two(format.bits - 1);
  const double whole = std::isnan(value) ? 0 : std::max(std::rint(value), -bound);
  if (whole >= bound) return sign - 1;
  return static_cast<std::uint64_t>(static_cast<std::int64_t>(whole)) & (sign | (sign - 1));
}

}  // namespace

std::string_view name_of(DataType type) { return format_of(type).name; }
int bits_of(DataType type) { return format_of(type).bits; }
bool is_integer(DataType type) { return format_of(type).mantissa == 0; }

std::pair<std::int64_t, std::int64_t> range_of(DataType type) {
  constexpr std::uint64_t widest = std::numeric_limits<std::int64_t>::max();
  const Format& format = format_of(type);
  if (format.largest != 0) return {0, static_cast<std::int64_t>(std::min(format.largest, widest))};
  const auto most = static_cast<std::int64_t>(widest >> (64 - format.bits));
  return {-most - 1, most};
}

std::optional<DataType> parse_data_type(std::string_view name) {
  const auto* const found = std::ranges::find(formats, name, &Format::name);
  if (found == formats.end()) return std::nullopt;
  return static_cast<DataType>(found - formats.begin());
}

std::optional<std::string_view> translate_type_name(std::string_view spelling) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 10> spellings{{
      {"f32", " f32 fp32 float32 float single xf32 tf32 "},
      {"f16", " f16 fp16 float16 half "},
      {"bf16", " bf16 bfloat16 "},
      {"e4m3fn", " e4m3fn float8_e4m3fn "},
      {"e4m3fnuz", " e4m3fnuz float8_e4m3fnuz f8_fnuz "},
      {"fp8", " fp8 f8 float8 e4m3 "},
      {"i8", " i8 int8 "},
      {"i4", " i4 int4 "},
      {"i32", " i32 int32 "},
      {"i64", " i64 int64 "},
  }};
  const std::string lower = lower_case(trim(spelling));
  std::string_view core = lower;
  core.remove_prefix(core.rfind('.') + 1);  // "torch.", "dtypes."
  if (core.ends_with("_r")) core.remove_suffix(2);
  if (!is_identifier(core)) return std::nullopt;
  const std::string word = ' ' + std::string(core) + ' ';
  for (const auto& [name, others] : spellings) {
    if (others.find(word) != std::string_view::npos) return name;
  }
  return std::nullopt;
}

std::uint64_t encode(DataType type, double value) {
  const Format& format = format_of(type);
  if (format.mantissa == 0) return encode_integer(format, value);
  if (type == DataType::f64) return std::bit_cast<std::uint64_t>(value);
  if (std::isnan(value)) return format.nan;
  const double size = std::min(std::abs(value), 0x1p200);
  const int exponent =
      std::max(static_cast<int>(std::bit_cast<std::uint64_t>(size) >> 52) - 1023, 1 - format.bias);
  // `steps` holds the leading one, so rounding up to the next power of two carries into the exponent.
  const auto steps = static_cast<std::uint64_t>(std::rint(size * power_of_two(format.mantissa - exponent)));
  std::uint64_t bits = (static_cast<std::uint64_t>(exponent + format.bias - 1) << format.mantissa) + steps;
  if (bits > format.largest) bits = std::max(format.infinity, format.largest);
  const std::uint64_t negative = bits | std::uint64_t{1} << (format.bits - 1);
  return std::signbit(value) && negative != format.nan ? negative : bits;  // FNUZ has no negative zero
}

double decode(DataType type, std::uint64_t bits) {
  const Format& format = format_of(type);
  const int unused = 64 - format.bits;
  if (type == DataType::f64) return std::bit_cast<double>(bits);
  if (format.mantissa == 0 && format.largest == 0)
    return static_cast<double>(static_cast<std::int64_t>(bits << unused) >> unused);
  bits = bits << unused >> unused;
  if (format.mantissa == 0) return static_cast<double>(bits);
  const std::uint64_t sign = std::uint64_t{1} << (format.bits - 1);
  const std::uint64_t size = bits & ~sign;
  const double factor = (bits & sign) != 0 ? -1 : 1;
  if (size > format.largest && size == format.infinity)
    return factor * std::numeric_limits<double>::infinity();
  if (size > format.largest || bits == format.nan) return std::numeric_limits<double>::quiet_NaN();
  const int exponent = std::max(static_cast<int>(size >> format.mantissa), 1);
  const std::uint64_t steps = size - (static_cast<std::uint64_t>(exponent - 1) << format.mantissa);
  return factor * static_cast<double>(steps) * power_of_two(exponent - format.bias - format.mantissa);
}

}  // namespace tb
