// The ragged shapes and awkward layouts that a config is checked on before it may serve any shape but the
// one that it was tuned for. They are small, so a check takes moments whatever that shape's size.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "spaces/problem/problem.hpp"

namespace tb {

struct Probe {
  Problem problem;
  bool skewed = false;  // its tensors start one element past their alignment
  std::string name;
};

// `serves` says whether the code at hand can run a problem.
std::vector<Probe> ragged_probes(const Problem& tuned, const std::function<bool(const Problem&)>& serves);

// The problem with odd sizes, padded rows and skewed tensors, as far as the operator allows: a config that
// runs this is likely to run anything. Dims without a default are first raised to `least`.
Problem awkward_version(const Problem& tuned, std::int64_t least);

// The problem with one dim at the first legal size from `least`. As a rule, the first dim counts tokens.
std::optional<Problem> resized_version(const Problem& tuned, std::int64_t least, std::size_t dim = 0);

}  // namespace tb
