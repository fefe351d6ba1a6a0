// A matrix product as another tool's file describes it, and its translation into a shape of `gemm`.
// What gemm cannot compute keeps its sizes and types, and is marked unsupported with the reason.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tuner/import/shape_source.hpp"

namespace tb {

struct GemmRow {
  std::int64_t m = 0, n = 0, k = 0, batch = 1;
  std::string a_type = "bf16";  // in any spelling
  std::string b_type;           // if empty, these are gemm's defaults
  std::string out_type;
  Settings options;  // gemm's other options
  std::string unsupported;

  bool operator==(const GemmRow&) const = default;

  // From a column-major BLAS call, whose product is the transpose of ours: its n counts tokens, its B is
  // our A, and an operand that it does not transpose runs along its first axis.
  void swap_from_blas(bool blas_trans_a, bool blas_trans_b);
};

const Definition& gemm_definition();

// Our name for a type in any spelling, or else that spelling.
Value type_word(std::string_view type);

// Gives `entry` its op, settings and `unsupported`.
ShapeEntry gemm_entry(const GemmRow& row, ShapeEntry entry);

// These reject text of another kind, naming the place and the field.
std::int64_t read_size(std::string_view text, std::string_view field, std::string_view place);
double read_calls(std::string_view text, std::string_view place);
bool read_flag(std::string_view text, std::string_view field, std::string_view place);
bool read_transpose(std::string_view text, std::string_view field, std::string_view place);  // N, T or C

}  // namespace tb
