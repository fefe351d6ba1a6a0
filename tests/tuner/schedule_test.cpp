// How a run shares its trials among shapes, what it carries from one to the next, and what the runtime makes
// of the winners.
#include <numeric>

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
