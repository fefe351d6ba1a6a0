// Variants of prebuilt code, and variants that a user adds to a built-in operator.
#include "tests/amd/emulated/tune_fixture.hpp"

namespace tb::test {
namespace {

using testing::HasSubstr;

class Prebuilt : public TuneOnStandIn {
 protected:
  // Leaves add_1.co and add_2.co. Their kernels add that number, and the definition wants 2 added.
  Prebuilt() {
    write_file("padded.hip", R"(
      #define NAME(step) NAME_OF(step)
      #define NAME_OF(step) add_##step
      extern "C" __global__ void NAME(STEP)(long long zero, int* y, int unused, int last, const int* x) {
        y[last] = x[last] + STEP + zero + unused;
      })");
    write_file("plain.hip", R"(extern "C" __global__ void plain(const int* x, int* y) { y[0] = x[0] + 2; })");
    for (const std::string step : {"1", "2"}) {
      json maker = definition_;
      maker["variants"] = {
          {"plain",
           json::parse(
               R"({"source": "padded.hip", "derived": {"STEP": )" + step +
               R"(}, "launch": [{"kernel": "add_)" + step +
               R"(", "grid": [1], "block": [1], "args": [0, "y", {"type": "i32", "value": 0}, {"type": "i32", "value": 0}, "x"]}]})")}};
      write_file("maker.json", maker.dump());
      json_of("mi300x", "tune compile --arch gfx942 --op maker.json n=1 --db " + step + ".db");
      EXPECT_EQ(run("", "tune show " + step + ".db --dump-code " + step).status, 0);
      std::filesystem::copy(*std::filesystem::directory_iterator{step}, "add_" + step + ".co");
    }
  }

  Finished tune(const std::string& words) {
    write_file("add.json", definition_.dump());
    return run("mi300x", "tune " + words + " --op add.json n=1");
  }

  json definition_ = json::parse(R"({"name": "add", "dims": ["n"],
    "args": [{"name": "x", "type": "i32", "shape": [1], "use": "in"}, {"name": "y", "type": "i32", "shape": [1], "use": "out"}],
    "variants": {
      "plain": {"source": "plain.hip", "launch": [{"kernel": "plain", "grid": [1], "block": [1]}]},
      "theirs": {"object": "add_{STEP}.co", "targets": ["gfx942"], "params": {"STEP": [1, 2, 3]},
                 "launch": [{"kernel": "add_{STEP}", "grid": [1], "block": [1], "args": {"24": "x", "8": "y"}}]}}})");
};

TEST_F(Prebuilt, IsCheckedAndShippedAsAnyOtherCodeAndBadPackingIsNamed) {
  ASSERT_EQ(tune("").status, 0);
  std::map<int, json> trials;
  for (const json& trial : json_of("", "tune show tunebook.db --trials")) {
    if (trial.at("variant") == "theirs") trials[trial.at("params").at("STEP")] = trial;
  }
  EXPECT_EQ(trials[1].at("status"), "wrong_result");
  EXPECT_EQ(trials[2].at("status"), "ok");
  EXPECT_THAT(trials[3].at("message").get<std::string>(), HasSubstr("add_3.co: there is no such file"));

  json& arguments = definition_["variants"]["theirs"]["launch"][0]["args"];
  const std::string config = trials[2].at("config");
  for (const auto& [offset, error] : {std::pair{"28", "ends past the 32 bytes"},
                                      {"12", "overlaps another"},
                                      {"first", "expected an offset"}}) {
    arguments = {{"8", "y"}, {offset, "x"}};
    EXPECT_THAT(tune("run --config " + config).errors, HasSubstr(error));
  }
  definition_["variants"]["theirs"]["object"] = "add_{STOP}.co";
  EXPECT_THAT(tune("").errors, HasSubstr("each {NAME} is a parameter"));

  std::filesystem::remove("add_2.co");
  ASSERT_EQ(run("", "tune pin tunebook.db " + config).status, 0);
  EXPECT_THAT(run("mi300x", "tune query tunebook.db n=1").output, HasSubstr("launch: add_2,"));
  EXPECT_THAT(run("mi300x", "tune verify tunebook.db").errors, HasSubstr("1 passed"));
}

TEST_F(TuneOnStandIn, AUsersVariantOfGemmRacesOursAndServesTheTypedCall) {
  write_file("mine.hip", R"(
    #include "primitives/numbers.h"
    #include "tunebook/arguments.h"
    extern "C" __global__ void mine(TB_PARAMETERS(mine)) {
      for (long long j = 0; j < n; ++j) {
        float sum = 0;
        for (long long l = 0; l < k; ++l) sum += tb::to_float(a[blockIdx.x * lda + l]) * tb::to_float(b[j * ldb + l]);
        c[blockIdx.x * ldc + j] = tb::from_float<tb::bf16>(alpha * sum);
      }
    })");
  write_file(
      "mine.json",
      R"({"extends": "gemm", "derived": {"alpha": 1}, "args": {"alpha": {"default": null, "value": null}},
    "variants": {"tiled": null, "ping_pong": null, "dot": null,
      "mine": {"source": "mine.hip", "require": ["batch == 1"], "launch": [{"kernel": "mine", "grid": ["m"], "block": [1]}]}}})");
  json_of("mi300x", "tune --op mine.json m=4 n=16 k=32 --evals 2");
  std::map<std::string, std::string> passed;
  for (const json& trial : json_of("", "tune show tunebook.db --trials")) {
    if (trial.at("status") == "ok") passed[trial.at("variant")] = trial.at("config");
  }
  ASSERT_THAT(passed, testing::ElementsAre(testing::Key("mine"), testing::Key("skinny")));
  ASSERT_EQ(run("", "tune pin tunebook.db " + passed["mine"]).status, 0);
  const Finished example = run("mi300x", "TUNEBOOK_LOG=1 gemm_example tunebook.db 4 16 32");
  EXPECT_EQ(example.status, 0) << example.output << example.errors;
  EXPECT_THAT(example.errors, HasSubstr("(mine), exact"));

  write_file("typo.json", R"({"extends": "gem"})");
  EXPECT_THAT(run("", "tune --op typo.json m=1 n=1 k=1").errors, HasSubstr("nearest known is \"gemm\""));
}

}  // namespace
}  // namespace tb::test
