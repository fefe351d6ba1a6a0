// The cases of moe and moe_route.
#include "tests/kernels/support/cases.hpp"
#include "tests/kernels/support/moe_float64.hpp"

namespace tb::test {
namespace {

void experts_in_float64(const Problem& problem, HostTensors& tensors) {
  moe_in_float64(problem, tensors, tuned_scalar(problem, "routed_scale"));
}

}  // namespace

const Table& moe_table() {
  // Every token has the same logits, so that a few experts have them all and the others none.
  static const Edit same_logits{"= to_float(logit);", "= 0;"};
  static const std::vector<Case> cases{
      {"moe", "tokens=70 hidden=328 inner=136 experts=5 top_k=2", Rows::padded},
      {"moe",
       "tokens=3 hidden=144 inner=144 experts=24 top_k=5 shared_experts=1 groups=4 top_groups=2 "
       "routing=sigmoid w_dtype=fp8 scale=block"},
      {"moe",
       "tokens=9 hidden=192 inner=64 experts=6 top_k=1 dtype=f16 w_dtype=i4 group_size=32 zero_points=true "
       "renormalize=false"},
      {"moe",
       "tokens=150 hidden=72 inner=40 experts=7 top_k=2 shared_experts=2 dtype=f16 function=gelu",
       Rows::dense,
       {},
       same_logits},
      {"moe",
       "tokens=35 hidden=64 inner=8 experts=160 top_k=8 groups=8 top_groups=3 routing=sigmoid "
       "renormalize=false"},
      {"moe", "tokens=1 hidden=128 inner=128 experts=3 top_k=3 w_dtype=i4"},
      {"moe", "tokens=20 hidden=80 inner=48 experts=4 top_k=2 w_dtype=fp8 scale=channel routing=sigmoid"},
      {"moe", "tokens=5 hidden=77 inner=33 experts=4 top_k=2 w_dtype=fp8 dtype=f16", Rows::skewed},
      {"moe",
       "tokens=40 hidden=128 inner=64 experts=4 all_experts=8 top_k=3 routing=given mapped=true "
       "function=gelu_tanh"},
      {"moe",
       "tokens=6 hidden=160 inner=96 experts=5 top_k=2 w_dtype=mxfp4 biases=true function=clamped_swiglu"},
      {"moe",
       "tokens=33 hidden=64 inner=72 experts=6 top_k=2 routing=given function=relu2 biases=true dtype=f16"},
      {"moe",
       "tokens=7 hidden=64 inner=32 experts=4 top_k=1 shared_experts=1 routing=given weights_on_input=true "
       "w_dtype=fp8"},
      {"moe",
       "tokens=16 hidden=256 inner=128 experts=3 all_experts=5 top_k=2 routing=given mapped=true dtype=f16"},
      {"moe", "tokens=4 hidden=256 inner=128 experts=128 top_k=8"},
      {"moe", "tokens=3 hidden=32 inner=8 experts=1000 top_k=10"},
      {"moe", "tokens=5 hidden=288 inner=96 experts=3 top_k=2 w_dtype=i4 group_size=0 zero_points=true"},
      {"moe", "tokens=40 hidden=400 inner=144 experts=3 top_k=2 w_dtype=fp8 scale=block a_dtype=fp8"},
      {"moe",
       "tokens=20 hidden=272 inner=48 experts=4 top_k=2 w_dtype=fp8 scale=channel a_dtype=fp8 routing=given "
       "biases=true dtype=f16",
       Rows::padded},
      {"moe",
       "tokens=40 hidden=288 inner=96 experts=3 top_k=2 w_dtype=mxfp4 a_dtype=fp8 biases=true "
       "function=clamped_swiglu",
       Rows::padded},
      large("moe",
            "tokens=300 hidden=1184 inner=1056 experts=3 top_k=2 w_dtype=mxfp4 a_dtype=fp8 dtype=f16 "
            "function=relu2"),
      large("moe", "tokens=300 hidden=1040 inner=528 experts=3 top_k=2 w_dtype=fp8 scale=block a_dtype=fp8"),
      model("gfx942", "moe",
            "tokens=4096 hidden=7168 inner=256 experts=256 top_k=8 shared_experts=1 groups=8 top_groups=4 "
            "routing=sigmoid w_dtype=fp8 scale=block"),
      model("gfx942", "moe",
            "tokens=4096 hidden=7168 inner=256 experts=256 top_k=8 w_dtype=fp8 a_dtype=fp8 scale=block"),
      model("gfx1100", "moe", "tokens=4 hidden=4096 inner=1792 experts=8 top_k=2 dtype=f16 w_dtype=i4"),
  };
  static const Table table{cases, experts_in_float64};
  return table;
}

const Table& routing_table() {
  static const std::vector<Case> cases{
      {"moe_route", "tokens=37 experts=1000 top_k=10 renormalize=false", Rows::skewed},
      {"moe_route", "tokens=5 experts=160 top_k=6 groups=8 top_groups=3 routing=sigmoid"},
      model("sm_90a", "moe_route", "tokens=64 experts=128 top_k=8"),
  };
  static const Table table{cases, experts_in_float64};
  return table;
}

}  // namespace tb::test
