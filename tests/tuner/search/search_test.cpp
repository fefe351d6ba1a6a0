#include "tuner/search/search.hpp"

#include <cmath>
#include <set>

#include "spaces/problem/space.hpp"
#include "tests/spaces/every_key.hpp"
#include "tuner/import/recorded_space.hpp"
#include "tuner/search/replay.hpp"

namespace tb {
namespace {

using Timer = std::function<std::optional<double>(const Config&)>;

// As the tuner does it: afresh for each batch.
SearchState run_search(const Problem& problem, SearchState state, const Timer& timer, std::size_t most,
                       bool heed = false) {
  while (state.trials.size() < most) {
    const Proposal proposal = propose(problem, state, std::min<std::size_t>(12, most - state.trials.size()));
    if (proposal.configs.empty() || (heed && proposal.converged)) break;
    for (const Config& config : proposal.configs) {
      EXPECT_TRUE(problem.admits(config));
      EXPECT_EQ(std::ranges::count(state.trials, config, &Observation::config), 0);
      state.trials.push_back({config, timer(config)});
    }
  }
  return state;
}

double best_time(const SearchState& state) {
  double best = INFINITY;
  for (const Observation& trial : state.trials) best = std::min(best, trial.us.value_or(INFINITY));
  return best;
}

// Three variants of 100,000 configs. The estimate knows A, B and C, and is wrong about C; the best config
// is `second` with 7, 2, 6, 3 and any E, at 10 µs.
const Definition& bowls() {
  static const DefinitionPtr definition = [] {
    Json json =
        Json::parse(R"({"name": "bowls", "dims": ["n"], "args": [{"name": "n", "type": "i64"}], "variants": {
      "plain": {"source": "", "launch": [{"kernel": "k", "grid": [1], "block": [1]}]}}})");
    for (const auto& [name, factor] : {std::pair{"first", 1.0}, {"second", 1.1}, {"hopeless", 9.0}}) {
      Json variant = json["variants"]["plain"];
      for (const char* param : {"A", "B", "C", "D", "E"})
        variant["params"][param] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
      variant["cost"] =
          fmt::format("{} * n * (10 + ((A - 7) ** 2 + (B - 2) ** 2 + (C - 4) ** 2) / 4)", factor);
      json["variants"][name] = variant;
    }
    return parse_definition(json.dump(), "bowls");
  }();
  return *definition;
}

std::optional<double> bowl_time(const Config& config) {
  const auto away = [&](std::size_t i, double best) { return std::pow(config.params[i].real() - best, 2); };
  if (config.params[4] == 0) return std::nullopt;
  const std::array<double, 4> factors{0, 1.15, 1, 9};
  return factors[config.variant] * (10 + (away(0, 7) + away(1, 2) + away(2, 6) + away(3, 3)) / 4);
}

TEST(Search, EveryStrategyTriesASmallSpaceWholeAndThenStops) {
  const Problem problem = problem_at(every_key(), "rows=4 cols=128");
  for (const Strategy strategy : {Strategy::guided, Strategy::random, Strategy::exhaustive}) {
    const auto state =
        run_search(problem, {.strategy = strategy}, [](const Config&) { return 1.0; }, 100, /*heed=*/true);
    EXPECT_EQ(state.trials.size(), strategy == Strategy::exhaustive ? 17 : 16);  // with `plain`
  }
}

TEST(Search, FallsBackToPlainAndHonoursAllowAndFirst) {
  EXPECT_THAT(propose(problem_at(every_key(), "rows=4 cols=2"), {}, 5).configs, ElementsAre(Config{0}));
  const Problem problem = problem_at(bowls(), "n=1");
  const Config chosen{3, {9, 9, 9, 9, 9}};
  for (const Strategy strategy : {Strategy::guided, Strategy::random, Strategy::exhaustive}) {
    EXPECT_EQ(propose(problem, {.strategy = strategy, .first = {chosen}}, 4).configs.at(0), chosen);
    const auto only = [&](const Config& config) { return config == chosen; };
    EXPECT_THAT(propose(problem, {.strategy = strategy, .allow = only}, 4).configs, ElementsAre(chosen));
  }
}

TEST(Search, OpensWithTheBestByCostOfEachPlausibleVariantAndThePrecedentsWinner) {
  const Problem problem = problem_at(bowls(), "n=1");
  const Config winner{2, {1, 1, 1, 1, 1}};
  const Precedent near{
      problem_at(bowls(), "n=2").shape(), hopper_facts(), {{{1, {0, 0, 0, 0, 0}}, 50.0}, {winner, 20.0}}};
  const auto configs = propose(problem, {.precedents = {near}}, 12).configs;
  EXPECT_EQ(configs.at(0), winner);
  std::set<double> costs;
  for (const Config& config : configs) costs.insert(*problem.cost(config));
  EXPECT_THAT(costs, AllOf(testing::IsSupersetOf({10.0, 11.0}), testing::Each(testing::Lt(90))));
}

TEST(Search, CorrectsAWrongEstimateAndStopsByItself) {
  const Problem problem = problem_at(bowls(), "n=1");
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    const SearchState state = run_search(problem, {.seed = seed}, bowl_time, 200, /*heed=*/true);
    EXPECT_LE(best_time(state), 10.5) << seed;
    EXPECT_THAT(state.trials.size(), AllOf(testing::Ge(32), testing::Le(72))) << seed;
    EXPECT_LT(propose(problem, state, 12).likely_gain,
              propose(problem, run_search(problem, {.seed = seed}, bowl_time, 4), 12).likely_gain);
  }
}

TEST(Search, AnEstimateThatWasNeverFittedHereNeitherEndsTheSearchNorRulesOutAVariant) {
  const Problem problem = problem_at(bowls(), "n=1");
  const SearchState state =
      run_search(problem, {.cost_is_fitted = false}, [](const Config&) { return 10.0; }, 200, /*heed=*/true);
  EXPECT_GT(state.trials.size(), 60);
  EXPECT_LT(state.trials.size(), 200);
  const auto hopeless_wins = [](const Config& config) { return config.variant == 3 ? 1.0 : 10.0; };
  EXPECT_EQ(best_time(run_search(problem, {.cost_is_fitted = false}, hopeless_wins, 3)), 1);
}

TEST(Search, APrecedentSavesTrials) {
  const Problem there = problem_at(bowls(), "n=2");
  const Precedent near{there.shape(), hopper_facts(), run_search(there, {.seed = 9}, bowl_time, 60).trials};
  const Problem here = problem_at(bowls(), "n=1");
  const double warm = best_time(run_search(here, {.precedents = {near}}, bowl_time, 4));
  EXPECT_LE(warm, best_time({.trials = near.trials}));
  EXPECT_LT(warm, best_time(run_search(here, {}, bowl_time, 4)));
}

TEST(Search, KeepsGoingWhileEverythingFails) {
  const Problem problem = problem_at(bowls(), "n=1");
  const auto only_hopeless = [](const Config& config) {
    return config.variant == 3 ? bowl_time(config) : std::nullopt;
  };
  EXPECT_TRUE(std::isfinite(best_time(run_search(problem, {}, only_hopeless, 48, /*heed=*/true))));
}

TEST(Search, WorksInASpaceTooLargeToList) {
  Json variant{{"require", {"A != B"}}};
  for (char name = 'A'; name <= 'L'; ++name)
    variant["params"][std::string(1, name)] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  const auto definition = definition_of_space(variant, "test");
  const Problem problem = problem_at(*definition, "");
  const auto timer = [](const Config& config) {
    double us = 10;
    for (const Value& value : config.params) us += value.real();
    return us;
  };
  EXPECT_LT(best_time(run_search(problem, {}, timer, 96)),
            0.7 * best_time(run_search(problem, {.strategy = Strategy::random}, timer, 96)));
  EXPECT_THAT(rejection([&] { propose(problem, {.strategy = Strategy::exhaustive}, 1); }),
              HasSubstr("use --strategy guided"));
}

TEST(Replay, CountsFailuresAndRepeatsWithItsSeed) {
  const RecordedSpace tiny = read_recorded_space("a,time_ms,status\n1,,failed\n2,4,ok\n3,2,ok\n", "tiny.csv");
  EXPECT_THAT(replay(tiny, {}, {.strategy = Strategy::exhaustive, .evals = 9}).curve, ElementsAre(0, 0.5, 1));
  std::string text = "a,b,time_ms\n";
  for (int i = 0; i < 400; ++i) text += fmt::format("{},{},{}\n", i / 20, i % 20, 1 + i * 37 % 101);
  const RecordedSpace space = read_recorded_space(text, "space.csv");
  const auto curve = [&](std::uint64_t seed) {
    return replay(space, {}, {.evals = 15, .seeds = 2, .first_seed = seed}).curve;
  };
  EXPECT_EQ(curve(5), curve(5));
  EXPECT_NE(curve(5), curve(7));
}

RecordedSpace public_space(const std::string& name) {
  return read_recorded_space(read_file(public_data("spaces/" + name + ".csv")), name);
}

TEST(Replay, BeatsRandomSearchOverFourKernels) {
  SKIP_WITHOUT_PUBLIC_DATA();
  double lead = 0;
  for (const char* name : {"convolution-mi250x", "dedispersion-mi250x", "gemm-rtx3090", "pnpoly-rtx3090"}) {
    const RecordedSpace space = public_space(name);
    lead += replay(space, {}, {.strategy = Strategy::guided, .evals = 50, .seeds = 4}).curve.back() / 4;
    lead -= replay(space, {}, {.strategy = Strategy::random, .evals = 50, .seeds = 20}).curve.back() / 4;
  }
  EXPECT_GT(lead, 0.05);
}

TEST(Replay, GainsFromAnotherGpu) {
  SKIP_WITHOUT_PUBLIC_DATA();
  const RecordedSpace space = public_space("pnpoly-rtx3090");
  const auto warm = translate_trials(public_space("pnpoly-rtx3060laptop"), space, "");
  EXPECT_GT(replay(space, {warm}, {.evals = 10, .seeds = 5}).curve.back(), 0.95);
}

}  // namespace
}  // namespace tb
