// Spaces of 6e8 combinations, of which the requirements leave few or none.
#include <csignal>
#include <numeric>

#include "tests/support/toy.hpp"

namespace tb::test {
namespace {

class SparseSpace : public Toy {
 protected:
  // The rules name every parameter, so no branch of a walk can be cut short.
  static void require(const std::string& rule) {
    auto definition = nlohmann::ordered_json::parse(read_file("toy.json"));
    auto& tuned = definition["variants"]["tuned"];
    std::vector<int> values(850);
    std::iota(values.begin(), values.end(), 0);
    tuned["params"] = {{"KIND", {0}}, {"SLOW", {0}}, {"A", values}, {"B", values}, {"C", values}};
    tuned["launch_only"] = {"KIND", "SLOW", "A", "B", "C"};
    tuned["require"] = {rule};
    write_file("toy.json", definition.dump());
  }

  const std::string guided_ = "tune --op toy.json n=100 --device cpu";
};

TEST_F(SparseSpace, AVariantThatTheShapeRulesOutIsSkippedWithoutAWalk) {
  require("A + B + C > 0 and n % 64 == 0");
  EXPECT_EQ(json_of(guided_).at(0).at("variant"), "plain");
}

TEST_F(SparseSpace, TheBudgetAndASignalEndAWalk) {
  require("A + B + C < 0");
  EXPECT_THAT(succeed(guided_ + " --budget 0.5s").errors, HasSubstr("The budget ended"));
  Running tuner{words(guided_ + " --db other.db")};
  ASSERT_TRUE(eventually([] { return count("shapes", "other.db") > 0; }));
  ::kill(tuner.pid(), SIGTERM);
  EXPECT_EQ(tuner.wait().status, 130);
}

}  // namespace
}  // namespace tb::test
