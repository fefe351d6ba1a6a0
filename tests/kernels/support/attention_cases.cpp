// The cases of attention and its backward pass.
#include "tests/kernels/support/attention_float64.hpp"
#include "tests/kernels/support/cases.hpp"

namespace tb::test {
namespace {

void attention_by_its_rule(const Problem& problem, HostTensors& tensors) {
  const auto dim = [&](const char* name) { return dim_of(problem.definition(), problem.shape(), name); };
  const bool causal = option_of(problem.definition(), problem.shape(), "causal").truth();
  const bool is_capped = problem.definition().name == "attention" &&
                         option_of(problem.definition(), problem.shape(), "capped").truth();
  attention_in_float64(
      tensors, {dim("sequences"), dim("window"), causal, static_cast<float>(tuned_scalar(problem, "scale")),
                is_capped ? tuned_scalar(problem, "soft_cap") : 0});
}

// Each small case is followed by its backward pass, and most give their log-sum-exp.
std::vector<Case> in_both_passes(const std::vector<Case>& cases, std::vector<Case> forward_only) {
  std::vector<Case> both = std::move(forward_only);
  for (const Case& each : cases) {
    both.push_back(each);
    if (each.size != Size::small) continue;
    if (each.rows != Rows::padded) both.back().shape += " lse=true";
    both.emplace_back(each).op = "attention_backward";
  }
  return both;
}

}  // namespace

const Table& attention_table() {
  static const std::vector<Case> cases{
      {"attention", "tokens=270 heads=2 kv_heads=1 head_dim=128"},
      {"attention", "tokens=400 heads=4 kv_heads=2 head_dim=64 sequences=7 packed=true dtype=f16",
       Rows::padded},
      {"attention", "tokens=420 heads=2 kv_heads=1 head_dim=64 window=70"},
      {"attention", "tokens=140 heads=2 kv_heads=2 head_dim=192 value_dim=128", Rows::padded},
      {"attention", "tokens=70 kv_tokens=150 heads=1 kv_heads=1 head_dim=256 sequences=2 causal=false"},
      {"attention",
       "tokens=90 kv_tokens=500 heads=2 kv_heads=1 head_dim=128 sequences=5 packed=true window=90"},
      {"attention",
       "tokens=200 kv_tokens=37 heads=8 kv_heads=1 head_dim=64"},  // the first queries see no key
      {"attention", "tokens=9 heads=3 kv_heads=1 head_dim=64 sequences=9"},
      {"attention",
       "tokens=50 kv_tokens=3 heads=2 kv_heads=2 head_dim=64 sequences=6 packed=true causal=false"},
      {"attention", "tokens=21 heads=6 kv_heads=3 head_dim=13 value_dim=70 window=1 dtype=f16", Rows::skewed},
      model("gfx942", "attention", "tokens=8192 heads=64 kv_heads=8 head_dim=128"),
      model("gfx1201", "attention", "tokens=2048 heads=64 kv_heads=8 head_dim=128"),
      model("gfx942", "attention_backward", "tokens=2048 heads=64 kv_heads=8 head_dim=128"),
  };
  static const std::vector<Case> forward_only{
      // Scores so far apart that later ones overflow the weights of an earlier peak.
      {.op = "attention",
       .shape = "tokens=900 heads=2 kv_heads=1 head_dim=128",
       .x_range = {{-60, 60}},
       .size = Size::large},
      {.op = "attention",
       .shape = "tokens=900 heads=2 kv_heads=1 head_dim=72 dtype=f16",
       .x_range = {{-9, 9}},
       .size = Size::large},
      {"attention", "tokens=170 heads=2 kv_heads=1 head_dim=72 sequences=4 packed=true sinks=true lse=true",
       Rows::padded},
      {"attention", "tokens=150 heads=2 kv_heads=2 head_dim=80 window=70 capped=true dtype=f16"},
      {"attention",
       "tokens=70 kv_tokens=50 heads=2 kv_heads=1 head_dim=8 value_dim=200 sinks=true capped=true lse=true"},
      {"attention", "tokens=40 kv_tokens=140 heads=2 kv_heads=1 head_dim=136 value_dim=24 causal=false",
       Rows::padded},
      model("gfx942", "attention", "tokens=2048 heads=16 kv_heads=16 head_dim=72 sinks=true capped=true"),
  };
  static const Table table{in_both_passes(cases, forward_only), attention_by_its_rule};
  return table;
}

}  // namespace tb::test
