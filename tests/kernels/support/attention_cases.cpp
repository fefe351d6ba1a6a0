#include "tests/kernels/support/attention_cases.hpp"

#include <bit>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tests/kernels/support/attention_float64.hpp"
#include "tests/kernels/support/row_cases.hpp"

namespace tb::test {
namespace {

AttentionRule rule_of(const Problem& problem, const AttentionCase& each) {
  const Definition& definition = problem.definition();
  const auto dim = [&](const char* name) {
    return problem.shape().dims[find_named(definition.dims, name).value_or(0)];
  };
  const auto scale = problem.test_data()[find_named(definition.args, "scale").value_or(0)].scalar_bits;
  return {dim("sequences"), dim("window"), each.shape.find("causal=false") == std::string::npos,
          std::bit_cast<float>(static_cast<std::uint32_t>(scale))};
}

}  // namespace

const std::vector<AttentionCase>& attention_cases() {
  static const std::vector<AttentionCase> cases{
      {"tokens=270 heads=2 kv_heads=1 head_dim=128"},
      {"tokens=400 heads=4 kv_heads=2 head_dim=64 sequences=7 packed=true dtype=f16", Rows::padded},
      {"tokens=420 heads=2 kv_heads=1 head_dim=64 window=70"},
      {"tokens=140 heads=2 kv_heads=2 head_dim=192 value_dim=128", Rows::padded},
      {"tokens=70 kv_tokens=150 heads=1 kv_heads=1 head_dim=256 sequences=2 causal=false"},
      {"tokens=90 kv_tokens=500 heads=2 kv_heads=1 head_dim=128 sequences=5 packed=true window=90"},
      {"tokens=200 kv_tokens=37 heads=8 kv_heads=1 head_dim=64"},  // the first queries see no key
      {"tokens=9 heads=3 kv_heads=1 head_dim=64 sequences=9"},
      {"tokens=50 kv_tokens=3 heads=2 kv_heads=2 head_dim=64 sequences=6 packed=true causal=false"},
      {"tokens=21 heads=6 kv_heads=3 head_dim=13 value_dim=70 window=1 dtype=f16", Rows::skewed},
  };
  return cases;
}

const OperatorSource& attention_operator(bool backward) {
  static const std::array both{load_operator("attention"), load_operator("attention_backward")};
  return both.at(backward ? 1 : 0);
}

std::string check_attention(Rig& rig, const AttentionCase& each, bool backward, std::string_view variant,
                            int count, const Edit& edit) {
  const OperatorSource& op = attention_operator(backward);
  const Definition& definition = *op.definition;
  const std::string shape = each.shape + (backward || each.rows == Rows::padded ? "" : " lse=true");
  const Problem problem = problem_with_rows(definition, rig.device().info(), shape, each.rows);
  const Plan prepare = rig.plan(op, problem, Config{definition.prepare.value_or(0)});
  Bench bench{rig.harness(), problem, &prepare, each.rows == Rows::skewed};
  const Expected expected = float64_outputs(
      rig, bench, [&](HostTensors& tensors) { attention_in_float64(tensors, rule_of(problem, each)); });

  const int seed = static_cast<int>(shape.size() + rig.device().info().compute_units);
  const auto configs = sample_configs(problem, variant, count * sample_factor(), seed);
  std::string faults = configs.empty() ? fmt::format("{}: {} admits no config", shape, variant) : "";
  for (const Config& config : configs) {
    if (const auto fault = bench.check(rig.plan(op, problem, config, edit), expected, true).fault)
      faults += fmt::format("{} {}: {}: {}\n", definition.name, shape, describe(definition, config), *fault);
  }
  return faults;
}

}  // namespace tb::test
