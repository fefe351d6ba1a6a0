#include "tuner/import/module_patterns.hpp"

#include <fnmatch.h>

#include "spaces/support/text.hpp"

namespace tb {

bool ModulePatterns::add(const std::string& pattern, const Json& value) {
  constexpr std::size_t longest = 2048;  // the library compiles an expression by recursion
  if (pattern.size() > longest) return false;
  if (pattern.starts_with("re:")) {
    try {
      expressions_.emplace_back(std::regex(pattern.substr(3)), &value);
    } catch (const std::regex_error&) {
      return false;
    }
  } else if (pattern.find('*') != std::string::npos) {
    globs_.emplace_back("*." + pattern + ".*", &value);
  } else {
    plain_.emplace(pattern.substr(0, pattern.find_last_not_of('.') + 1), &value);
  }
  return true;
}

const Json* ModulePatterns::find(const std::vector<std::string>& names) const {
  for (const std::string& name : names) {
    const auto parts = split(name, ".");
    for (auto first = parts.begin(); first != parts.end(); ++first) {
      for (auto last = first; last != parts.end(); ++last) {
        const auto found = plain_.find(std::string_view(first->begin(), last->end()));
        if (found != plain_.end()) return found->second;
      }
    }
    const std::string dotted = '.' + name + '.';
    for (const auto& [glob, value] : globs_) {
      if (::fnmatch(glob.c_str(), dotted.c_str(), 0) == 0) return value;
    }
    for (const auto& [expression, value] : expressions_) {
      if (std::regex_search(name, expression, std::regex_constants::match_continuous)) return value;
    }
  }
  return nullptr;
}

}  // namespace tb
