#include "tests/kernels/support/decode_cases.hpp"

#include <cmath>
#include <numeric>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb::test {
namespace {

using Int = std::int64_t;

// Written from docs/decode.md, and sharing nothing with the kernels.
void attend_in_float64(HostTensors& tensors, double scale, Int window) {
  const bool latent = tensors.contains("kv_cache");
  const auto of = [&](const std::string& side, const char* what) { return (latent ? "kv" : side) + what; };
  HostTensor &q = tensors.at("q"), &out = tensors.at("out"), &table = tensors.at("page_table");
  const std::vector<Int>& cache_extents = tensors.at(of("k", "_cache")).operand.extents;
  const Int heads = q.operand.extents[1], page_size = cache_extents[1],
            group = latent ? heads : heads / cache_extents[2];
  const Int new_tokens = q.operand.extents[0] / table.operand.extents[0];
  const auto row_of = [&](const std::string& side, Int sequence, Int key, Int head) {
    HostTensor& cache = tensors.at(of(side, "_cache"));
    const auto page = static_cast<Int>(table.at({sequence, key / page_size}));
    return latent ? &cache.at({page, key % page_size, 0})
                  : &cache.at({page, key % page_size, head / group, 0});
  };
  const auto factor = [&](const std::string& side) {
    return tensors.contains(of(side, "_scale")) ? tensors.at(of(side, "_scale")).values[0] : 1;
  };

  for (Int query = 0; query < q.operand.extents[0] * heads; ++query) {
    const Int token = query / heads, head = query % heads, sequence = token / new_tokens;
    const Int position =
        static_cast<Int>(tensors.at("lengths").at({sequence})) - new_tokens + token % new_tokens;
    const double* asked = &q.at({token, head, 0});
    const Int oldest = window > 0 ? std::max<Int>(0, position + 1 - window) : 0;
    std::vector<double> weights;
    for (Int key = oldest; key <= position; ++key) {
      const double dot =
          std::inner_product(asked, asked + q.operand.extents[2], row_of("k", sequence, key, head), 0.0);
      weights.push_back(std::exp(scale * factor("k") * dot));
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    double* result = &out.at({token, head, 0});
    for (Int key = oldest; key <= position; ++key) {
      const double* value = row_of("v", sequence, key, head);
      const double share = weights[key - oldest] / total * factor("v");
      for (Int i = 0; i < out.operand.extents[2]; ++i) result[i] += share * value[i];
    }
  }
}

}  // namespace

// From three sequences on, the test data has a full one, a short one and an empty one.
const std::vector<RowCase>& decode_cases() {
  static const std::vector<RowCase> cases{
      {"paged_attention", "batch=4 heads=16 kv_heads=2 context=300"},
      {"paged_attention",
       "batch=3 heads=5 kv_heads=1 context=270 query_tokens=4 page_size=1 window=150 cache_dtype=fp8",
       Rows::padded},
      {"mla_decode", "batch=3 heads=16 context=150"},
      {"paged_attention",
       "batch=9 heads=3 kv_heads=3 context=70 query_tokens=3 page_size=7 pages=200 head_dim=64 dtype=f16",
       Rows::padded},
      {"paged_attention",
       "batch=1 heads=2 kv_heads=1 context=1100 query_tokens=2 page_size=256 head_dim=256 dtype=f16 "
       "cache_dtype=fp8"},
      {"mla_decode", "batch=2 heads=20 context=66 query_tokens=2 page_size=16 dtype=f16 cache_dtype=fp8",
       Rows::padded},
      {"mla_decode", "batch=1 heads=128 context=9 page_size=1"},
      {"paged_attention", "batch=5 heads=2 kv_heads=2 context=1 query_tokens=2 head_dim=64", Rows::skewed},
      {"paged_attention",
       "batch=3 heads=2 kv_heads=1 context=90 query_tokens=3 page_size=8 window=2 head_dim=64"},
  };
  return cases;
}

std::string check_decode_case(Rig& rig, const RowCase& each, bool with_plain, int count, const Edit& edit) {
  const OperatorSource op = each.source();
  const Problem problem = each.problem(op, rig.device().info());
  const Definition& definition = problem.definition();
  const Plan prepare = rig.plan(op, problem, Config{definition.prepare.value()});
  Bench bench{rig.harness(), problem, &prepare, each.rows == Rows::skewed};
  const double scale =
      decode(DataType::f32, problem.test_data()[find_named(definition.args, "scale").value()].scalar_bits);
  const auto window_dim = find_named(definition.dims, "window");
  const Int window = window_dim ? problem.shape().dims[*window_dim] : 0;
  const Expected expected =
      float64_outputs(rig, bench, [&](HostTensors& tensors) { attend_in_float64(tensors, scale, window); });

  std::vector<Config> configs;
  if (with_plain || each.rows == Rows::skewed) configs.push_back({definition.plain});
  const int seed = static_cast<int>(each.shape.size() + rig.device().info().compute_units);
  for (Config config : sample_configs(problem, "tiled", count * sample_factor(), seed)) {
    for (const int fill : {0, 16}) {
      config.params[find_named(definition.variants[config.variant].params, "FILL").value()] = fill;
      configs.push_back(config);
    }
  }
  if (rig.device().info().target == "sm_90a")
    std::ranges::move(sample_configs(problem, "hopper", 2 * count * sample_factor(), seed),
                      std::back_inserter(configs));
  if (count > 0 && each.rows != Rows::skewed && configs.size() < 2)
    return each.shape + ": no tuned config is admitted";
  for (const Config& config : configs) {
    if (const auto fault = bench.check(rig.plan(op, problem, config, edit), expected, true).fault)
      return fmt::format("{} {}: {}: {}", each.op, each.shape, describe(definition, config), *fault);
  }
  return "";
}

}  // namespace tb::test
