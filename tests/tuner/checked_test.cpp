// What ships is what was checked.
#include "db/database.hpp"
#include "tests/support/toy.hpp"

namespace tb::test {
namespace {

class Checked : public Toy {
 protected:
  Checked() { write_file("shapes.json", R"([{"n": 100}, {"n": 200, "name": "wide", "calls": 80}])"); }

  static void change_what_it_computes(const std::string& source) { edit(source, "x[i] + 3", "x[i] + 4"); }
  [[nodiscard]] std::vector<bool> staleness(const std::string& database = "tunebook.db") const {
    std::vector<bool> found;
    for (const json& winner : json_of("tune show " + database)) found.push_back(winner.value("stale", false));
    return found;
  }

  const std::string first_shape_ = "tune --op toy.json n=100 --device cpu";
};

TEST_F(Checked, AChangedSourceRenewsTheWinnersThatTheRunDidNotName) {
  succeed(tuning());
  change_what_it_computes("plain.hip");
  change_what_it_computes("tuned.hip");
  succeed(first_shape_);
  succeed("tune pack tunebook.db -o app.db --require-fresh");
  EXPECT_EQ(count("code", "app.db"), 2);
  const json verdicts = json_of("tune verify app.db");
  EXPECT_EQ(verdicts.at(1).at("status"), "ok");
  EXPECT_EQ(verdicts.at(1).at("name"), "wide");
  EXPECT_EQ(verdicts.at(1).at("calls"), 80);

  // The other trials of n=200 are of the old code.
  succeed("tune ban tunebook.db " + ask("SELECT config FROM results WHERE shape = 'n=200'").at(0) + " n=200");
  EXPECT_THAT(staleness(), ElementsAre(false, true));
}

TEST_F(Checked, AWinnerThatFailsAgainstTheNewReferenceIsReplaced) {
  succeed(tuning());
  succeed("tune pin tunebook.db " + ask("SELECT id FROM configs WHERE variant = 'tuned'").at(0));
  change_what_it_computes("plain.hip");
  succeed(first_shape_);
  EXPECT_THAT(ask("SELECT variant FROM results"), ElementsAre("plain", "plain"));
  EXPECT_THAT(ask("SELECT DISTINCT role FROM fallbacks ORDER BY 1"), ElementsAre("plain", "reference"));
}

TEST_F(Checked, WhatCannotBeCheckedIsStaleUntilTheFileIsTunedAgain) {
  succeed(tuning());
  succeed("tune pack tunebook.db -o before.db");
  define({sound}, {0, 1, 2});
  succeed("tune compile --arch x86-64 --op toy.json n=5");
  EXPECT_THAT(staleness(), Each(false));
  change_what_it_computes("plain.hip");
  change_what_it_computes("tuned.hip");
  succeed("tune compile --arch x86-64 --op toy.json n=6");
  EXPECT_THAT(staleness(), testing::UnorderedElementsAre(true, true, false, false));
  EXPECT_THAT(succeed("tune show tunebook.db").output, HasSubstr("stale"));
  EXPECT_THAT(succeed("tune diff before.db tunebook.db").output, HasSubstr("stale"));
  EXPECT_EQ(run("tune pack tunebook.db -o app.db --require-fresh").status, 1);
  EXPECT_FALSE(std::filesystem::exists("app.db"));
  EXPECT_THAT(succeed("tune pack tunebook.db -o app.db").errors, HasSubstr("stale winners"));

  const json winners = json_of("tune --shapes tunebook.db --op toy.json --device cpu --evals 1");
  ASSERT_EQ(winners.size(), 4);
  EXPECT_EQ(winners[3].at("name"), "wide");
  EXPECT_EQ("tune " + winners[3].at("written_by").get<std::string>() + "\n",
            succeed("tune --version").output);
  EXPECT_THAT(staleness(), Each(false));
  EXPECT_THAT(run("tune --shapes tunebook.db").errors, HasSubstr("with --op"));
}

TEST_F(Checked, ShapesWithoutNamesLeaveTheNamesInTheFile) {
  succeed(tuning("--evals 1"));
  succeed("tune --op toy.json n=200 --device cpu --evals 1");
  EXPECT_THAT(ask("SELECT name || calls FROM shapes WHERE shape = 'n=200'"), ElementsAre("wide80.0"));
  write_file("shapes.json", R"([{"n": 200, "calls": 7}])");
  succeed(tuning("--evals 1"));
  EXPECT_THAT(ask("SELECT name || calls FROM shapes WHERE shape = 'n=200'"), ElementsAre("wide7.0"));
}

TEST_F(Checked, APlainThatFailsOnRaggedShapesIsNoFallback) {
  write_shapes({128});
  auto definition = json::parse(read_file("toy.json"));
  definition["variants"].erase("tuned");
  write_file("toy.json", definition.dump());
  edit("plain.hip", "if (i >= n) return;", "if (n != 128) __trap();");
  EXPECT_THAT(succeed(tuning()).errors, HasSubstr("checked only against itself"));
  EXPECT_EQ(json_of("tune query tunebook.db --op toy n=128").at("match"), "exact");
  EXPECT_THAT(run("tune query tunebook.db --op toy n=100").errors, HasSubstr("has no toy for n=100"));
}

class LaunchSteps : public Toy, public testing::WithParamInterface<const char*> {};

TEST_P(LaunchSteps, AreHeldToTheirCodeObjectsWithNoDevice) {
  const std::string compile = std::string{"tune compile --op toy.json n=100 --arch "} + GetParam();
  const bool on_cpu = GetParam() == std::string{"x86-64"};
  if (const Finished sound = run(compile); sound.status != 0) {
    ASSERT_FALSE(on_cpu) << sound.errors;
    ASSERT_THAT(sound.errors, testing::ContainsRegex("libnvrtc|libamdhip64|libhiprtc"));
    GTEST_SKIP() << sound.errors;
  }
  succeed("tune verify tunebook.db");
  const std::string right = read_file("toy.json");
  const auto expect_refused = [&](const std::string& cause) {
    const Finished refused = run(compile + " --db wrong.db");
    EXPECT_EQ(refused.status, 1);
    EXPECT_THAT(refused.errors, HasSubstr(cause));
    EXPECT_EQ(count("winners", "wrong.db"), 0);
    write_file("toy.json", right);
  };
  edit("toy.json", R"("KIND","SLOW"]}])", R"("KIND"]}])");
  expect_refused("kernel tuned has 6 parameters, and the definition passes 5");
  edit("toy.json", "i64", "i32");
  expect_refused("has 8 bytes, and the definition passes 4");
  if (!on_cpu) {
    edit("toy.json", R"("kernel":"tuned")", R"("kernel":"tund")");
    expect_refused(R"(has no kernel "tund", only tuned)");
  }
  {  // as an earlier release could have written it
    Database database{"tunebook.db", Database::Access::write};
    DefinitionRow row = database.all<DefinitionRow>().at(0);
    row.json.replace(row.json.find("i64"), 3, "i32");
    database.put(row);
  }
  const Finished verified = run("tune verify tunebook.db");
  EXPECT_EQ(verified.status, 1);
  EXPECT_THAT(verified.output, HasSubstr("the definition passes 4"));
}

INSTANTIATE_TEST_SUITE_P(Targets, LaunchSteps, testing::Values("x86-64", "sm_90a", "gfx942"));

}  // namespace
}  // namespace tb::test
