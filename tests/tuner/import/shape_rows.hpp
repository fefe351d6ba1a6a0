// Shape files, read from text and spelled for comparison.
#pragma once

#include "tests/support/inputs.hpp"
#include "tuner/files.hpp"
#include "tuner/import/readers.hpp"

namespace tb {

using Rows = std::vector<std::string>;

// "qkv: m=1 n=8 k=8 dtype=bf16 x80", after a "!" if nothing can run it.
inline Rows spelled(const ShapeList& list) {
  Rows rows;
  for (const ShapeEntry& entry : list.entries) {
    std::string row = (entry.unsupported.empty() ? "" : "!") + (entry.name.empty() ? "" : entry.name + ": ");
    for (const auto& [name, value] : entry.settings) row += name + '=' + value.to_string() + ' ';
    rows.push_back(fmt::format("{}x{}", row, entry.calls));
  }
  return rows;
}

inline ShapeList list_in(std::string_view text, const ShapeQuery& query = {},
                         const std::string& name = "file") {
  ShapeCollector shapes;
  read_shape_text(text, {name, query, shapes});
  return shapes.finish();
}

inline Rows rows_in(std::string_view text, const ShapeQuery& query = {}) {
  return spelled(list_in(text, query));
}
inline std::string refusal_of(std::string_view text, const ShapeQuery& query = {}) {
  return rejection([&] { list_in(text, query); });
}
inline std::string sample(const std::string& name) { return read_file("tests/tuner/import/samples/" + name); }

}  // namespace tb
