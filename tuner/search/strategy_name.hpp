// The strategies as --strategy spells them.
#pragma once

#include <string_view>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/search/search.hpp"

namespace tb {

inline Strategy parse_strategy(std::string_view name) {
  if (name == "guided" || name == "default") return Strategy::guided;
  if (name == "exhaustive") return Strategy::exhaustive;
  if (name == "random") return Strategy::random;
  reject("--strategy: {} is not guided, exhaustive or random", quote(name));
}

}  // namespace tb
