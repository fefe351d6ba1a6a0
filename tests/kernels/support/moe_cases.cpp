#include "tests/kernels/support/moe_cases.hpp"

#include "spaces/support/error.hpp"
#include "tests/kernels/support/moe_float64.hpp"

namespace tb::test {

const OperatorSource& moe() {
  static const OperatorSource source = load_operator("moe");
  return source;
}

const std::vector<MoeCase>& moe_cases() {
  static const std::vector<MoeCase> cases{
      {"tokens=70 hidden=328 inner=136 experts=5 top_k=2", Rows::padded},
      {"tokens=3 hidden=144 inner=144 experts=24 top_k=5 shared_experts=1 groups=4 top_groups=2 "
       "routing=sigmoid "
       "w_dtype=fp8 scale=block"},
      {"tokens=9 hidden=192 inner=64 experts=6 top_k=1 dtype=f16 w_dtype=i4 group_size=32 zero_points=true "
       "renormalize=false"},
      {"tokens=150 hidden=72 inner=40 experts=7 top_k=2 shared_experts=2 dtype=f16 function=gelu",
       Rows::dense, true},
      {"tokens=35 hidden=64 inner=8 experts=160 top_k=8 groups=8 top_groups=3 routing=sigmoid "
       "renormalize=false"},
      {"tokens=1 hidden=128 inner=128 experts=3 top_k=3 w_dtype=i4"},
      {"tokens=20 hidden=80 inner=48 experts=4 top_k=2 w_dtype=fp8 scale=channel routing=sigmoid"},
      {"tokens=5 hidden=77 inner=33 experts=4 top_k=2 w_dtype=fp8 dtype=f16", Rows::skewed},
  };
  return cases;
}

std::string check_moe_case(Rig& rig, const MoeCase& each, std::string_view variant, int count,
                           const Edit& edit) {
  const Definition& definition = *moe().definition;
  const Problem problem = problem_with_rows(definition, rig.device().info(), each.shape, each.rows);
  const int seed = static_cast<int>(each.shape.size() + rig.device().info().compute_units);
  const auto configs = sample_configs(problem, variant, count * sample_factor(), seed);
  if (configs.empty()) return each.rows == Rows::skewed ? "" : each.shape + ": no config is admitted";

  const Edit no_noise{"= to_float(logit);", "= 0;"};
  const Plan prepare =
      rig.plan(moe(), problem, Config{definition.prepare.value_or(0)}, each.same_logits ? no_noise : Edit{});
  Bench bench{rig.harness(), problem, &prepare, each.rows == Rows::skewed};
  const Expected expected =
      float64_outputs(rig, bench, [&](HostTensors& tensors) { moe_in_float64(problem, tensors, 1.5); });
  for (const Config& config : configs) {
    if (const auto fault = bench.check(rig.plan(moe(), problem, config, edit), expected, true).fault)
      return fmt::format("{}: {}: {}", each.shape, describe(definition, config), *fault);
  }
  return "";
}

}  // namespace tb::test
