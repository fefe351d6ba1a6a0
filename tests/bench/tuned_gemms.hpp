// What the benchmarks of a tuned database share: its gemm shapes, launches through the runtime, and a
// summary.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>

#include "db/keys.hpp"
#include "runtime/launch/bound_operator.hpp"
#include "spaces/support/error.hpp"
#include "tuner/trial/timing.hpp"

namespace tb::bench {

constexpr Effort measuring{1'500, 0, 8, 8};

inline std::shared_ptr<OpenBook> open_book(const std::string& path) {
  return std::make_shared<OpenBook>(read_contents(Database{path, Database::Access::read}));
}

// The shapes that have a winner on this device, with the token counts of one weight matrix side by side.
inline std::vector<Problem> tuned_problems(const OpenBook& book, const DeviceInfo& device) {
  const Definition& gemm = book.catalog().interface("gemm");
  std::map<std::tuple<std::string, std::vector<std::int64_t>>, Shape> shapes;
  for (const WinnerRow& winner : book.catalog().contents().winners) {
    if (winner.op != "gemm" || winner.device != device_row(device).id) continue;
    const Shape shape = make_shape(gemm, parse_settings(winner.shape), device.fp8());
    shapes[{options_key(gemm, shape.options), {shape.dims.rbegin(), shape.dims.rend()}}] = shape;
  }
  if (shapes.empty()) reject("{} has no gemm winner for {}", book.catalog().contents().name, device.name);
  std::vector<Problem> problems;
  problems.reserve(shapes.size());
  for (const auto& [order, shape] : shapes) problems.emplace_back(gemm, device, shape);
  return problems;
}

// A problem as an application launches it: through the runtime's one-call form.
class RuntimeCall {
 public:
  RuntimeCall(const std::shared_ptr<OpenBook>& book, const Problem& problem)
      : dims_(problem.shape().dims),
        op_(book, {.name = "gemm", .options = options_key(problem.definition(), problem.shape().options)}),
        chosen_(op_.choose({.dims = dims_, .workspace_bytes = SIZE_MAX})),
        workspace_(*chosen_.device, chosen_.workspace_bytes()) {}

  [[nodiscard]] const ChosenPlan& chosen() const { return chosen_; }
  [[nodiscard]] void* workspace() const { return workspace_.data(); }
  [[nodiscard]] Launcher launcher() const {
    return [this](auto arguments, Stream stream) {
      static_cast<void>(op_.launch({dims_, {}, arguments, workspace_.data(), workspace_.size(), stream}));
    };
  }

 private:
  std::vector<std::int64_t> dims_;
  BoundOperator op_;
  ChosenPlan chosen_;
  Buffer workspace_;
};

struct Comparison {
  double us = 0;
  std::map<std::string, double> speeds;  // a peer's time over ours, so more than 1 is faster
};

// Runs one benchmark for each problem, and then prints each speed's geometric mean and worst shape.
inline void compare_on(const std::vector<Problem>& problems,
                       const std::function<Comparison(const Problem&)>& measure) {
  std::map<std::pair<std::string, std::string>, std::multimap<double, std::string>> by_options_and_peer;
  const auto run = [&](benchmark::State& state, const Problem* problem) {
    const Definition& gemm = problem->definition();
    for ([[maybe_unused]] const auto iteration : state) {
      try {
        const auto [us, speeds] = measure(*problem);
        state.SetIterationTime(us * 1e-6);
        for (const auto& [peer, speed] : speeds) {
          state.counters[peer] = speed;
          by_options_and_peer[{options_key(gemm, problem->shape().options), peer}].emplace(
              speed, dims_key(gemm, problem->shape().dims));
        }
      } catch (const Error& error) {
        state.SkipWithError(error.what());
        break;
      }
    }
  };
  for (const Problem& problem : problems) {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns it
    benchmark::RegisterBenchmark(shape_key(problem.definition(), problem.shape()).c_str(), run, &problem)
        ->Iterations(1)
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
  }
  benchmark::RunSpecifiedBenchmarks();
  for (const auto& [key, speeds] : by_options_and_peer) {
    double logs = 0;
    for (const auto& [speed, dims] : speeds) logs += std::log(speed);
    fmt::print(stderr, "{}, {} shapes: {}: geometric mean {:.3f}, worst {:.3f} at {}\n", key.first,
               speeds.size(), key.second, std::exp(logs / static_cast<double>(speeds.size())),
               speeds.begin()->first, speeds.begin()->second);
  }
}

}  // namespace tb::bench
