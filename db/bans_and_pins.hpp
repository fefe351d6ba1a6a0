// The bans and pins of `tune ban` and `tune pin`. Where several rules speak of one config and shape, the
// latest holds, so merging files in any order gives one answer.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "db/rows.hpp"

namespace tb {

class BansAndPins {
 public:
  BansAndPins() = default;
  explicit BansAndPins(std::vector<RuleRow> rows);

  [[nodiscard]] const std::vector<RuleRow>& rows() const { return rows_; }
  // An empty `shape` asks about the rules for every shape.
  [[nodiscard]] bool bans(std::string_view shape, std::string_view config) const;
  // The config most recently pinned for this shape.
  [[nodiscard]] std::optional<std::string> pinned(std::string_view op, std::string_view shape) const;

 private:
  [[nodiscard]] const RuleRow* latest(std::string_view shape, std::string_view config) const;

  std::vector<RuleRow> rows_;  // latest first
};

}  // namespace tb
