// What can be shown about gemm's Hopper variants, packed weights and pre-tuned configs with no GPU.
#include <gmock/gmock.h>

#include "db/keys.hpp"
#include "runtime/driver/chips.hpp"
#include "spaces/support/error.hpp"
#include "tests/kernels/on_nvrtc.hpp"
#include "tests/kernels/support/gemm_cases.hpp"
#include "tests/kernels/support/programs.hpp"
#include "tunebook/tunebook.h"
#include "tuner/files.hpp"
#include "tuner/session/pretuned.hpp"
#include "tuner/session/untried.hpp"

namespace tb::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Problem on_h100(const std::string& shape) { return gemm_problem(typical_device("sm_90a"), shape); }

using HopperCode = OnNvrtc;

// The compiler only warns when it has to wait after every wgmma, which halves the speed.
TEST_F(HopperCode, EveryMainLoopCompilesWithItsInstructionsInFlight) {
  for (const std::string& shape : gemm_family(Size::model)) {
    const Problem problem = on_h100("n=8192 k=8192 " + shape);
    const Config config = most_promising(problem).value();
    EXPECT_THAT(describe(problem.definition(), config), HasSubstr("hopper")) << shape;
    EXPECT_THAT(compile_unit(unit_of(gemm(), problem, config)).log, testing::Not(HasSubstr("serialized")))
        << shape;
  }
}

TEST(HopperGemm, AdmitsEveryConfigOfItsTable) {
  for (const HopperConfig& each : hopper_cases())
    EXPECT_NE(most_promising(on_h100(std::string{each.shape}), each.variant, each.params), std::nullopt)
        << each;
}

TEST(HopperGemm, WithoutOverlapAConfigKeepsItsTileAndLosesItsPrefetch) {
  const Problem problem = on_h100("m=256 n=8192 k=1024");
  const auto with = [&](const std::string& overlap) {
    return most_promising(problem, "hopper_persistent",
                          "TILE_M=128 TILE_N=128 PING_PONG=false CLUSTER_M=2 CLUSTER_N=1 " + overlap)
        .value();
  };
  EXPECT_EQ(without_overlap(problem, with("OVERLAP=true PREFETCH_MIB=4")), with("OVERLAP=false"));
  EXPECT_EQ(without_overlap(problem, with("OVERLAP=false")), std::nullopt);
  EXPECT_EQ(without_overlap(problem, most_promising(problem, "hopper_stream").value()), std::nullopt);
}

TEST_F(HopperCode, EveryConfigOfTheTableCompiles) {
  for (const HopperConfig& each : hopper_cases()) {
    const Problem problem = on_h100(std::string{each.shape});
    const Config config = most_promising(problem, each.variant, each.params).value();
    EXPECT_NO_THROW(compile_unit(unit_of(gemm(), problem, config))) << each;
  }
}

TEST_F(HopperCode, AFileForOneTokenHasLargeTilesForMany) {
  const InTemporaryFolder folder;
  const std::string tune = TUNEBOOK_BIN "/tune";
  ASSERT_EQ(
      run_program({tune, "compile", "--arch", "sm_90a", "--op", "gemm", "m=1", "n=7168", "k=8192"}).status,
      0);
  const Finished query = run_program(
      {tune, "query", "tunebook.db", "--arch", "sm_90a", "--op", "gemm", "m=2048", "n=7168", "k=8192"});
  EXPECT_THAT(query.output, testing::ContainsRegex("hopper_persistent .*TILE_M=(128|192|256)"));
}

TEST_F(HopperCode, ACallerWithNoWorkspaceStillGetsMatrixInstructions) {
  const InTemporaryFolder folder;
  const auto with_shape = [](std::vector<std::string> words) {
    words.insert(words.begin(), TUNEBOOK_BIN "/tune");
    words.insert(words.end(), {"--arch", "sm_90a", "--op", "paged_attention", "batch=160", "heads=8",
                               "kv_heads=1", "context=4096"});
    return run_program(words);
  };
  ASSERT_EQ(with_shape({"compile"}).status, 0);
  EXPECT_THAT(with_shape({"query", "tunebook.db"}).output, testing::Not(HasSubstr("workspace: 0 ")));
  EXPECT_THAT(with_shape({"query", "tunebook.db", "--no-workspace"}).output, HasSubstr(" tiled "));
}

// hopper_cluster needs no workspace, but takes only a few sequences.
TEST_F(HopperCode, AFileForAFewSequencesServesManyWithNoWorkspace) {
  const auto run = [](std::vector<std::string> words) {
    words.insert(words.begin(), TUNEBOOK_BIN "/tune");
    words.insert(words.end(),
                 {"--arch", "sm_90a", "--op", "paged_attention", "heads=8", "kv_heads=1", "context=4096"});
    return run_program(words);
  };
  for (const char* tuned : {"batch=2", "batch=32"}) {
    const InTemporaryFolder folder;
    ASSERT_EQ(run({"compile", tuned}).status, 0);
    EXPECT_THAT(run({"query", "tunebook.db", "--no-workspace", "batch=256"}).output, HasSubstr(" tiled "))
        << tuned;
    EXPECT_THAT(run({"query", "tunebook.db", "--no-workspace", "batch=8", "pages=100"}).output,
                HasSubstr(" tiled "))
        << tuned;
  }
}

TEST(HopperGemm, LeavesRowsThatTheCopyEngineCannotReadToOtherVariants) {
  const Problem problem = on_h100("m=64 n=64 k=1001");
  EXPECT_EQ(most_promising(problem, "hopper_persistent"), std::nullopt);
  EXPECT_EQ(most_promising(problem, "hopper_split"), std::nullopt);
}

TEST(PackInt4, PutsEachWeightWhereTheManualSays) {
  std::vector<std::int8_t> values(64);
  // The second row's word 1, nibble by nibble.
  for (std::int8_t value = -8; const int weight : {2, 10, 18, 26, 3, 11, 19, 27}) {
    values[32 + weight] = value;
    value += 2;
  }
  std::vector<std::uint32_t> words(8, 0xdeadbeef);
  ASSERT_EQ(tb_pack_int4(values.data(), 2, 32, reinterpret_cast<std::uint8_t*>(words.data())), TB_OK);
  EXPECT_THAT(words, ElementsAre(0, 0, 0, 0, 0, 0x6420eca8, 0, 0));
}

TEST(PackInt4, RefusesWhatDoesNotFitAndWritesNothing) {
  std::vector<std::int8_t> values(64);
  std::vector<std::uint8_t> packed(32, 0x55);
  values[37] = 8;
  EXPECT_EQ(tb_pack_int4(values.data(), 2, 32, packed.data()), TB_BAD_ARGUMENT);
  EXPECT_THAT(tb_last_error(), HasSubstr("weight [1, 5] is 8"));
  EXPECT_EQ(tb_pack_int4(values.data(), 4, 16, packed.data()), TB_BAD_ARGUMENT);
  EXPECT_EQ(tb_pack_int4(values.data(), -1, 32, packed.data()), TB_BAD_ARGUMENT);
  EXPECT_EQ(tb_pack_int4(nullptr, 2, 32, packed.data()), TB_BAD_ARGUMENT);
  EXPECT_THAT(packed, testing::Each(0x55));
}

Contents with_winner(const Problem& problem, const Config& config, std::optional<double> us) {
  const DeviceRow device = device_row(problem.device());
  const ConfigRow row = config_row(problem.definition(), config);
  return {.name = "one.db",
          .winners = {{.device = device.id,
                       .op = "gemm",
                       .shape = shape_key(problem.definition(), problem.shape()),
                       .kernel = "k",
                       .us = us}},
          .devices = {{device.id, device}},
          .kernels = {{"k", {.config = row.id}}},
          .configs = {{row.id, row}}};
}

TEST(Pretuned, WinnersOfSeparateRunsComeBackFromOneFile) {
  const InTemporaryFolder folder;
  const Problem few = on_h100("m=3 n=512 k=512");
  const Problem many = on_h100("m=300 n=512 k=512 dtype=fp8");
  const Config for_few = sample_configs(few, "hopper_split", 1, 1).at(0);
  const Config for_many = sample_configs(many, "hopper_persistent", 1, 1).at(0);
  write_pretuned(with_winner(few, for_few, 4.5), "out");
  const auto paths = write_pretuned(with_winner(many, for_many, 9), "out");
  ASSERT_EQ(paths.size(), 1);

  const std::vector files{parse_pretuned(read_file(paths[0]), "file")};
  EXPECT_THAT(pretuned_configs(few, files), ElementsAre(for_few));
  EXPECT_THAT(pretuned_configs(many, files), ElementsAre(for_many));
  EXPECT_THAT(pretuned_configs(on_h100("m=4 n=512 k=512"), files), IsEmpty());
  EXPECT_THAT(pretuned_configs(gemm_problem(typical_device("gfx942"), "m=3 n=512 k=512"), files), IsEmpty());
}

TEST(Pretuned, NeitherUntimedWinnersNorADamagedFileAreWrittenOver) {
  const InTemporaryFolder folder;
  const Problem problem = on_h100("m=3 n=512 k=512");
  const Config config = most_promising(problem, "hopper_split").value();
  EXPECT_THROW(write_pretuned(with_winner(problem, config, std::nullopt), "out"), Error);
  const auto path = write_pretuned(with_winner(problem, config, 1), "out").at(0);
  write_file(path, "{");
  EXPECT_THROW(write_pretuned(with_winner(problem, config, 1), "out"), Error);
  EXPECT_EQ(read_file(path), "{");
}

// A change to a variant's parameters must not silently orphan them.
TEST(Pretuned, EveryBuiltInConfigIsStillAdmitted) {
  for (const PretunedFile& file : built_in_pretuned()) {
    const OperatorSource op = load_operator(file.op);
    DeviceInfo device = typical_device(file.target);
    device.compute_units = file.compute_units;
    for (const auto& [key, entry] : file.winners) {
      const Problem problem{*op.definition, device,
                            make_shape(*op.definition, parse_settings(key), device.fp8())};
      EXPECT_EQ(pretuned_configs(problem, {file}).size(), 1) << file.device << ": " << key;
    }
  }
}

}  // namespace
}  // namespace tb::test
