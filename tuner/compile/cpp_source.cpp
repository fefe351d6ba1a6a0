#include "tuner/compile/cpp_source.hpp"

#include <algorithm>
#include <array>

namespace tb {
namespace {

std::string cpp_type(DataType type, const DeviceInfo& device, const TypeHeaders& headers) {
  std::string name{name_of(type)};
  if (type == DataType::f16 && headers.fp16) return "__half";
  if (type == DataType::bf16 && headers.bf16) return "__nv_bfloat16";
  if (type == DataType::e4m3fn && headers.fp8) return "__nv_fp8_e4m3";
  if (type == DataType::e4m3fnuz && headers.fp8) return "__hip_fp8_e4m3_fnuz";
  if (type == DataType::e5m2 && headers.fp8) return "__nv_fp8_e5m2";
  if (headers.numbers && type != DataType::boolean) return "tb::" + name;
  std::string wide = device.backend == Backend::cpu ? "long" : "long long";  // as int64_t is
  switch (type) {
    case DataType::f32:
      return "float";
    case DataType::f64:
      return "double";
    case DataType::i8:
      return "signed char";
    case DataType::u8:
      return "unsigned char";
    case DataType::i32:
      return "int";
    case DataType::u32:
      return "unsigned";
    case DataType::i64:
      return wide;
    case DataType::u64:
      return "unsigned " + wide;
    default:
      return name;
  }
}

}  // namespace

bool is_standard_header(std::string_view name) {
  constexpr std::array<std::string_view, 22> names{
      "algorithm", "assert.h", "cassert",  "cfloat",   "climits", "cmath",      "cstddef", "cstdint",
      "cstdio",    "cstdlib",  "cstring",  "float.h",  "limits",  "limits.h",   "math.h",  "stddef.h",
      "stdint.h",  "stdio.h",  "stdlib.h", "string.h", "utility", "type_traits"};
  return std::ranges::count(names, name) > 0;
}

std::string_view floats_header_for(std::string_view name) {
  if (name == "cuda_fp16.h" || name == "hip/hip_fp16.h") return "kernels/prelude/fp16.h";
  if (name == "cuda_bf16.h" || name == "hip/hip_bf16.h") return "kernels/prelude/bf16.h";
  if (name == "cuda_fp8.h" || name == "hip/hip_fp8.h") return "kernels/prelude/fp8.h";
  return {};
}

bool has_cpp_kernel(std::string_view source) {
  for (std::size_t at = 0; (at = source.find("__global__", at)) != std::string_view::npos; ++at) {
    const std::size_t start = source.find_last_of(";{}", at) + 1;
    if (source.substr(start, at - start).find("\"C\"") == std::string_view::npos) return true;
  }
  return false;
}

std::string spell_name(std::string_view name, const Macros& macros, const DeviceInfo& device,
                       const TypeHeaders& headers) {
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  std::string text;
  while (!name.empty()) {
    const auto letters = static_cast<std::size_t>(std::ranges::find_if_not(name, is_letter) - name.begin());
    const std::string_view word = name.substr(0, std::max<std::size_t>(letters, 1));
    name.remove_prefix(word.size());
    const auto macro = std::ranges::find(macros, word, &Macros::value_type::first);
    if (macro == macros.end()) {
      text += word;
    } else {
      const auto type = parse_data_type(macro->second);
      text += type ? cpp_type(*type, device, headers) : macro->second;
    }
  }
  return text;
}

}  // namespace tb
