// One config's `cost` on one device and set of options, reduced to a short list of operations on the dims.
// The runtime estimates a dozen configs for each new shape, and most of a cost does not depend on the shape.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "spaces/problem/problem.hpp"

namespace tb {

class CostFormula {
 public:
  // The problem's dims and layout do not matter.
  CostFormula(const Problem& problem, Config config);

  struct Estimate {
    const CostFormula* formula = nullptr;
    const Problem* problem = nullptr;  // with the formula's definition, device and options
    std::optional<double> us{};
  };
  // Sets each `us` to Problem::cost, up to rounding. Configs of one variant are worked out side by side.
  static void estimate(std::span<Estimate> estimates);

 private:
  class Builder;
  static constexpr std::size_t most_registers = 512;
  static constexpr std::size_t lanes = 4;

  static void estimate_alike(std::span<Estimate* const> estimates);

  // Registers: the dims | the results, in order | ... | the constants, from the end.
  struct Operation {
    std::uint16_t op, a, b, c;
  };

  Config config_;
  std::uint64_t structure_ = 0;  // a hash of the operations
  std::vector<Operation> operations_;
  std::vector<double> constants_;
  std::optional<std::uint16_t> result_;  // empty if it cannot be reduced
};

}  // namespace tb
