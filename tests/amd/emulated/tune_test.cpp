// The unmodified `tune` and runtime, with only the environment pointing at the stand-in.
#include "tests/amd/emulated/tune_fixture.hpp"

namespace tb::test {
namespace {

using testing::ElementsAre;

class TuneOnChip : public TuneOnStandIn, public testing::WithParamInterface<const char*> {};

TEST_P(TuneOnChip, TunesVerifiesAndLaunchesWithNoCompiler) {
  const json winners = json_of(GetParam(), "tune --shapes shapes.json --evals 2");
  ASSERT_EQ(winners.size(), 1);
  for (const json& trial : json_of(GetParam(), "tune show tunebook.db --trials")) {
    EXPECT_EQ(trial.at("status"), "ok") << trial;
  }
  EXPECT_EQ(match_on(GetParam()), "exact");
  EXPECT_EQ(run(GetParam(), "tune verify tunebook.db").status, 0);
  expect_example_passes(GetParam());
  const std::string slowly =
      "TUNEBOOK_LOG=1 TUNEBOOK_DISABLE=tiled,skinny,dot,ping_pong gemm_example tunebook.db 4 64 128";
  EXPECT_THAT(run(GetParam(), slowly).errors, testing::ContainsRegex("; slow: the stored .* is disabled"));
}

INSTANTIATE_TEST_SUITE_P(Chips, TuneOnChip,
                         testing::Values("mi250x", "mi300x", "mi308x", "mi355x", "rx7900xtx"),
                         [](const auto& each) { return each.param; });

TEST_F(TuneOnStandIn, TargetFeaturesKeepAMatchExact) {
  json_of("mi300x-xnack", "tune --shapes shapes.json --evals 1");
  EXPECT_EQ(match_on("mi300x"), "exact");
  expect_example_passes("mi300x");
}

TEST_F(TuneOnStandIn, WinnersOf80ComputeUnitsServe304AsAnotherDevices) {
  json_of("mi308x", "tune --shapes shapes.json --evals 1");
  EXPECT_EQ(match_on("mi300x"), "other_device");
  expect_example_passes("mi300x");
}

TEST_F(TuneOnStandIn, OnlyVisibleDevicesAreListed) {
  EXPECT_THAT(visible_targets("HIP_VISIBLE_DEVICES=3,1"), ElementsAre("gfx950", "gfx90a"));
  EXPECT_THAT(visible_targets("ROCR_VISIBLE_DEVICES=1,2 HIP_VISIBLE_DEVICES=1"), ElementsAre("gfx942"));
  EXPECT_THAT(visible_targets("ROCR_VISIBLE_DEVICES="), ElementsAre());
}

TEST_F(TuneOnStandIn, KnowsTheLastLevelCacheAndTheDiesThatHipDoesNotReport) {
  const json devices = json_of("mi300x,mi308x,mi250x,rx7900xtx", "tune devices");
  for (int index = 0; const auto& [mib, dies] : {std::pair{256, 8}, {256, 4}, {8, 1}, {96, 1}}) {
    EXPECT_EQ(devices[index].at("cache_bytes"), mib << 20) << devices[index];
    EXPECT_EQ(devices[index].at("dies"), dies) << devices[index];
    ++index;
  }
}

TEST_F(TuneOnStandIn, TheOtherKindOf8BitFloatIsRefused) {
  write_file("ocp.json", R"({"op": "gemm", "shapes": [{"m": 8, "n": 64, "k": 128, "dtype": "e4m3fn"}]})");
  const Finished refused = run("mi300x", "tune --shapes ocp.json");
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.errors, testing::HasSubstr("gfx942 has e4m3fnuz"));
}

// One config is right; the others fault, or cannot launch in three ways.
TEST_F(TuneOnStandIn, ConfigsThatFaultOrCannotLaunchCostOneTrialEach) {
  write_file("copy.hip", R"(
    extern "C" __global__ void plain(const int* x, int* y) { y[threadIdx.x] = x[threadIdx.x]; }
    #ifdef KIND
    extern "C" __global__ void __launch_bounds__(64) staged(const int* x, int* y) {
      __shared__ int tile[KIND == 1 ? 20000 : 10000];
      tile[threadIdx.x] = x[threadIdx.x + (KIND == 4 ? 1 << 28 : 0)];
      __syncthreads();
      y[63 - threadIdx.x] = tile[63 - threadIdx.x];
    }
    #endif)");
  write_file("copy.json", R"({"name": "copy", "dims": ["n"],
    "args": [{"name": "x", "type": "i32", "shape": ["n"], "use": "in"},
             {"name": "y", "type": "i32", "shape": ["n"], "use": "out"}],
    "require": ["n == 64"],
    "variants": {
      "plain": {"source": "copy.hip", "launch": [{"kernel": "plain", "grid": [1], "block": [64]}]},
      "staged": {"source": "copy.hip", "params": {"KIND": [0, 1, 2, 3, 4]},
                 "launch": [{"kernel": "staged", "grid": [1], "block": ["128 if KIND == 2 else 64"],
                             "shared": "30000 if KIND == 3 else 0"}]}}})");
  write_file("n.json", R"([{"n": 64}])");
  for (const std::string release :
       {"6", "7"}) {  // ROCm 6 aborts the process at a fault, and 7 returns an error
    json_of("mi300x", "HIP_STANDIN_ROCM=" + release +
                          " tune --op copy.json --shapes n.json --strategy exhaustive --db " + release);
    std::vector<std::string> statuses(5);
    for (const json& trial : json_of("mi300x", "tune show --trials " + release)) {
      if (trial.at("variant") == "staged") statuses.at(trial.at("params").at("KIND")) = trial.at("status");
    }
    EXPECT_THAT(statuses, ElementsAre("ok", "over_limits", "over_limits", "over_limits", "crashed"))
        << release;
  }
}

TEST_F(TuneOnStandIn, ALayerIsTimedAsAWholeForVllm) {
  write_file("config.json",
             R"({"model_type": "mixtral", "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2,
    "num_attention_heads": 1, "vocab_size": 64, "num_local_experts": 2, "num_experts_per_tok": 1})");
  const Finished tuned =
      run("mi250x", "tune --shapes config.json --for vllm --tokens 1 --evals 2 --no-library");
  EXPECT_EQ(tuned.status, 0) << tuned.errors;
  EXPECT_THAT(tuned.errors, testing::HasSubstr("Timing whole layers at 1 token count changed"));
  EXPECT_EQ(run("mi250x", "tune verify tunebook.db").status, 0);
}

}  // namespace
}  // namespace tb::test
