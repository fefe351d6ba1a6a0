// The search space of a T1 file, the autotuning community's input format.
#pragma once

#include <string_view>

#include "spaces/definition/definition.hpp"
#include "spaces/definition/json.hpp"

namespace tb {

bool is_t1(const Json& json);

// Its parameters and conditions, as a variant's {"params": ..., "require": ...}.
Json read_t1_space(const Json& json, std::string_view origin);

// An operator that has nothing but such a space, as its variant `plain`: to count or search, not to run.
DefinitionPtr definition_of_space(Json space, std::string_view origin);

}  // namespace tb
