// One reader for each kind of shape file. read_shapes tells the kinds apart, and hands each its text.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "spaces/definition/json.hpp"
#include "tuner/import/shape_source.hpp"

namespace tb {

// Gathers the rows of all files, and joins those that are the same.
class ShapeCollector {
 public:
  void add(ShapeEntry entry);
  void note(std::string text);
  // Rejects at once if this many more rows would pass the limit.
  void expect(double rows, std::string_view place) const;
  [[nodiscard]] std::size_t rows() const { return rows_; }
  std::size_t new_chain() { return chains_++; }
  [[nodiscard]] ShapeList finish() { return std::move(list_); }

 private:
  ShapeList list_;
  std::unordered_map<std::string, std::size_t> positions_;
  std::size_t rows_ = 0, chains_ = 0;
};

// What a reader works with.
struct ShapeFile {
  std::string name;
  const ShapeQuery& query;
  ShapeCollector& shapes;

  [[nodiscard]] std::string place(std::size_t line) const;
};

// Reads a file of any kind, and returns whether it was a model's config.
bool read_shape_text(std::string_view text, const ShapeFile& file);

void read_shape_json(const Json& json, const ShapeFile& file);
bool is_model_config(const Json& json);
void read_model_config(const Json& json, const ShapeFile& file);
// These return false, and add nothing, if the text is not of their kind.
bool read_log(std::string_view text, const ShapeFile& file);
bool read_shape_table(std::string_view text, const ShapeFile& file);

// The lines of a log. These give nothing for a line of another kind, and reject a damaged one.
std::optional<ShapeEntry> read_tunableop_row(std::string_view line, const std::string& place);
std::optional<ShapeEntry> read_blas_call(std::string_view line, const std::string& place);

// For a file of none of these kinds. `lack` completes "it ...".
[[noreturn]] void reject_kind(const ShapeFile& file, std::string_view lack);

inline std::string no_such_operator(std::string_view what) {
  return "there is no operator for " + std::string(what);
}

}  // namespace tb
