// coordinator_bench [--benchmark_...]: how `tune` scales with workers and with data, and how soon it stops.
// It runs whole commands, start-up included, with the workers of waiting_tune.cpp.
#include <benchmark/benchmark.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <csignal>
#include <ranges>
#include <thread>

#include "db/database.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tests/kernels/support/programs.hpp"
#include "tests/kernels/support/rig.hpp"
#include "tuner/files.hpp"
#include "tuner/session/console.hpp"
#include "tuner/support/process.hpp"

namespace tb {
namespace {

constexpr std::string_view definition = R"({"name": "copy", "dims": ["n"], "bytes": "n",
  "args": [{"name": "y", "type": "f32", "shape": ["n"], "use": "out"}],
  "variants": {"plain": {"source": "copy.hip", "launch": [{"kernel": "plain", "grid": [1], "block": [1]}]},
               "tiled": {"source": "copy.hip", "params": {"A": [1, 2, 3, 4, 5, 6, 7, 8], "B": [1, 2, 4, 8, 16]},
                         "launch": [{"kernel": "tiled", "grid": [1], "block": [1]}]}}})";

std::vector<std::string> words(const std::string& command) {
  std::vector<std::string> result;
  for (const std::string_view word : split(command, " "))
    result.push_back(word.ends_with("tune") ? this_program().replace_filename(word).string()
                                            : std::string{word});
  return result;
}

test::Finished succeed(const std::string& command) {
  test::Finished finished = test::run_program(words(command));
  if (finished.status != 0) fail(ErrorKind::failure, "{}: {}", command, finished.errors);
  return finished;
}

// Writes the inputs, and gives the command. `launcher` starts the ranks, each with `devices`.
std::string fresh_run(std::int64_t shapes, int evals, std::int64_t devices, int wait_ms,
                      std::string_view launcher = "") {
  std::filesystem::remove("tunebook.db");
  write_file("copy.hip", "");
  write_file("copy.json", definition);
  write_file("shapes.json", fmt::format(R"([{{"n": [{}]}}])",
                                        fmt::join(std::views::iota(std::int64_t{1}, shapes + 1), ",")));
  return fmt::format(
      "WAITING_DEVICES={} WAITING_MS={} {} waiting_tune --op copy.json --shapes shapes.json "
      "--device hip:0-{} --evals {}",
      devices, wait_ms, launcher, devices - 1, evals);
}

double trials_per_second(const std::string& command) {
  const auto started = Clock::now();
  succeed(command);
  const Seconds taken = Clock::now() - started;
  double trials = 0;
  Database{"tunebook.db", Database::Access::read}.scan<TrialRow>([&](const TrialRow&) { ++trials; });
  return trials / taken.count();
}

// Each worker gets 12 shapes of 24 trials that wait 20 ms, under the default search.
void workers(benchmark::State& state, bool as_ranks) {
  const std::int64_t count = state.range(0);
  const std::string launcher =
      fmt::format("mpirun -n {} --oversubscribe --mca btl self,tcp --mca btl_tcp_if_include lo", count);
  for ([[maybe_unused]] const auto iteration : state) {
    const double alone = trials_per_second(fresh_run(12, 24, 1, 20));
    const double together =
        trials_per_second(fresh_run(12 * count, 24, as_ranks ? 1 : count, 20, as_ranks ? launcher : ""));
    state.counters = {{"trials_per_s", together}, {"times_one_worker", together / alone}};
  }
}

// Microseconds a shape and peak MB of each command, with 10 trials a shape.
void data(benchmark::State& state) {
  const std::int64_t shapes = state.range(0);
  for ([[maybe_unused]] const auto iteration : state) {
    const std::string tuning = fresh_run(shapes, 10, 2, 0) + " --strategy random";
    for (const auto& [name, command] : std::vector<std::pair<std::string, std::string>>{
             {"tune", tuning},
             {"again", tuning},
             {"show", "tune show tunebook.db --trials --json"},
             {"pack", "tune pack tunebook.db -o app.db"},
             {"merge", "tune merge tunebook.db app.db -o all.db"},
             {"query", "tune query app.db --arch gfx942 n=5"}}) {
      auto timed = words(command);
      timed.insert(timed.begin(), {"sh", "-c", "exec env \"$@\" >/dev/null", "sh"});
      const auto started = Clock::now();
      const test::Finished finished = test::run_program(timed);
      if (finished.status != 0) fail(ErrorKind::failure, "{}: {}", command, finished.errors);
      state.counters[name + "_us"] =
          Seconds{Clock::now() - started}.count() * 1e6 / static_cast<double>(shapes);
      state.counters[name + "_MB"] = static_cast<double>(finished.peak_bytes) / 1e6;
    }
  }
}

// From the signal to the exit, with eight trials under way that would take a minute.
void stopping(benchmark::State& state) {
  for ([[maybe_unused]] const auto iteration : state) {
    test::Running tuner{words(fresh_run(100, 24, 8, 60'000))};
    std::this_thread::sleep_for(Seconds{2});
    const auto started = Clock::now();
    ::kill(tuner.pid(), SIGINT);
    if (tuner.wait().status != 130) state.SkipWithError("it did not stop as interrupted");
    state.SetIterationTime(Seconds{Clock::now() - started}.count());
  }
}

BENCHMARK_CAPTURE(workers, devices, false)
    ->Arg(8)
    ->Arg(32)
    ->Arg(128)
    ->Iterations(1)
    ->Unit(benchmark::kSecond);
BENCHMARK_CAPTURE(workers, ranks, true)->Arg(8)->Iterations(1)->Unit(benchmark::kSecond);
BENCHMARK(data)->Arg(10'000)->Arg(100'000)->Iterations(1)->Unit(benchmark::kSecond);
BENCHMARK(stopping)->Iterations(3)->UseManualTime()->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace tb

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  const tb::test::InTemporaryFolder folder;
  benchmark::RunSpecifiedBenchmarks();
} catch (const std::exception& error) {
  std::fprintf(stderr, "coordinator_bench: %s\n", error.what());
  return 1;
}
