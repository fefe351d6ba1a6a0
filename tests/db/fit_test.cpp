// `tune fit`, on trials whose times come from a known formula.
#include "db/database.hpp"
#include "db/keys.hpp"
#include "runtime/driver/chips.hpp"
#include "tests/support/toy.hpp"
#include "tuner/import/operator_source.hpp"

namespace tb::test {
namespace {

class Fit : public Toy {
 protected:
  Fit() {
    write_file(
        "line.json",
        R"json({"name": "line", "dims": ["n"], "args": [{"name": "n", "type": "i64"}], "variants": {"plain": {
      "source": "", "params": {"STEP": [1, 2, 4]}, "launch": [{"kernel": "k", "grid": [1], "block": [1]}],
      "coefficients": {"launch_us": 1, "per_us": {"default": 100, "gfx950": 400}, "unseen": 7},
      "cost": "launch_us + n / STEP / per_us + (unseen if n > 10 ** 9 else 0)"}}})json");
  }
  ~Fit() override { ::unsetenv("TUNEBOOK_COSTS"); }

  // On gfx942 a launch takes 5 us and 20 elements a microsecond, and every eleventh trial was disturbed.
  static void write_trials(int shapes) {
    const DefinitionPtr definition = load_operator("line.json").definition;
    const DeviceRow device = device_row(typical_device("gfx942"));
    Database database;
    database.add(definition_row(*definition));
    database.add(device);
    for (int index = 0; index < 3 * shapes; ++index) {
      const int n = 40 * (index / 3 + 1);
      const ConfigRow config = config_row(*definition, {0, {1 << index % 3}});
      const double us = (5 + n / 20.0 / (1 << index % 3)) * (index % 11 == 0 ? 3 : 1);
      database.add(config);
      database.add(TrialRow{device.id, "line", "n=" + std::to_string(n), config.id, "", "", "ok", us, 0.01});
    }
    write_file("line.db", database.serialize());
  }

  static double cost_on(const char* target) {
    const DefinitionPtr definition = load_operator("line.json").definition;
    return Problem{*definition, typical_device(target), {{400}, {}}}.cost({0, {1}}).value();
  }
};

TEST_F(Fit, FindsTheCoefficientsDespiteOutliersAndTheyThenServeThatTargetAlone) {
  write_trials(30);
  const json fit = json_of("tune fit line.db -o costs").at(0);
  EXPECT_NEAR(fit.at("coefficients").at("launch_us"), 5, 0.2);
  EXPECT_NEAR(fit.at("coefficients").at("per_us"), 20, 0.6);
  EXPECT_EQ(fit.at("coefficients").at("unseen"), 7);
  EXPECT_EQ(cost_on("gfx942"), 5);
  EXPECT_THAT(load_operator("line.json").definition->variants[0].fitted_targets, IsEmpty());
  ::setenv("TUNEBOOK_COSTS", "costs", 1);
  EXPECT_NEAR(cost_on("gfx942"), 25, 0.7);
  EXPECT_EQ(cost_on("gfx90a"), 5);
  EXPECT_EQ(cost_on("gfx950"), 2);
  EXPECT_THAT(load_operator("line.json").definition->variants[0].fitted_targets, ElementsAre("gfx942"));
}

TEST_F(Fit, TooFewTrialsAndBadFilesAreNamed) {
  write_trials(2);
  EXPECT_THAT(succeed("tune fit line.db -o costs").output, HasSubstr("too few trials"));
  succeed("TUNEBOOK_COSTS=costs tune ops gemm");
  EXPECT_THAT(run("TUNEBOOK_COSTS=casts tune ops gemm").errors,
              HasSubstr("TUNEBOOK_COSTS=casts: cannot be read"));
  write_file("line.gfx942.json", R"({"plain": {"launch_us": "5"}})");
  EXPECT_THAT(run("TUNEBOOK_COSTS=. tune --op line.json n=1").errors,
              HasSubstr("line.gfx942.json: plain.launch_us: expected a number"));
  write_file("line.gfx942.json", R"({"plain": {"lunch_us": 5}})");
  EXPECT_THAT(run("TUNEBOOK_COSTS=. tune --op line.json n=1").errors, HasSubstr("no such coefficient"));
}

}  // namespace
}  // namespace tb::test
