#include "db/bans_and_pins.hpp"

#include <algorithm>

namespace tb {

BansAndPins::BansAndPins(std::vector<RuleRow> rows) : rows_(std::move(rows)) {
  std::ranges::stable_sort(rows_, std::greater{}, &RuleRow::at);
}

const RuleRow* BansAndPins::latest(std::string_view shape, std::string_view config) const {
  const auto rule = std::ranges::find_if(rows_, [&](const RuleRow& row) {
    return row.config == config && (row.shape.empty() || row.shape == shape);
  });
  return rule == rows_.end() ? nullptr : &*rule;
}

bool BansAndPins::bans(std::string_view shape, std::string_view config) const {
  const RuleRow* rule = latest(shape, config);
  return rule != nullptr && rule->ruling == ruling::ban;
}

std::optional<std::string> BansAndPins::pinned(std::string_view op, std::string_view shape) const {
  for (const RuleRow& rule : rows_) {
    if (rule.ruling == ruling::pin && rule.op == op && latest(shape, rule.config) == &rule)
      return rule.config;
  }
  return std::nullopt;
}

}  // namespace tb
