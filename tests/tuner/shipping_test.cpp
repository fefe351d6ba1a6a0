// pack, merge, diff, ban and pin.
#include "db/database.hpp"
#include "tests/support/toy.hpp"

namespace tb::test {
namespace {

class Shipping : public Toy {
 protected:
  Shipping() {
    define({sound}, {0, 300, 600});
    succeed(tuning());
  }

  [[nodiscard]] std::string winner(const std::string& database = "tunebook.db") const {
    return json_of("tune query " + database + " --op toy n=100").at("config");
  }

  static std::string slowest() { return ask("SELECT id FROM configs WHERE params ->> 'SLOW' = 600").at(0); }

  // A copy of tunebook.db whose winners have this time and a spread of 1%, and perhaps another config's code.
  static void copy_with_time(const std::string& path, double us, const std::string& config = "") {
    std::filesystem::copy_file("tunebook.db", path);
    Database copy{path, Database::Access::write};
    for (WinnerRow& row : copy.all<WinnerRow>()) {
      row.us = us;
      row.spread = 0.01;
      for (const TrialRow& trial : copy.all<TrialRow>("WHERE config = ?", config)) row.kernel = trial.kernel;
      copy.put(row);
    }
  }
};

TEST_F(Shipping, PackKeepsWinnersAndFallbacksOnlyAndRepeatsItsBytes) {
  succeed("tune pack tunebook.db -o a.db");
  succeed("tune pack tunebook.db -o b.db");
  succeed("tune pack a.db -o c.db");
  EXPECT_TRUE(read_file("a.db") == read_file("b.db") && read_file("a.db") == read_file("c.db"));
  EXPECT_EQ(json_of("tune show a.db"), json_of("tune show tunebook.db"));
  EXPECT_EQ(count("trials", "a.db"), 0);
  EXPECT_THAT(ask("PRAGMA journal_mode", "a.db"), ElementsAre("delete"));
  EXPECT_EQ(std::filesystem::status("a.db").permissions() & std::filesystem::perms{0222},
            std::filesystem::perms::none);
  EXPECT_THAT(succeed("tune verify a.db").errors, HasSubstr("1 passed"));
  for (const char* losing : {"pack tunebook.db", "pack a.db", "merge a.db b.db"})
    EXPECT_EQ(run("tune " + std::string{losing} + " -o ./tunebook.db").status, 2) << losing;
  succeed("tune merge a.db tunebook.db -o tunebook.db");
  succeed("tune pack tunebook.db -o a.db");
  EXPECT_EQ(trials().size(), 3);
}

TEST_F(Shipping, MergeIsTheUnionInAnyOrderAndKeepsTheFasterWinner) {
  copy_with_time("fast.db", 1e-3);
  write_shapes({100, 777});
  succeed(tuning("--db other.db"));
  succeed("tune merge tunebook.db other.db fast.db -o a.db");
  succeed("tune merge fast.db other.db tunebook.db fast.db -o b.db");
  EXPECT_TRUE(read_file("a.db") == read_file("b.db"));
  EXPECT_EQ(json_of("tune query a.db --op toy n=100").at("us"), 1e-3);
  EXPECT_EQ(json_of("tune query a.db --op toy n=777").at("match"), "exact");
  EXPECT_THAT(succeed(tuning("--db a.db")).errors, HasSubstr("0 new trials"));
}

TEST_F(Shipping, DiffListsWhatIsBeyondTheNoiseAndCanFailOnASlowdown) {
  copy_with_time("a.db", 100);
  copy_with_time("same.db", 150);
  copy_with_time("near.db", 102, slowest());
  copy_with_time("rival.db", 110, slowest());
  succeed("tune pack rival.db -o slow.db");
  EXPECT_THAT(json_of("tune diff a.db same.db --fail-on-slowdown"), IsEmpty());
  EXPECT_THAT(json_of("tune diff a.db rival.db --fail-on-slowdown"),
              IsEmpty());  // whose trials have a.db's winner
  EXPECT_THAT(json_of("tune diff a.db near.db --fail-on-slowdown"), IsEmpty());
  EXPECT_EQ(json_of("tune diff a.db slow.db").at(0).at("change"), "slower");
  EXPECT_EQ(run("tune diff a.db slow.db --fail-on-slowdown").status, 1);
  EXPECT_THAT(json_of("tune diff a.db slow.db --threshold 15"), IsEmpty());
  EXPECT_EQ(json_of("tune diff slow.db a.db --fail-on-slowdown").at(0).at("change"), "faster");
}

TEST_F(Shipping, ABanSurvivesTuningMergingAndPackingUntilItIsLifted) {
  const std::string fastest = ask("SELECT id FROM configs WHERE params ->> 'SLOW' = 0").at(0);
  std::filesystem::copy_file("tunebook.db", "unbanned.db");
  for (const std::string& other : ask("SELECT id FROM configs WHERE variant = 'plain'"))
    succeed("tune ban tunebook.db " + other);
  succeed("tune ban tunebook.db " + fastest);
  succeed(tuning());
  succeed("tune merge unbanned.db tunebook.db -o merged.db");
  succeed("tune pack merged.db -o app.db");
  for (const char* database : {"tunebook.db", "merged.db", "app.db"}) {
    EXPECT_NE(winner(database), fastest) << database;
    EXPECT_NE(json_of(std::string{"tune query --op toy "} + database + " n=7").at("config"), fastest)
        << database;
  }
  succeed("tune ban merged.db --undo " + fastest);
  EXPECT_EQ(winner("merged.db"), fastest);
}

TEST_F(Shipping, LiftingABanLeavesAWinnerThatItNeverTouched) {
  const std::string fastest = winner();
  {  // as if the slowest trial had won its round
    Database database{"tunebook.db", Database::Access::write};
    WinnerRow row = database.all<WinnerRow>().at(0);
    row.kernel = database.all<TrialRow>("WHERE config = ?", slowest()).at(0).kernel;
    database.put(row);
  }
  succeed("tune ban tunebook.db " + fastest);
  succeed("tune ban tunebook.db --undo " + fastest);
  EXPECT_THAT(ask("SELECT config FROM results"), ElementsAre(slowest()));
}

TEST_F(Shipping, APinSurvivesTuningAndMerging) {
  std::filesystem::copy_file("tunebook.db", "unpinned.db");
  ASSERT_NE(winner(), slowest());
  succeed("tune pin tunebook.db " + slowest() + " n=100");
  EXPECT_EQ(winner(), slowest());
  define({sound}, {0, 1, 300, 600});
  succeed(tuning());
  succeed("tune merge tunebook.db unpinned.db -o merged.db");
  EXPECT_EQ(winner("merged.db"), slowest());
  EXPECT_EQ(run("tune pin tunebook.db nothing").status, 2);
}

TEST_F(Shipping, VerifyFailsAWinnerThatIsWrong) {
  define({writes_first_half});
  succeed(tuning());
  {
    Database database{"tunebook.db", Database::Access::write};
    WinnerRow row = database.all<WinnerRow>().at(0);
    row.kernel = database.all<TrialRow>("WHERE status = 'wrong_result'").at(0).kernel;
    database.put(row);
  }
  const Finished verified = run("tune verify tunebook.db");
  EXPECT_EQ(verified.status, 1);
  EXPECT_THAT(verified.output, HasSubstr("wrong_result"));
}

}  // namespace
}  // namespace tb::test
