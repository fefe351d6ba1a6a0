// Times beside a foreign kernel, and the second winner that they may give a shape.
#include <unistd.h>

#include "db/database.hpp"
#include "tests/support/toy.hpp"

namespace tb::test {
namespace {

class LoneCalls : public Toy {
 protected:
  [[nodiscard]] json launched(const std::string& words) const {
    return json_of("tune query --op toy " + words).at("config");
  }
  static std::string config_with(int slow) {
    return ask("SELECT id FROM configs WHERE params ->> 'SLOW' = " + std::to_string(slow)).at(0);
  }
};

TEST_F(LoneCalls, AreNotTimedOnTheCpu) {
  const json winner = json_of(tuning()).at(0);
  EXPECT_TRUE(winner.at("us").is_number());
  EXPECT_TRUE(winner.at("lone_us").is_null());
}

#ifdef TUNEBOOK_STANDIN
TEST_F(LoneCalls, GetTheFinalistThatIsFastestBesideAForeignKernelWhileItsWinnerStands) {
  device_ = "hip";
  variables_ = "ROCM_PATH=" TUNEBOOK_STANDIN " HIP_STANDIN_DEVICES=mi250x HIP_STANDIN_PCI_DOMAIN=" +
               std::to_string(::getpid());
  write_shapes({1});
  define({sound}, {200});
  succeed(tuning());
  define({sound}, {0, 200});
  const std::string slow = config_with(200);
  succeed("tune pin tunebook.db " + slow);
  succeed(tuning());
  const std::string fast = config_with(0);
  {  // as if the slow one had won back to back, which nothing on the stand-in can bring about
    Database database{"tunebook.db", Database::Access::write};
    database.remove<RuleRow>("");
    for (TrialRow& trial : database.all<TrialRow>()) {
      trial.us = trial.config == slow ? 10 : trial.config == fast ? 12 : 1000;
      trial.at = 1;
      database.put(trial);
    }
    WinnerRow winner = database.all<WinnerRow>().at(0);
    winner.us = 10;
    winner.lone_us.reset();
    database.put(winner);
  }
  EXPECT_THAT(succeed(tuning()).output, HasSubstr("lone calls launch " + fast));
  const json winner = json_of("tune show tunebook.db").at(0);
  EXPECT_EQ(winner.at("config"), slow);
  EXPECT_EQ(winner.at("us"), 10);
  EXPECT_EQ(winner.at("lone").at("config"), fast);
  EXPECT_LT(winner.at("lone").at("lone_us"), winner.at("lone_us"));
  EXPECT_EQ(json_of(tuning()).at(0), winner);  // it is not timed again
  EXPECT_THAT(succeed("tune show tunebook.db --csv").output, HasSubstr("," + fast + ","));

  succeed("tune pack tunebook.db -o app.db");
  succeed("tune merge app.db tunebook.db -o all.db");
  for (const std::string file : {"app.db", "all.db"}) {
    EXPECT_EQ(json_of("tune show " + file).at(0), winner);
    EXPECT_EQ(launched(file + " n=1"), slow);
    EXPECT_EQ(launched(file + " n=1 --lone"), fast);
  }
  EXPECT_THAT(succeed("tune verify app.db").errors, HasSubstr("2 passed"));

  for (const std::string& rule : {"ban all.db " + fast, "pin all.db " + slow}) {
    succeed("tune " + rule);
    EXPECT_EQ(launched("all.db n=1 --lone"), slow) << rule;
    succeed("tune " + rule + " --undo");
    EXPECT_EQ(launched("all.db n=1 --lone"), fast) << rule;
  }
  {  // as if another run had found that winner faster, and nothing to beat it in lone calls
    Database database{"all.db", Database::Access::write};
    WinnerRow row = database.all<WinnerRow>().at(0);
    std::tie(row.us, row.at) = std::pair{9.0, row.at + 1};
    database.put(row);
  }
  succeed("tune merge app.db all.db -o later.db");
  for (const std::string file : {"all.db", "later.db"}) EXPECT_EQ(launched(file + " n=1 --lone"), slow);
}
#endif

}  // namespace
}  // namespace tb::test
