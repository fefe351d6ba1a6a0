#include "spaces/problem/cost_formula.hpp"

#include <gtest/gtest.h>

#include <deque>

#include "runtime/driver/chips.hpp"
#include "tests/kernels/support/gemm_cases.hpp"

namespace tb::test {
namespace {

// The formulas are made from one problem, and used together on another. Counts those that give a cost.
int expect_the_evaluators_costs(const Problem& first, const Problem& problem,
                                const std::vector<Config>& configs) {
  std::deque<CostFormula> formulas;
  std::vector<CostFormula::Estimate> estimates;
  estimates.reserve(configs.size());
  for (const Config& config : configs) estimates.push_back({&formulas.emplace_back(first, config), &problem});
  CostFormula::estimate(estimates);
  int count = 0;
  for (std::size_t index = 0; index < configs.size(); ++index) {
    const double expected = problem.cost(configs[index]).value_or(0);
    EXPECT_NEAR(estimates[index].us.value_or(0), expected, expected * 1e-9)
        << describe(problem.definition(), configs[index]) << " at "
        << shape_key(problem.definition(), problem.shape());
    count += expected > 0 ? 1 : 0;
  }
  return count;
}

TEST(CostFormula, GivesGemmsCostsAtOtherShapesThanItWasMadeFor) {
  int compared = 0;
  for (const char* target : {"sm_90a", "gfx942"}) {
    for (const std::string options : {"dtype=bf16", "dtype=fp8", "b_dtype=i4 activation=gated_silu"}) {
      const auto at = [&](const std::string& dims) {
        return gemm_problem(typical_device(target), dims + options);
      };
      const Problem first = at("m=64 n=8192 k=8192 ");
      std::vector<Config> configs;
      for (const Variant& variant : first.definition().variants)
        std::ranges::copy(sample_configs(first, variant.name, 6, 1), std::back_inserter(configs));
      for (const char* dims : {"m=1 n=1280 k=8192 ", "m=777 n=57344 k=1024 batch=3 ", "m=8192 n=72 k=28672 "})
        compared += expect_the_evaluators_costs(first, at(dims), configs);
    }
  }
  EXPECT_GT(compared, 200);
}

TEST(CostFormula, KnowsEveryOperationAndLeavesStridesToTheEvaluator) {
  for (const std::string cost :
       {"100 + (n - 7) // 2 + (n - 7) % 3 + ceil_div(n - 7, 4) + abs(3 - n) + 2 ** n / 8",
        "1 + (n in (2, P, 9)) + 2 * (not n) + (n and 4) + (n or 8) + 16 * (1 < n <= P) + 32 * (n != 6)",
        "bits('f32' if n > 3 else 'i8') + (('a' if n % 2 else 'b') == 'a') + min(n, P) * max(n, P)",
        "12 / n if n else 1", "12 / n", "n - 4", "P", "ldx"}) {
    const DefinitionPtr definition = parse_definition(R"({"name": "op", "dims": ["n"],
      "args": [{"name": "x", "type": "f32", "shape": [2, "n"], "strides": ["ldx"], "use": "in"}, {"name": "y", "type": "f32", "shape": [1], "use": "out"}],
      "variants": {"plain": {"source": "op.hip", "params": {"P": [1, 5]}, "cost": ")" +
                                                          cost + R"(",
                             "launch": [{"kernel": "op", "grid": [1], "block": [1]}]}}})",
                                                      "op.json");
    for (std::int64_t n = 0; n < 10; ++n) {
      expect_the_evaluators_costs({*definition, {}, {{1}, {}}},
                                  {*definition, {}, {{n}, {}}, {{2 * n + 3}, {}}}, {{0, {1}}, {0, {5}}});
    }
  }
}

}  // namespace
}  // namespace tb::test
