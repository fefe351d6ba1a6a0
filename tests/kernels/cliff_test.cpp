// Shapes that only `plain` or the reference can run on a GPU: that they are named, and that models have none.
#include "spaces/problem/cliff.hpp"

#include <set>

#include "runtime/driver/chips.hpp"
#include "tests/kernels/on_nvrtc.hpp"
#include "tests/kernels/support/cases.hpp"
#include "tests/kernels/support/programs.hpp"
#include "tests/support/inputs.hpp"
#include "tuner/files.hpp"
#include "tuner/import/shape_source.hpp"
#include "tuner/session/untried.hpp"

namespace tb::test {
namespace {

const Definition& built_in(const std::string& op) {
  static std::map<std::string, DefinitionPtr> definitions;
  if (!definitions[op]) definitions[op] = load_operator(op).definition;
  return *definitions[op];
}

std::string cliff_of(const std::string& op, std::string_view shape, std::string_view target) {
  return find_cliff(problem_at(built_in(op), shape, {}, typical_device(target))).value_or("");
}

TEST(Cliff, NamesTheRequirementThatRulesEachVariantOut) {
  const std::string heads = "tokens=64 heads=2 kv_heads=2 head_dim=";
  EXPECT_THAT(cliff_of("attention", heads + "36", "sm_90a"),
              AllOf(HasSubstr("flash requires that a head is whole pieces"), HasSubstr("hopper requires")));
  EXPECT_THAT(cliff_of("attention", heads + "36", "gfx942"), testing::Not(HasSubstr("hopper")));
  EXPECT_EQ(cliff_of("attention", heads + "40", "gfx1030"), "no fast variant is written for gfx1030");
  EXPECT_EQ(cliff_of("attention", heads + "40", "gfx942"), "");
  EXPECT_EQ(cliff_of("attention", heads + "36", "x86-64-v3"), "");
}

TEST(Cliff, NoModelHasOne) {
  SKIP_WITHOUT_PUBLIC_DATA();
  std::vector<ShapeQuery> queries;
  for (const std::int64_t tp : {1, 8}) {
    for (const char* op : {"", "moe", "moe_route", "paged_prefill"}) queries.push_back({.op = op, .tp = tp});
    queries.push_back({.tp = tp, .tokens = {1, 24, 512, 16384}, .engine = "vllm"});
  }
  std::set<std::string> seen;
  for (const auto& config : std::filesystem::directory_iterator{public_data("shapes/huggingface")}) {
    for (ShapeQuery query : queries) {
      query.files = {config.path()};
      if (query.op.starts_with("moe") && read_file(config.path()).find("experts") == std::string::npos)
        continue;
      for (const ShapeEntry& entry : read_shapes(query).entries) {
        if (!entry.unsupported.empty()) {
          EXPECT_EQ(entry.op, "moe_route")
              << entry.place << ": " << entry.unsupported;  // Llama 4 has its own
          continue;
        }
        const Definition& op = built_in(entry.op);
        for (const char* target : {"sm_90a", "gfx942"}) {
          const DeviceInfo device = typical_device(target);
          const Problem problem{op, device, make_shape(op, entry.settings, device.fp8())};
          const std::string name =
              fmt::format("{} {} on {}", op.name, shape_key(op, problem.shape()), target);
          if (!seen.insert(name).second) continue;
          EXPECT_EQ(find_cliff(problem), std::nullopt) << name;
        }
      }
    }
  }
  EXPECT_GT(seen.size(), 3000);
}

// The shape with one dim halved, doubled or moved by one, and with one token or many.
std::vector<Problem> neighbours_of(const Problem& tuned) {
  std::vector<Problem> all;
  for (std::size_t dim = 0; dim < tuned.shape().dims.size(); ++dim) {
    const std::int64_t own = tuned.shape().dims[dim];
    for (const std::int64_t size :
         {own / 2, own - 1, own + 1, 2 * own, dim == 0 ? 1 : own, dim == 0 ? 8192 : own}) {
      Shape shape = tuned.shape();
      shape.dims[dim] = size;
      try {
        all.emplace_back(tuned.definition(), tuned.device(), canonical(tuned.definition(), shape));
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): no caller has this shape
      }
    }
  }
  return all;
}

// Head sizes apart, which are compiled in.
TEST(Cliff, AFileHasAFastKernelForTheNeighboursOfItsShape) {
  const std::vector<Case> cases{
      {"moe", "tokens=12 hidden=7168 inner=256 experts=257 top_k=9"},
      {"moe", "tokens=600 hidden=2048 inner=768 experts=128 top_k=8 w_dtype=fp8"},
      {"moe_route", "tokens=16 experts=256 top_k=8"},
      {"attention", "tokens=512 heads=32 kv_heads=8 head_dim=128"},
      {"paged_attention", "batch=32 heads=64 kv_heads=8 context=4096"},
      {"paged_attention", "batch=1 heads=32 kv_heads=1 context=4096 query_tokens=4"},
      {"paged_prefill", "tokens=512 batch=16 heads=32 kv_heads=8 context=4096"},
      {"mla_decode", "batch=64 heads=128 context=4096"},
      {"rmsnorm", "tokens=16 width=4096"},
      {"gemm", "m=16 n=4096 k=4096 b_dtype=i4"}};
  for (const char* target : {"sm_90a", "gfx942"}) {
    for (const Case& each : cases) {
      const Problem tuned = problem_at(built_in(each.op), each.shape, {}, typical_device(target));
      std::vector<Config> stored = tb::most_promising(tuned, 1);
      for (const auto& list : general_configs(tuned)) stored.push_back(list.front());
      for (const Problem& other : neighbours_of(tuned)) {
        const auto serves = [&](const Config& config) {
          return !is_last_resort(other, config.variant) && other.admits(config) &&
                 other.macros(config) == tuned.macros(config);
        };
        const std::string key = shape_key(other.definition(), other.shape());
        const bool has_other_heads = each.op == "attention" && (key.find("head_dim=128") == key.npos ||
                                                                key.find("value_dim") != key.npos);
        EXPECT_TRUE(other.is_empty() || has_other_heads || find_cliff(other) ||
                    std::ranges::any_of(stored, serves))
            << each << " on " << target << " has nothing for " << key;
      }
    }
  }
}

using CliffOnNvrtc = OnNvrtc;

TEST_F(CliffOnNvrtc, CompileAndQuerySayWhyAShapeIsSlow) {
  const InTemporaryFolder folder;
  const auto errors_of = [](std::vector<std::string> words, const char* experts) {
    words.insert(words.begin(), TUNEBOOK_BIN "/tune");
    words.insert(words.end(), {"--arch", "sm_90a", "--op", "moe_route", "tokens=4", "top_k=2", experts});
    return run_program(words).errors;
  };
  const auto names_cause = HasSubstr("wave requires that a wave holds the logits");
  EXPECT_THAT(errors_of({"compile"}, "experts=2000"),
              AllOf(HasSubstr("will be slow on sm_90a"), names_cause));
  EXPECT_THAT(errors_of({"query", "tunebook.db"}, "experts=2000"), names_cause);
  EXPECT_THAT(errors_of({"query", "tunebook.db"}, "experts=64"), HasSubstr("so tune its shape"));
  EXPECT_THAT(errors_of({"compile"}, "experts=64"), testing::Not(HasSubstr("slow")));
  EXPECT_EQ(errors_of({"query", "tunebook.db"}, "experts=65"), "");
}

}  // namespace
}  // namespace tb::test
