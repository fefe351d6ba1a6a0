#include <set>

#include "spaces/problem/space.hpp"
#include "tests/spaces/every_key.hpp"
#include "tuner/import/operator_source.hpp"

namespace tb {
namespace {

Config fast(std::int64_t tile, std::int64_t splits, bool bake = false) {
  return {1, {tile, splits, bake ? 1 : 0, Value::word("by_row")}};
}

TEST(Problem, OperandsFollowTheLayout) {
  const auto operands =
      problem_at(every_key(), "rows=3 cols=10 batch=2 dtype=i4", {.strides = {Layout::dense, 15, 8}})
          .operands();
  ASSERT_EQ(operands.size(), 4);
  EXPECT_THAT(operands[0].strides, ElementsAre(45, 15, 1));
  EXPECT_EQ(operands[0].bytes, 43);  // 45 + 2 * 15 + 10 halves of a byte
  EXPECT_EQ(operands[1].bytes, (2 * 8 + 5) * 2);
  EXPECT_FALSE(operands[2].present);
  EXPECT_TRUE(problem_at(every_key(), "rows=0 cols=10").is_empty());
}

TEST(Problem, RejectsWhatNoKernelCouldRun) {
  const auto refusal = [](const char* settings, const Layout& layout = {}) {
    return rejection([&] { problem_at(every_key(), settings, layout); });
  };
  EXPECT_THAT(refusal("rows=1 cols=3"), HasSubstr("columns come in pairs"));
  EXPECT_THAT(refusal("rows=4611686018427387904 cols=4"), HasSubstr(R"("x" is too large)"));
  EXPECT_THAT(refusal("rows=2 cols=8", {.strides = {-1, -1, 3}}), HasSubstr("overlap"));
  EXPECT_THAT(refusal("rows=2 cols=8", {.strides = {-1, -8, -1}}), HasSubstr("negative stride"));
  EXPECT_EQ(refusal("rows=2 cols=8", {.strides = {0, 0, 4}}), "(accepted)");  // an input may repeat a row
  EXPECT_EQ(refusal("rows=1 cols=8", {.strides = {-1, -1, 0}}), "(accepted)");
}

TEST(Problem, TheBuiltInOperatorsHaveOneKeyForEachComputation) {
  const auto key = [](const char* op, const char* settings) {
    const DefinitionPtr definition = load_operator(op).definition;
    const Problem problem{*definition, {}, make_shape(*definition, parse_settings(settings), "")};
    return dims_key(*definition, problem.shape().dims);
  };
  EXPECT_EQ(key("attention", "tokens=9 heads=2 kv_heads=1 head_dim=64 value_dim=64 kv_tokens=9"),
            "tokens=9 heads=2 kv_heads=1 head_dim=64");
  EXPECT_EQ(key("rope", "tokens=9 heads=2 kv_heads=1 head_dim=64 rotary_dim=64"),
            "tokens=9 heads=2 kv_heads=1 head_dim=64");
  EXPECT_EQ(key("paged_attention", "batch=2 heads=2 kv_heads=1 context=100 pages=14"),
            "batch=2 heads=2 kv_heads=1 context=112");
  EXPECT_EQ(key("mla_decode", "batch=2 heads=16 context=100 pages=5"),
            "batch=2 heads=16 context=128 pages=5");
  EXPECT_THAT(rejection([&] { key("mla_decode", "batch=2 heads=16 context=100 page_size=0"); }),
              HasSubstr("mla_decode cannot run"));
}

TEST(Problem, TestDataHasDefaultsByType) {
  const Problem problem = problem_at(every_key(), "rows=4 cols=8 bias=true dtype=i4");
  const auto data = problem.test_data();
  EXPECT_EQ(std::pair(data[0].min, data[0].max), std::pair(-8.0, 7.0));
  EXPECT_EQ(data[0].tolerance.absolute, 1);
  EXPECT_EQ(data[1].tolerance.absolute, 8e-30);
  EXPECT_EQ(data[2].min, 0.125);
  EXPECT_EQ(data[2].tolerance.relative, 0x1p-16);
  EXPECT_EQ(data[3].scalar_bits, 0x40200000);
  EXPECT_EQ(problem.flops(), 0x1p75);
  EXPECT_EQ(problem.bytes(), 16);
}

TEST(Problem, SaysWhyAConfigCannotRun) {
  const char* shape = "rows=4 cols=128";
  EXPECT_TRUE(problem_at(every_key(), shape).admits(fast(32, 4)));
  EXPECT_FALSE(problem_at(every_key(), shape).admits(fast(32, 0)));  // a division by zero
  const auto objection = [&](const Layout& layout, const DeviceInfo& device) {
    return problem_at(every_key(), shape, layout, device).objection(fast(32, 4)).value_or("none");
  };
  EXPECT_THAT(objection({.strides = {-1, 129, -1}}, hopper_facts()), HasSubstr("rows are loaded whole"));
  EXPECT_THAT(objection({.aligns = {16, 4, 16, 16}}, hopper_facts()), HasSubstr("multiple of 8 bytes"));
  EXPECT_EQ(objection({.aligns = {8, 8, 1, 1}}, hopper_facts()), "none");  // an absent tensor, and a scalar
  EXPECT_THAT(objection({}, {.target = "x86-64-v3"}), HasSubstr("not x86-64-v3"));
}

TEST(Problem, MacrosAndCostComeFromTheDefinition) {
  const Problem problem = problem_at(every_key(), "rows=5000 cols=128");
  EXPECT_EQ(problem.macros(fast(32, 4, true)), (Macros{{"DTYPE", "bf16"},
                                                       {"IN_DTYPE", "bf16"},
                                                       {"OUT_DTYPE", "bf16"},
                                                       {"BIAS", "0"},
                                                       {"TILE", "32"},
                                                       {"BAKE", "1"},
                                                       {"ORDER", "by_row"},
                                                       {"FIXED_COLS", "128"}}));
  EXPECT_TRUE(problem.bakes_shape(fast(32, 4, true)));
  EXPECT_FALSE(problem.bakes_shape(fast(32, 4, false)));
  EXPECT_EQ(problem.cost(fast(32, 4)), 2 * 32 / 4 + 1);
  EXPECT_EQ(problem.cost({0}), std::nullopt);
}

// Databases key trials by this text.
TEST(Launch, HasEveryExpressionWorkedOut) {
  const Problem problem = problem_at(every_key(), "rows=100 cols=128");
  EXPECT_EQ(to_string(problem.launch(fast(32, 4))),
            "workspace 3328 zeroed 0+12\n"
            "map p8:0 i8 rank 2 dims 128 100 0 0 0 strides 256 0 0 0 box 64 32 0 0 0 swizzle 128 l2 256\n"
            "kernel 0 grid 4 4 1 block 32 2 1 cluster 1 4 1 shared 256 overlap true args m128:0 w8:256 c8:0 "
            "p4:3 c8:32 c4:4294967264\n"
            "kernel 1 grid 1 1 1 block 32 1 1 cluster 1 1 1 shared 0 overlap false args p8:0 p8:1 c8:0 p4:3 "
            "c4:64 c8:128");
  const Launch unsplit = problem.launch(fast(16, 1));
  ASSERT_EQ(unsplit.steps.size(), 1);
  EXPECT_FALSE(unsplit.tensor_maps[0].present);
  EXPECT_EQ(unsplit.steps[0].args[1].source, KernelArgument::Source::constant);
  EXPECT_THAT(problem_at(every_key(), "rows=0 cols=2").launch({0}).steps, testing::IsEmpty());
}

TEST(Launch, AGridOrScalarThatDoesNotFitIsOverTheLimits) {
  for (const char* shape : {"rows=4294967297 cols=2", "rows=1 cols=4294967296"}) {
    EXPECT_THAT([&] { (void)problem_at(every_key(), shape).launch({0}); },
                testing::Throws<Error>(testing::Property(&Error::kind, ErrorKind::over_limits)));
  }
}

TEST(Space, ListsExactlyTheAdmittedConfigs) {
  const Problem problem = problem_at(every_key(), "rows=4 cols=64");
  std::set<std::string> listed;
  EXPECT_TRUE(Space(problem, 1).for_each([&](const Config& config) {
    EXPECT_TRUE(problem.admits(config));
    return listed.insert(describe(every_key(), config)).second;
  }));
  EXPECT_EQ(listed.size(), 3 * 2 * 2);  // TILE and SPLITS are (16, 1), (32, 1) or (16, 4)
  EXPECT_EQ(count_configs(problem), 13);
  EXPECT_EQ(Space(problem_at(every_key(), "rows=4 cols=66"), 1).first(), std::nullopt);
}

TEST(Space, RequirementsPruneWhereverTheirParametersStand) {
  Json variant{{"require", {"L == 3 and K == 4"}}};
  for (char name = 'A'; name <= 'L'; ++name) {
    variant["params"][std::string(1, name)] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    if (name < 'J') variant["require"].push_back(fmt::format("{} == {}", name, static_cast<char>(name + 1)));
  }
  const auto definition = definition_of_space(variant, "test");
  const Problem problem = problem_at(*definition, "");
  int count = 0;
  EXPECT_TRUE(Space(problem, 0).for_each([&](const Config&) { return ++count > 0; }, /*effort=*/5000));
  EXPECT_EQ(count, 10);
}

TEST(Space, TheSizeOfAHugeSpaceIsEstimated) {
  Json variant{{"require", {"A < B"}}};
  for (char name = 'A'; name <= 'L'; ++name)
    variant["params"][std::string(1, name)] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  const auto definition = definition_of_space(variant, "test");
  EXPECT_NEAR(count_configs(problem_at(*definition, "")), 0.45e12, 0.03e12);
}

}  // namespace
}  // namespace tb
