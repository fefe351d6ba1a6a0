// The cases of the row operators and rope. The collectives are only compiled here; tests/runtime runs them.
#include "tests/kernels/support/cases.hpp"
#include "tests/kernels/support/row_float64.hpp"

namespace tb::test {

const Table& row_table() {
  constexpr std::pair zeros{0.0, 0.0};
  constexpr std::pair huge{-1e37, 1e37};
  static const std::vector<Case> cases{
      {"rmsnorm", "tokens=5 width=4104"},
      {"rmsnorm", "tokens=37 width=72 dtype=f16 residual=true statistics=true", Rows::padded},
      {"rmsnorm", "tokens=3 width=1001 residual=true out_dtype=fp8", Rows::skewed},
      {"rmsnorm", "tokens=3 width=512 out_dtype=i8 scale=tensor"},
      {"rmsnorm", "tokens=3 width=512 out_dtype=i8", Rows::dense, zeros},
      {"rmsnorm", "tokens=2 width=2048", Rows::dense, huge},
      {"layernorm", "tokens=3 width=8192 statistics=true"},
      {"layernorm", "tokens=9 width=1 statistics=true"},
      {"layernorm", "tokens=3 width=777 dtype=f16 bias=false", Rows::dense, std::pair{1000.0, 1008.0}},
      {"layernorm", "tokens=3 width=1024 residual=true out_dtype=i8", Rows::dense, std::pair{1e37, 3e38}},
      {"layernorm", "tokens=2 width=520 dtype=f16 out_dtype=fp8 dynamic=false", Rows::dense,
       std::pair{-6e4, 6e4}},
      {"rmsnorm_backward", "tokens=9 width=2056"},
      {"rmsnorm_backward", "tokens=1 width=512 dtype=f16 residual=true"},
      {"rmsnorm_backward", "tokens=0 width=40"},
      {"layernorm_backward", "tokens=700 width=136", Rows::padded},
      {"layernorm_backward", "tokens=19 width=333 dtype=f16 residual=true", Rows::skewed},
      {"activation", "tokens=3 width=4104 gated=true"},
      {"activation", "tokens=5 width=333 dtype=f16 function=gelu gated=true", Rows::skewed},
      {"activation", "tokens=3 width=512 function=gelu_tanh", Rows::dense, huge},
      {"activation", "tokens=3 width=1032 gated=true out_dtype=fp8"},
      {"activation", "tokens=7 width=328 function=gelu_tanh out_dtype=fp8 scale=group", Rows::padded},
      {"activation", "tokens=7 width=77 function=gelu out_dtype=i8 scale=tensor"},
      {"activation_backward", "tokens=3 width=1032 gated=true"},
      {"activation_backward", "tokens=5 width=333 dtype=f16 function=gelu gated=true", Rows::skewed},
      {"activation_backward", "tokens=5 width=256 function=gelu_tanh", Rows::padded},
      {"activation_backward", "tokens=2 width=256 function=gelu_tanh", Rows::dense, huge},
      {"quantize", "tokens=9 width=1032 out_dtype=fp8 scale=tensor"},
      {"quantize", "tokens=5 width=1001 dtype=f16 out_dtype=i8", Rows::skewed},
      {"quantize", "tokens=5 width=328 out_dtype=fp8 scale=group", Rows::dense, huge},
      {"quantize", "tokens=5 width=200 out_dtype=i8 scale=group group_size=32 dynamic=false"},
      {"quantize", "tokens=5 width=512 out_dtype=i4", Rows::padded},
      {"quantize", "tokens=5 width=256 dtype=f16 out_dtype=i4 group_size=64", Rows::dense, zeros},
      {"quantize", "tokens=3 width=77 out_dtype=i4 scale=tensor", Rows::skewed},
      {"quantize", "tokens=3 width=1048 out_dtype=i4 scale=token dynamic=false"},
      {"dequantize", "tokens=5 width=1032 in_dtype=fp8 scale=group"},
      {"dequantize", "tokens=5 width=333 dtype=f16 in_dtype=i8", Rows::skewed},
      {"dequantize", "tokens=5 width=520 in_dtype=i4 group_size=32", Rows::padded},
      {"dequantize", "tokens=3 width=77 in_dtype=i4 scale=tensor", Rows::skewed},
      {"elementwise", "tokens=3 width=4104"},
      {"elementwise", "tokens=5 width=333 dtype=f16 operation=subtract broadcast=row", Rows::skewed},
      {"elementwise", "tokens=37 width=72 operation=multiply broadcast=column", Rows::padded},
      {"elementwise", "tokens=5 width=520 operation=divide broadcast=row"},
      {"rope", "tokens=9 heads=7 kv_heads=2 head_dim=128 table_rows=50", Rows::padded},
      {"rope",
       "tokens=9 heads=3 kv_heads=0 head_dim=80 rotary_dim=32 table_rows=4 interleaved=true positions=false "
       "backward=true dtype=f16 table_dtype=f16"},
      {"rope",
       "tokens=70 heads=4 kv_heads=2 head_dim=72 rotary_dim=48 table_rows=50 pages=19 page_size=4 cache=true",
       Rows::padded},
      {"rope",
       "tokens=5 heads=2 kv_heads=1 head_dim=64 table_rows=50 pages=4 page_size=1 cache=true "
       "interleaved=true"},
      {"rope",
       "tokens=5 heads=2 kv_heads=3 head_dim=13 rotary_dim=6 table_rows=50 pages=3 page_size=3 cache=true",
       Rows::skewed},
      {"rope",
       "tokens=9 heads=7 kv_heads=2 head_dim=128 table_rows=50 pages=5 page_size=4 cache=true norm=true "
       "table_dtype=bf16",
       Rows::padded},
      {"rope",
       "tokens=5 heads=3 kv_heads=1 head_dim=80 rotary_dim=32 table_rows=9 pages=4 page_size=2 cache=true "
       "norm=true cache_dtype=fp8 interleaved=true dtype=f16"},
      {"rope", "tokens=3 heads=2 kv_heads=1 head_dim=13 rotary_dim=6 table_rows=9 norm=true", Rows::skewed},
      model("gfx942", "rmsnorm", "tokens=4096 width=8192 residual=true out_dtype=fp8"),
      model("gfx90a", "layernorm", "tokens=4096 width=8192"),
      model("gfx1100", "layernorm_backward", "tokens=4096 width=8192"),
      model("gfx950", "activation",
            "tokens=4096 width=3584 gated=true function=gelu out_dtype=fp8 scale=group"),
      model("gfx908", "activation_backward", "tokens=4096 width=3584 gated=true"),
      model("gfx1201", "quantize", "tokens=4096 width=8192 out_dtype=fp8 scale=tensor"),
      model("gfx942", "quantize", "tokens=4096 width=8192 out_dtype=i4"),
      model("gfx90a", "dequantize", "tokens=4096 width=8192 in_dtype=i4"),
      model("gfx1100", "elementwise", "tokens=4096 width=8192 operation=divide"),
      model("gfx950", "rope", "tokens=4096 heads=64 kv_heads=8 head_dim=128 cache=true"),
      model("gfx908", "all_reduce", "n=1048576"),
      model("gfx1201", "all_gather", "n=8192 ranks=4"),
      model("sm_80", "all_reduce", "n=1048576"),
      model("sm_80", "reduce_scatter", "n=5 ranks=3"),
  };
  static const Table table{cases, [](const Problem& problem, HostTensors& tensors) {
                             compute_in_float64(problem, tensors, 1e-5);
                           }};
  return table;
}

}  // namespace tb::test
