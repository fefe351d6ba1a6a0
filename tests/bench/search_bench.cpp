// What the search itself costs: a proposal, listing a space, and the memory for one too large to list.
// tests/bench/search_peers.py measures what it finds.
#include <benchmark/benchmark.h>
#include <sys/resource.h>

#include <nlohmann/json.hpp>

#include "runtime/driver/chips.hpp"
#include "spaces/problem/space.hpp"
#include "tuner/files.hpp"
#include "tuner/import/operator_source.hpp"
#include "tuner/import/recorded_space.hpp"
#include "tuner/import/t1.hpp"

namespace tb {
namespace {

using Timer = std::function<std::optional<double>(const Config&)>;
constexpr std::size_t trials_before = 200;

void try_next(Search& search, SearchState& state, std::size_t count, const Timer& timer) {
  for (const Config& config : search.next(count).configs) state.trials.push_back({config, timer(config)});
}

std::optional<std::string> public_file(benchmark::State& bench, const std::string& name) {
  const std::filesystem::path path = std::filesystem::path{TUNEBOOK_DATA} / name;
  if (std::filesystem::exists(path)) return read_file(path);
  bench.SkipWithError("configure with -DTUNEBOOK_DATA=FOLDER");
  return std::nullopt;
}

// It comes first, since the peak is that of the whole process.
void search_a_trillion_configs(benchmark::State& bench) {
  Json variant{{"require", {"A != B"}}};
  for (char name = 'A'; name <= 'L'; ++name)
    variant["params"][std::string(1, name)] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  const DefinitionPtr definition = definition_of_space(variant, "trillion");
  const Problem problem(*definition, {}, {});
  const Timer timer = [](const Config& config) {
    double us = 10;
    for (const Value& value : config.params) us += std::abs(value.real() - 3);
    return us;
  };
  while (bench.KeepRunning()) {
    SearchState state;
    const auto search = start_search(problem, state);
    while (state.trials.size() < trials_before) try_next(*search, state, 1, timer);
    bench.counters["fraction_of_best"] = 11 / *std::ranges::min(state.trials, {}, &Observation::us).us;
  }
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  bench.counters["peak_MB"] = static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}
BENCHMARK(search_a_trillion_configs)->Unit(benchmark::kMillisecond)->Iterations(1);

void propose_after_200_trials(benchmark::State& bench, const std::string& name) {
  const auto text = public_file(bench, "spaces/" + name + ".csv");
  if (!text) return;
  const RecordedSpace space = read_recorded_space(*text, name);
  const Problem problem(*space.definition, {}, {});
  SearchState state;
  std::unordered_map<std::uint64_t, std::optional<double>> times;
  for (const Observation& trial : space.trials) {
    state.among.push_back(trial.config);
    times[fingerprint(trial.config)] = trial.us;
  }
  const Timer timer = [&](const Config& config) { return times.at(fingerprint(config)); };
  const auto search = start_search(problem, state);
  while (state.trials.size() < trials_before) try_next(*search, state, 1, timer);
  while (bench.KeepRunning()) try_next(*search, state, 1, timer);
}
BENCHMARK_CAPTURE(propose_after_200_trials, convolution, "convolution-a100")
    ->Unit(benchmark::kMillisecond)
    ->Iterations(20);
BENCHMARK_CAPTURE(propose_after_200_trials, gemm, "gemm-rtx3090")
    ->Unit(benchmark::kMillisecond)
    ->Iterations(20);

// As the tuner does it: the space is surveyed and the model fitted afresh for each batch.
void propose_12_for_the_built_in_gemm(benchmark::State& bench) {
  const DefinitionPtr gemm = load_operator("gemm").definition;
  const Problem problem(*gemm, typical_device("sm_90a"),
                        make_shape(*gemm, parse_settings("m=512 n=8192 k=8192"), "e4m3fn"));
  SearchState state;
  const Timer timer = [&](const Config& config) { return problem.cost(config); };
  while (state.trials.size() < trials_before) try_next(*start_search(problem, state), state, 20, timer);
  while (bench.KeepRunning()) benchmark::DoNotOptimize(propose(problem, state, 12));
}
BENCHMARK(propose_12_for_the_built_in_gemm)->Unit(benchmark::kMillisecond);

void list_the_hotspot_space(benchmark::State& bench) {
  const auto text = public_file(bench, "formats/hotspot_milo.json");
  while (text && bench.KeepRunning()) {
    const DefinitionPtr definition =
        definition_of_space(read_t1_space(parse_json(*text, "hotspot"), "hotspot"), "hotspot");
    const Problem problem(*definition, {}, {});
    std::vector<Config> configs;
    Space(problem, 0).for_each([&](const Config& config) {
      configs.push_back(config);
      return true;
    });
    bench.counters["configs"] = static_cast<double>(configs.size());
  }
}
BENCHMARK(list_the_hotspot_space)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace tb

BENCHMARK_MAIN();
