#include "tuner/import/gemm_row.hpp"

#include <algorithm>

#include "spaces/problem/problem.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/import/operator_source.hpp"

namespace tb {

void GemmRow::swap_from_blas(bool blas_trans_a, bool blas_trans_b) {
  std::swap(m, n);
  if (!b_type.empty()) std::swap(a_type, b_type);
  if (blas_trans_b) options.emplace_back("trans_a", 1);
  if (!blas_trans_a) options.emplace_back("trans_b", 1);
}

const Definition& gemm_definition() {
  static const DefinitionPtr gemm = load_operator("gemm").definition;
  return *gemm;
}

Value type_word(std::string_view type) { return Value::word(translate_type_name(type).value_or(type)); }

ShapeEntry gemm_entry(const GemmRow& row, ShapeEntry entry) {
  entry.op = "gemm";
  entry.unsupported = row.unsupported;
  entry.settings = {{"m", row.m}, {"n", row.n}, {"k", row.k}};
  if (row.batch != 1) entry.settings.emplace_back("batch", row.batch);
  if (const std::string type = lower_case(row.a_type); type == "tf32" || type.starts_with("xf32"))
    entry.note = "Products in TF32 are listed as f32: gemm has no TF32, and computes them in full precision";
  const Value a_type = type_word(row.a_type);
  entry.settings.emplace_back("dtype", a_type);
  if (!row.b_type.empty() && type_word(row.b_type) != a_type)
    entry.settings.emplace_back("b_dtype", type_word(row.b_type));
  if (!row.out_type.empty()) entry.settings.emplace_back("out_dtype", type_word(row.out_type));
  entry.settings.insert(entry.settings.end(), row.options.begin(), row.options.end());
  if (!entry.unsupported.empty()) return entry;

  // gemm's own definition decides. The CPU has both 8-bit floats, so only the device can object later.
  const Definition& gemm = gemm_definition();
  const DeviceInfo cpu;
  try {
    const Problem problem(gemm, cpu, make_shape(gemm, entry.settings, cpu.fp8()));
    entry.settings = parse_settings(shape_key(gemm, problem.shape()));
    for (auto& setting : entry.settings) {
      if (setting.first == "dtype") setting.second = a_type;  // fp8 stays open
      if (setting.first == "b_dtype") setting.second = type_word(row.b_type);
    }
  } catch (const Error& error) {
    entry.unsupported = error.what();
  }
  return entry;
}

std::int64_t read_size(std::string_view text, std::string_view field, std::string_view place) {
  if (text.empty()) reject("{}: has no {}", place, field);
  const auto number = parse_number(text);
  if (!number || !number->is_integer() || number->integer() < 0) {
    reject("{}: {} is {}; a size is a whole number from 0 to 2^63 - 1", place, field, quote(text));
  }
  return number->integer();
}

double read_calls(std::string_view text, std::string_view place) {
  const auto number = parse_number(text);
  if (!number || number->real() < 0)
    reject("{}: the calls are {}, not a number of 0 or more", place, quote(text));
  return number->real();
}

bool read_flag(std::string_view text, std::string_view field, std::string_view place) {
  const std::string word = lower_case(text);
  if (word == "yes" || word == "y") return true;
  if (word == "no" || word == "n" || word == "none" || word.empty()) return false;
  const Value value = parse_value(word);
  if (value != 0 && value != 1) reject("{}: {} is {}, not true or false", place, field, quote(text));
  return value.truth();
}

bool read_transpose(std::string_view text, std::string_view field, std::string_view place) {
  const std::string letter = upper_case(text);
  if (letter != "N" && letter != "T" && letter != "C")
    reject("{}: {} is {}, not N or T", place, field, quote(text));
  return letter != "N";
}

}  // namespace tb
