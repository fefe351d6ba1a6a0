// The element types of tensors and scalars.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

namespace tb {

// The numbers are part of the C API, so the list only grows.
// clang-format off
enum class DataType : std::uint8_t { f32, f16, bf16, e4m3fn, e4m3fnuz, i8, i4, i32, i64, u8, u32, u64, boolean, f64, e5m2 };
// clang-format on
constexpr int data_type_count = static_cast<int>(DataType::e5m2) + 1;

std::string_view name_of(DataType type);
std::optional<DataType> parse_data_type(std::string_view name);
// Our name for a type as other tools spell it ("torch.bfloat16", "bf16_r", "Half"); it may be "fp8".
std::optional<std::string_view> translate_type_name(std::string_view spelling);
int bits_of(DataType type);
bool is_integer(DataType type);
// An integer type's least and largest values, as far as 64 signed bits hold them.
std::pair<std::int64_t, std::int64_t> range_of(DataType type);

// The little-endian bits of the `type` nearest to `value`, and back.
std::uint64_t encode(DataType type, double value);
double decode(DataType type, std::uint64_t bits);

}  // namespace tb
