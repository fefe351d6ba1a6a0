// Spare kernels, for token counts between the tuned ones.
#include <csignal>

#include "runtime/launch/bound_operator.hpp"
#include "tests/support/toy.hpp"

namespace tb::test {
namespace {

// Only untuned counts admit blocks of 48, and the estimate prefers those wherever they pad less.
class Spares : public Toy {
 protected:
  static void define_with(const std::string& factor) {
    write_file("twice.hip", R"(extern "C" __global__ void twice(float* x, long long rows) {
      const long long i = 1LL * blockIdx.x * blockDim.x + threadIdx.x;
      if (i < rows) x[i] *= )" + factor +
                                "; }");
    write_file("twice.json", R"json({"name": "twice", "dims": ["rows"],
      "args": [{"name": "x", "type": "f32", "shape": ["rows"], "use": "inout"}, {"name": "rows", "type": "i64"}],
      "variants": {
        "plain": {"source": "twice.hip", "cost": "1e9", "launch": [{"kernel": "twice", "grid": ["rows"], "block": [1]}]},
        "tiled": {"source": "twice.hip", "params": {"BLOCK": [48, 64]}, "require": ["BLOCK == 64 or rows % 64 != 0"],
                  "cost": "ceil_div(rows, BLOCK) * BLOCK",
                  "launch": [{"kernel": "twice", "grid": ["ceil_div(rows, BLOCK)"], "block": ["BLOCK"]}]}}})json");
  }
  [[nodiscard]] std::pair<std::string, int> launched(const std::string& file, int rows) const {
    const json choice = json_of("tune query " + file + " --op twice rows=" + std::to_string(rows));
    return {choice.at("match"), choice.at("params").at("BLOCK")};
  }

  const std::string tuning_ = "tune --op twice.json rows=64,128 --device cpu --evals 1";
};

TEST_F(Spares, ServeTheCountsThatTheWinnersTilesFitBadly) {
  define_with("2");
  succeed(tuning_);
  succeed("tune pack tunebook.db -o app.db");
  EXPECT_THAT(launched("app.db", 128), testing::Pair("exact", 64));
  EXPECT_THAT(launched("app.db", 70), testing::Pair("default", 48));
  EXPECT_THAT(launched("app.db", 120), testing::Pair("near_shape", 64));
}

TEST_F(Spares, CountAsTunedForAnEngineLikeTheWinnersAroundThem) {
  define_with("2");
  succeed(tuning_);
  const auto book =
      std::make_shared<OpenBook>(read_contents(Database{"tunebook.db", Database::Access::read}));
  const BoundOperator twice{book, {.name = "twice", .backend = Backend::cpu, .between = true}};
  const std::array<std::int64_t, 1> rows{70};
  const ChosenPlan chosen = twice.choose({.dims = rows});
  EXPECT_TRUE(chosen.choice.is_spare);
  EXPECT_TRUE(chosen.is_between);
}

TEST_F(Spares, MustBeRightWhereTheyArePreferredAndOnRaggedShapes) {
  for (const std::string where : {"rows > 64 && rows % 2 == 0", "rows == 3"}) {
    std::filesystem::remove("tunebook.db");
    define_with("blockDim.x == 48 && (" + where + ") ? 3 : 2");
    succeed(tuning_);
    EXPECT_EQ(count("fallbacks WHERE role = 'spare'"), 0) << where;
    EXPECT_THAT(launched("tunebook.db", 70), testing::Pair("near_shape", 64));
  }
}

TEST_F(Spares, AreKeptIfTheRunEndsInItsSpareTime) {
  define_with("2; for (volatile long long count = rows; count == 96;) {}");  // the first count that is added
  Running night{words("tune --op twice.json rows=64,128 --device cpu --budget 1h --timeout 10m")};
  ASSERT_TRUE(eventually([] { return count("shapes") == 3; })) << night.errors_so_far();
  ::kill(night.pid(), SIGINT);
  EXPECT_EQ(night.wait().status, 130);
  EXPECT_THAT(launched("tunebook.db", 70), testing::Pair("default", 48));
}

}  // namespace
}  // namespace tb::test
