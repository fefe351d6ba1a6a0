// A mixture of experts as a model's config or AITER's table describes it, and its translation into a shape of
// `moe`. What moe cannot compute keeps its sizes and types, and is marked unsupported with the reason.
#pragma once

#include <functional>

#include "tuner/import/gemm_row.hpp"

namespace tb {

struct MoeRow {
  Settings settings;  // the dims, and the options of routing
  GemmRow types;      // of an expert's projections, were they dense layers
  std::string function = "silu";
  std::string unsupported{};

  bool operator==(const MoeRow&) const = default;
};

// Gives `entry` its op, settings and `unsupported`.
ShapeEntry moe_entry(const MoeRow& row, ShapeEntry entry);

// Translates the words of a row of AITER's. `cell` gives that of a column, or nothing.
void read_aiter_moe(MoeRow& row, std::string_view place,
                    const std::function<std::string(std::string_view column)>& cell);

}  // namespace tb
