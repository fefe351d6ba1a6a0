// The patterns by which a description of quantization names modules. Each has a value: what holds for them.
#pragma once

#include <map>
#include <optional>
#include <regex>
#include <string>
#include <vector>

#include "spaces/definition/json.hpp"

namespace tb {

class ModulePatterns {
 public:
  // After "re:", a regular expression for the start of a name. Otherwise whole parts of a name, between its
  // dots, in which * stands for anything. False if the pattern cannot be read.
  bool add(const std::string& pattern, const Json& value);
  // The value of a pattern that covers one of a module's names, or null.
  [[nodiscard]] const Json* find(const std::vector<std::string>& names) const;

 private:
  std::map<std::string, const Json*, std::less<>> plain_;
  std::vector<std::pair<std::string, const Json*>> globs_;
  std::vector<std::pair<std::regex, const Json*>> expressions_;
};

}  // namespace tb
