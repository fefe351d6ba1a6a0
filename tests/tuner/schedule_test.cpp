// How a run shares its trials among shapes, what it carries from one to the next, and what the runtime makes
// of the winners.
#include <csignal>
#include <numeric>
#include <regex>

#include "db/database.hpp"
#include "tests/support/toy.hpp"

namespace tb::test {
namespace {

class Session : public Toy {
 protected:
  Session() {  // so that `plain` never wins
    edit("plain.hip",
         "  z[i] =", "  for (volatile int step = 0; i == 0 && step < 5000000;) step = step + 1;\n  z[i] =");
  }

  static std::vector<int> slows(int count) {
    std::vector<int> values(static_cast<std::size_t>(count));
    std::iota(values.begin(), values.end(), 0);
    return values;
  }

  static void add_to_variant(const std::string& keys) {
    edit("toy.json", R"("launch_only")", keys + R"(, "launch_only")");
  }

  [[nodiscard]] json slow_chosen_at(int n) const {
    return json_of("tune query tunebook.db --op toy n=" + std::to_string(n)).at("params").at("SLOW");
  }

  // SLOW=0 runs only up to 700 tokens, so the winner changes there.
  static void define_with_tokens() {
    define({sound}, {0, 500});
    add_to_variant(R"("require": ["SLOW > 0 or n <= 700"])");
    write_file("toy.json", std::regex_replace(read_file("toy.json"), std::regex{R"(\bn\b)"}, "tokens"));
  }

  const std::string guided_ = "tune --op toy.json --shapes shapes.json --device cpu";
};

TEST_F(Session, EveryShapeGetsAWinnerAndThenTheOneWithMostCallsIsFinishedFirst) {
  define({sound}, slows(40));
  write_file("shapes.json", R"([{"n": 100}, {"n": 101, "calls": 1000000}, {"n": 102}])");
  succeed(tuning("--budget 1h"));
  const auto order = ask("SELECT shape FROM trials ORDER BY at");
  ASSERT_EQ(order.size(), 3 * 41);
  EXPECT_THAT(std::vector(order.begin(), order.begin() + 6),
              ElementsAre("n=100", "n=100", "n=101", "n=101", "n=102", "n=102"));
  EXPECT_THAT(std::vector(order.begin() + 6, order.begin() + 45), Each("n=101"));
}

TEST_F(Session, ANewShapeStartsFromItsNeighboursWinner) {
  define({sound}, {900, 800, 700, 0, 600, 500, 400});
  succeed(guided_);
  write_shapes({200});
  succeed(guided_ + " --evals 2");  // the other is the untuned default
  EXPECT_EQ(slow_chosen_at(200), 0);
}

TEST_F(Session, TheSearchStopsByItselfAndStaysStopped) {
  define({sound}, slows(400));
  succeed(guided_);
  EXPECT_LT(count("trials"), 200);
  EXPECT_THAT(succeed(guided_).errors, HasSubstr("\n0 new trials"));
}

TEST_F(Session, ARangeIsBisectedWhereTheWinnerChanges) {
  define({sound}, {0, 500});
  add_to_variant(R"("require": ["SLOW > 0 or n <= 700"])");
  write_file("shapes.json", R"([{"n": {"from": 200, "to": 4096}}])");
  succeed(guided_);
  EXPECT_THAT(ask("SELECT shape FROM winners"),
              testing::UnorderedElementsAre("n=200", "n=256", "n=512", "n=640", "n=672", "n=704", "n=768",
                                            "n=1024", "n=2048", "n=4096"));
}

TEST_F(Session, ARangeKeepsToTheSizesThatAreCanonical) {
  define({sound}, {0, 500});
  add_to_variant(R"("require": ["SLOW > 0 or n <= 700"])");
  edit("toy.json", R"("dims":["n"])", R"("dims":[{"name": "n", "canonical": "ceil_div(n, 128) * 128"}])");
  write_file("shapes.json", R"([{"n": {"from": 500, "to": 1024}}])");
  succeed(guided_);
  EXPECT_THAT(ask("SELECT shape FROM winners"),
              testing::UnorderedElementsAre("n=512", "n=640", "n=768", "n=1024"));
}

TEST_F(Session, ARangeFindsAWinnerThatFitsOnlyBetweenTwoPoints) {
  define({sound}, {0, 500});
  add_to_variant(R"("require": ["SLOW > 0 or n == 768"], "cost": "1 + SLOW")");
  write_file("shapes.json", R"([{"n": {"from": 512, "to": 1024}}])");
  succeed(guided_);
  EXPECT_EQ(slow_chosen_at(768), 0);
}

TEST_F(Session, SpareTimeGoesToTheTokenCountsThatLoseMostAndEndsByItself) {
  define_with_tokens();
  write_file("shapes.json", R"([{"tokens": [16, 32]}, {"tokens": [512, 1024], "calls": 1000}])");
  EXPECT_THAT(succeed(guided_).errors, Not(HasSubstr("Spare time")));
  for (const char* flags : {" --evals 3", " --strategy exhaustive"})
    succeed(guided_ + " --budget 1h" + flags);
  EXPECT_EQ(count("winners"), 4);

  const Finished night = succeed(guided_ + " --budget 1h --json --require-complete");
  EXPECT_EQ(json::parse(night.output).size(), 4);
  const auto counts =
      ask("SELECT substr(shape, 8) FROM trials GROUP BY shape ORDER BY min(at) LIMIT -1 OFFSET 4");
  ASSERT_FALSE(counts.empty());
  EXPECT_EQ(counts.front(), "768");
  // The winner of 512 cannot run 768, so that half is searched further, and the other is not.
  EXPECT_THAT(counts, testing::IsSupersetOf({"24", "640"}));
  EXPECT_THAT(counts, Not(testing::Contains("896")));
  EXPECT_THAT(night.errors,
              HasSubstr("Spare time went to " + std::to_string(counts.size()) + " token counts between"));
  EXPECT_THAT(succeed(guided_ + " --budget 1h").errors,
              testing::AllOf(HasSubstr("\n0 new trials"), Not(HasSubstr("Spare time"))));
}

TEST_F(Session, AnInterruptInSpareTimeLosesNothing) {
  define_with_tokens();
  write_file("shapes.json", R"([{"tokens": [1, 4]}])");
  edit("plain.hip", "  z[i] =",
       "  while (n == 2 && access(\"" + std::filesystem::absolute("go").string() +
           "\", 0) != 0) {}\n  z[i] =");
  write_file("plain.hip", "extern \"C\" int access(const char*, int);" + read_file("plain.hip"));
  write_file("go", "");
  succeed(guided_);
  std::filesystem::remove("go");
  Running night{words(guided_ + " --budget 1h")};
  ASSERT_TRUE(eventually([] { return count("shapes") == 3; }));
  const auto names_the_budget = [&] {
    return night.errors_so_far().find("at most 59 min") != std::string::npos;
  };
  EXPECT_TRUE(eventually(names_the_budget));
  ::kill(night.pid(), SIGINT);
  EXPECT_EQ(night.wait().status, 130);
  EXPECT_EQ(count("winners"), 2);
  write_file("go", "");
  succeed(guided_ + " --budget 1h");
  EXPECT_EQ(count("winners WHERE shape = 'tokens=2' AND searched != ''"), 1);
}

TEST_F(Session, SpareTimeGivesEachShapeOneCloserFinal) {
  define({sound}, {500});
  succeed(guided_);
  define({sound}, {0, 500});
  const std::string slow = ask("SELECT config FROM results").at(0);
  succeed("tune pin tunebook.db " + slow);
  succeed(guided_);
  {  // as if the slow one had won by luck
    Database database{"tunebook.db", Database::Access::write};
    database.remove<RuleRow>("");
    for (TrialRow& trial : database.all<TrialRow>()) {
      trial.at = 1;
      database.put(trial);
    }
  }
  succeed(guided_);
  ASSERT_EQ(slow_chosen_at(100), 500);
  EXPECT_THAT(succeed(guided_ + " --budget 1h").errors,
              HasSubstr("Spare time went to 1 closer final, which changed 1 winner."));
  EXPECT_EQ(slow_chosen_at(100), 0);
  const auto settled = ask("SELECT at FROM winners");
  succeed(guided_ + " --budget 1h");
  EXPECT_THAT(succeed(guided_).errors, HasSubstr("\n0 new trials"));
  EXPECT_EQ(ask("SELECT at FROM winners"), settled);
}

TEST_F(Session, AnUntunedShapeGetsTheWinnerWhoseTilesFitAndNotTheNearest) {
  define({sound}, {3, 4});
  add_to_variant(R"json("require": ["n != 300 or SLOW == 3", "n != 800 or SLOW == 4"],
                        "cost": "1 if n % (100 * SLOW) == 0 else 1000")json");
  write_shapes({300, 800});
  succeed(guided_);
  EXPECT_EQ(slow_chosen_at(400), 4);
  EXPECT_EQ(slow_chosen_at(900), 3);
}

}  // namespace
}  // namespace tb::test
