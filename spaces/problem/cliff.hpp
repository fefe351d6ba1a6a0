// A cliff is a shape that a GPU can run only with `plain` or the reference, which may be hundreds of times
// slower than the other variants.
#pragma once

#include <optional>
#include <string>

#include "spaces/problem/problem.hpp"

namespace tb {

// Whether a variant is one of those two on a GPU. One that has parameters is meant to be tuned, and is not.
bool is_last_resort(const Problem& problem, std::size_t variant);

// Whether the operator has any other variant of its own, for whichever target.
bool has_fast_variants(const Problem& problem);

// What rules each of the other variants out. Empty if one of them admits the problem, or there are none.
std::optional<std::string> find_cliff(const Problem& problem);

}  // namespace tb
