// scripts/hardware-report, with the real `tune` on the stand-in, and scripts in place of the slow programs.
#include <set>

#include "tests/amd/emulated/tune_fixture.hpp"
#include "tuner/import/operator_source.hpp"

namespace tb::test {
namespace {

namespace fs = std::filesystem;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class HardwareReport : public TuneOnStandIn {
 protected:
  HardwareReport() {
    write_file("shapes.json", R"([{"op": "moe_route", "tokens": 2, "experts": 8, "top_k": 2}])");
    fs::create_directories("build/bin");
    fs::create_symlink(TUNEBOOK_BIN "/tune", "build/bin/tune");
    write_script("gemm_bench", "test -s \"$1\"");
    write_script("gpu_tests", R"(case $* in
      --gtest_list_tests) printf 'Running main()\nAll/Suite.  # a comment\n  First/0  # another\n  Second\n' ;;
      *First/0) echo first >>ran; test -e mended || kill -KILL $$ ;;
      *=All/Suite.Second) echo second >>ran ;;
    esac)");
  }

  static Finished report(const std::string& devices, const std::string& words = "") {
    return run(devices, "PYTHON=false " TUNEBOOK_SOURCE
                        "/scripts/hardware-report --build build --shapes shapes.json" +
                            words);
  }

 private:
  static void write_script(const std::string& name, const std::string& text) {
    write_file("build/bin/" + name, "#!/bin/sh\n" + text + "\n");
    fs::permissions("build/bin/" + name, fs::perms::owner_all);
  }
};

TEST_F(HardwareReport, GoesOnAfterAFailureAndThenResumes) {
  const Finished first = report("mi300x");
  EXPECT_EQ(first.status, 1);
  EXPECT_THAT(first.output, ContainsRegex("tests +FAILED: All/Suite.First/0"));
  for (const std::string stage : {"tune", "verify", "vendor", "fit", "pretuned"})
    EXPECT_THAT(first.output, ContainsRegex(stage + " +passed"));
  EXPECT_THAT(first.output, ContainsRegex("aiter +skipped: aiter is not installed"));
  const std::string sent = run_program({"tar", "-tzf", "tunebook-report.tar.gz"}).output;
  EXPECT_THAT(sent, ContainsRegex("pretuned/moe_route.*mi300x.*json"));
  EXPECT_THAT(sent, Not(HasSubstr(".db")));

  write_file("mended", "");
  const Finished second = report("mi300x");
  EXPECT_EQ(second.status, 0) << second.output;
  EXPECT_THAT(second.errors, Not(HasSubstr("== tune")));
  EXPECT_THAT(read_file("ran"), testing::AnyOf("first\nsecond\nfirst\n", "second\nfirst\nfirst\n"));
  EXPECT_EQ(report("mi300x", " fit").errors, "== fit\n");
}

TEST_F(HardwareReport, NamesAnUnknownStageAndAMissingGpu) {
  EXPECT_THAT(report("mi300x", " tuen").errors, HasSubstr("unknown option or stage tuen"));
  EXPECT_THAT(report("", " tests").output, ContainsRegex("tests +FAILED: no GPU"));
}

TEST_F(HardwareReport, ItsShapesCoverEveryOperatorOfOneDevice) {
  std::set<std::string> covered{"all_gather", "all_reduce", "reduce_scatter"};
  for (const json& shape : json_of("mi300x", "tune shapes every_operator.json")) {
    EXPECT_FALSE(shape.contains("unsupported")) << shape;
    covered.insert(shape.at("op").get<std::string>());
  }
  EXPECT_THAT(built_in_operators(), testing::UnorderedElementsAreArray(covered));
}

}  // namespace
}  // namespace tb::test
