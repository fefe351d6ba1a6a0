// The cases of paged_attention, paged_prefill and mla_decode.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/kernels/support/cases.hpp"

namespace tb::test {
namespace {

using Int = std::int64_t;

// Written from docs/decode.md, and sharing nothing with the kernels.
void attend_in_float64(const Problem& problem, HostTensors& tensors) {
  const bool latent = tensors.contains("kv_cache");
  const double scale = tuned_scalar(problem, "scale");
  const Int window = latent ? 0 : dim_of(problem.definition(), problem.shape(), "window");
  const bool is_capped = !latent && option_of(problem.definition(), problem.shape(), "capped").truth();
  const double cap = is_capped ? tuned_scalar(problem, "soft_cap") : 0;
  const auto of = [&](const std::string& side, const char* what) { return (latent ? "kv" : side) + what; };
  HostTensor &q = tensors.at("q"), &out = tensors.at("out"), &table = tensors.at("page_table");
  const std::vector<Int>& cache_extents = tensors.at(of("k", "_cache")).operand.extents;
  const Int heads = q.operand.extents[1], page_size = cache_extents[1],
            group = latent ? heads : heads / cache_extents[2];
  const Int tokens = q.operand.extents[0], batch = table.operand.extents[0];
  std::vector<double> ends;  // of each sequence's queries
  for (Int count = 1; count <= batch; ++count) {
    const Int even = count * (tokens / batch);
    ends.push_back(tensors.contains("q_starts") ? tensors.at("q_starts").at({count})
                                                : static_cast<double>(even));
  }
  const auto row_of = [&](const std::string& side, Int sequence, Int key, Int head) {
    HostTensor& cache = tensors.at(of(side, "_cache"));
    const auto page = static_cast<Int>(table.at({sequence, key / page_size}));
    return latent ? &cache.at({page, key % page_size, 0})
                  : &cache.at({page, key % page_size, head / group, 0});
  };
  const auto factor = [&](const std::string& side) {
    return tensors.contains(of(side, "_scale")) ? tensors.at(of(side, "_scale")).values[0] : 1;
  };

  for (Int query = 0; query < tokens * heads; ++query) {
    const Int token = query / heads, head = query % heads;
    const Int sequence = std::ranges::upper_bound(ends, static_cast<double>(token)) - ends.begin();
    const Int position =
        sequence == batch ? -1
                          : static_cast<Int>(tensors.at("lengths").at({sequence}) - ends[sequence]) + token;
    const double* asked = &q.at({token, head, 0});
    const Int oldest = window > 0 ? std::max<Int>(0, position + 1 - window) : 0;
    std::vector<double> weights;
    for (Int key = oldest; key <= position; ++key) {
      const double dot =
          std::inner_product(asked, asked + q.operand.extents[2], row_of("k", sequence, key, head), 0.0);
      const double score = scale * factor("k") * dot;
      weights.push_back(std::exp(cap > 0 ? cap * std::tanh(score / cap) : score));
    }
    const double sink = tensors.contains("sinks") ? std::exp(tensors.at("sinks").at({head})) : 0;
    const double total = std::accumulate(weights.begin(), weights.end(), sink);
    if (tensors.contains("lse")) tensors.at("lse").at({head, token}) = std::log(total);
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
const Table& decode_table() {
  static const std::vector<Case> cases{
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
      {"paged_attention", "batch=4 heads=6 kv_heads=2 context=200 head_dim=80 sinks=true lse=true",
       Rows::padded},
      {"paged_attention",
       "batch=3 heads=2 kv_heads=1 context=100 query_tokens=2 window=40 head_dim=48 capped=true lse=true "
       "cache_dtype=fp8"},
      // Tables wider than the cache, which have a long, a ragged and a short batch.
      {"paged_attention", "batch=2 heads=2 kv_heads=1 context=4096 pages=130 head_dim=64"},
      large("paged_attention", "batch=24 heads=32 kv_heads=8 context=16384 pages=3072"),
      large("paged_attention", "batch=1 heads=32 kv_heads=8 context=16384 pages=128"),
      large("mla_decode", "batch=4 heads=16 context=16384 pages=128"),
      large("paged_attention", "batch=5 heads=64 kv_heads=8 context=5000 head_dim=64 sinks=true lse=true"),
      large("paged_attention",
            "batch=40 heads=8 kv_heads=4 context=900 head_dim=200 sinks=true capped=true dtype=f16"),
      // Many sequences in one block's range of keys, and one sequence in many ranges.
      large("paged_attention",
            "batch=150 heads=16 kv_heads=8 context=200 page_size=6 head_dim=64 cache_dtype=fp8"),
      large("paged_attention",
            "batch=70 heads=40 kv_heads=4 context=500 query_tokens=4 page_size=48 window=130", Rows::padded),
      large("paged_attention", "batch=1 heads=3 kv_heads=1 context=20000 page_size=32 head_dim=256"),
      large("paged_attention",
            "batch=7 heads=32 kv_heads=4 context=3000 query_tokens=2 window=1000 cache_dtype=fp8"),
      large("paged_attention", "batch=40 heads=300 kv_heads=300 context=70 head_dim=64 dtype=f16"),
      large("paged_attention", "batch=264 heads=4 kv_heads=2 context=50"),
      large("mla_decode", "batch=5 heads=128 context=700"),
      large("mla_decode", "batch=4 heads=40 context=900 query_tokens=3 page_size=128 cache_dtype=fp8",
            Rows::padded),
      large("mla_decode", "batch=150 heads=40 context=300 query_tokens=3 page_size=16 dtype=f16",
            Rows::padded),
      large("mla_decode", "batch=300 heads=8 context=130 page_size=16 dtype=f16"),
      model("gfx942", "paged_attention", "batch=32 heads=64 kv_heads=8 context=4096 cache_dtype=fp8"),
      model("gfx1201", "paged_attention", "batch=32 heads=64 kv_heads=8 context=4096 cache_dtype=fp8"),
      model("gfx942", "mla_decode", "batch=64 heads=16 context=4096"),
      model("gfx942", "mla_decode", "batch=32 heads=128 context=4096"),
      model("gfx1100", "mla_decode", "batch=64 heads=16 context=4096"),
  };
  static const Table table{cases, attend_in_float64};
  return table;
}

// From five sequences on, the test data has two chunks, a decode, speculative tokens and an empty one.
const Table& paged_prefill_table() {
  static const std::vector<Case> cases{
      {"paged_prefill", "tokens=100 batch=6 heads=6 kv_heads=2 context=144 head_dim=64"},
      {"paged_prefill",
       "tokens=70 batch=3 heads=5 kv_heads=1 context=200 page_size=8 window=50 head_dim=72 sinks=true "
       "capped=true lse=true dtype=f16",
       Rows::padded},
      {.op = "paged_prefill",
       .shape =
           "tokens=9 batch=9 heads=40 kv_heads=1 context=35 page_size=1 head_dim=24 cache_dtype=fp8 lse=true",
       .not_for = "hopper"},
      {"paged_prefill", "tokens=40 batch=2 heads=2 kv_heads=2 context=21 page_size=7 pages=4 head_dim=8",
       Rows::skewed},
      large("paged_prefill", "tokens=600 batch=9 heads=8 kv_heads=2 context=1200"),
      large("paged_prefill",
            "tokens=300 batch=2 heads=2 kv_heads=2 context=700 page_size=64 window=300 head_dim=256"),
      model("gfx942", "paged_prefill", "tokens=2048 batch=16 heads=32 kv_heads=8 context=16384"),
  };
  static const Table table{cases, attend_in_float64};
  return table;
}

}  // namespace tb::test
