// runtime_bench DB [--benchmark_...]: what the runtime costs the host, through the C API, on the device that
// DB's bf16 gemm winners were tuned on. python_bench.py has the call from Python.
#include <benchmark/benchmark.h>
#include <malloc.h>
#include <sqlite3.h>

#include <chrono>
#include <random>
#include <shared_mutex>
#include <tunebook/tunebook.hpp>
#include <unordered_map>

#include "runtime/driver/gpu_api.hpp"
#include "runtime/launch/bound_operator.hpp"
#include "spaces/support/error.hpp"
#include "tests/kernels/support/programs.hpp"
#include "tests/kernels/support/rig.hpp"
#include "tuner/support/process.hpp"

namespace tb {
namespace {

using Clock = std::chrono::steady_clock;
using Dims = std::array<std::int64_t, 3>;

struct Subject {
  std::string path;
  std::shared_ptr<OpenBook> book =
      std::make_shared<OpenBook>(read_contents(Database{path, Database::Access::read}));
  tunebook::Op gemm{tunebook::Book{path}, "gemm", "m n k"};
  std::vector<Dims> tuned = read_tuned();

  [[nodiscard]] std::vector<Dims> read_tuned() const {
    std::vector<Dims> shapes;
    for (const WinnerRow& winner : book->catalog().contents().winners) {
      const Settings shape = parse_settings(winner.shape);
      if (winner.op == "gemm" && shape.size() == 4 && winner.shape.ends_with(" dtype=bf16"))
        shapes.push_back({shape[0].second.integer(), shape[1].second.integer(), shape[2].second.integer()});
    }
    if (shapes.empty()) reject("{} has no bf16 gemm", path);
    std::ranges::sort(shapes, {}, [](const Dims& dims) { return dims[0] * dims[1] * dims[2]; });
    return shapes;
  }
};

const Subject* subject = nullptr;

// With the three addresses that a launch would have.
std::size_t look_up(const tunebook::Op& gemm, const Dims& dims) {
  alignas(16) static const std::byte aligned{};
  return gemm.workspace_size(dims, {&aligned, &aligned, &aligned});
}

template <class Find>
void cycle_through_tuned(benchmark::State& state, const Find& find) {
  const std::vector<Dims>& shapes = subject->tuned;
  for (const Dims& dims : shapes) find(dims);
  std::size_t index = 0;
  for ([[maybe_unused]] const auto each : state) {
    benchmark::DoNotOptimize(find(shapes[index]));
    if (++index == shapes.size()) index = 0;
  }
  state.SetItemsProcessed(state.iterations());
}

void seen_shape(benchmark::State& state) {
  cycle_through_tuned(state, [](const Dims& dims) { return look_up(subject->gemm, dims); });
}
BENCHMARK(seen_shape)->ThreadRange(1, 8)->UseRealTime();

// What an application would write for itself. It asks no driver for the context, and checks nothing.
void seen_shape_baseline_locked_map(benchmark::State& state) {
  const auto hash = [](const Dims& dims) { return (dims[0] * 31 + dims[1]) * 31 + dims[2]; };
  static std::shared_mutex mutex;
  static const auto map = [] {
    std::unordered_map<Dims, std::size_t, decltype(hash)> plans;
    for (const Dims& dims : subject->tuned) plans[dims] = 0;
    return plans;
  }();
  cycle_through_tuned(state, [](const Dims& dims) {
    const std::shared_lock lock{mutex};
    return map.at(dims);
  });
}
BENCHMARK(seen_shape_baseline_locked_map)->ThreadRange(1, 8)->UseRealTime();

// A tuned layer, a little wider, at 1 to 8192 tokens spread evenly over the powers of two. No two are alike.
Dims next_unseen() {
  static std::minstd_rand random;
  static std::map<std::pair<std::size_t, std::int64_t>, std::int64_t> uses;
  const Dims& near = subject->tuned[random() % subject->tuned.size()];
  const auto m = static_cast<std::int64_t>(std::exp2(std::uniform_real_distribution{0.0, 13.0}(random)));
  return {m, near[1] + 8 * ++uses[{near[1] * 1'000'003 + near[2], m}], near[2]};
}

std::vector<Dims> unseen(std::size_t count) {
  std::vector<Dims> shapes(count);
  std::ranges::generate(shapes, next_unseen);
  return shapes;
}

void unseen_shape(benchmark::State& state) {
  for (const Dims& dims : unseen(5000)) look_up(subject->gemm, dims);  // loads the code
  const std::vector<Dims> shapes = unseen(static_cast<std::size_t>(state.max_iterations));
  auto next = shapes.begin();
  for ([[maybe_unused]] const auto each : state) benchmark::DoNotOptimize(look_up(subject->gemm, *next++));
}
BENCHMARK(unseen_shape)->Iterations(30'000)->Unit(benchmark::kMicrosecond);

void million_shapes(benchmark::State& state) {
  const auto heap = [] {
    const auto usage = ::mallinfo2();
    return static_cast<double>(usage.uordblks + usage.hblkhd);
  };
  const std::vector<Dims> shapes = unseen(1'000'000);
  double least = heap();  // earlier plans count too, as the cache drops them on the way
  double most = least;
  for ([[maybe_unused]] const auto each : state) {
    for (std::size_t index = 0; index < shapes.size(); ++index) {
      look_up(subject->gemm, shapes[index]);
      if (index % 1000 != 0) continue;
      const double now = heap();
      least = std::min(least, now);
      most = std::max(most, now);
    }
  }
  state.counters["peak_MB"] = (most - least) / 1e6;
}

// The same kernel and arguments as the plan's, with everything worked out beforehand.
class BareLaunch {
 public:
  BareLaunch(const ChosenPlan& chosen, std::span<const CallArgument> arguments, Stream stream)
      : api_(gpu_api(chosen.device->info().backend)),
        step_(chosen.plan->steps().steps.at(0)),
        program_(subject->book->program(*chosen.device, *chosen.choice.kernel)),
        stream_(stream) {
    const Launch& launch = chosen.plan->steps();
    if (launch.steps.size() > 1 || launch.workspace_bytes > 0) reject("the winner is more than one kernel");
    for (std::size_t index = 0; index < step_.args.size(); ++index) {
      const auto source = step_.args[index].source;
      const auto value = step_.args[index].value;
      values_[index] = source == KernelArgument::Source::caller ? arguments[value].bits : value;
      pointers_[index] = &values_[index];
      if (source != KernelArgument::Source::tensor_map) continue;
      const TensorMap& map = launch.tensor_maps[value];
      if (map.present) chosen.device->encode(map, arguments[map.tensor.value].address, maps_[value]);
      pointers_[index] = &maps_[value];
    }
    const auto& [grid, block, cluster] = std::tie(step_.grid, step_.block, step_.cluster);
    config_ = {{grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]},
               step_.shared_bytes,          stream.handle,
               attributes_.data(),          0};
    if (cluster != Extent{1, 1, 1})
      attributes_[config_.attribute_count++] = {cuda::LaunchAttribute::cluster,
                                                {cluster[0], cluster[1], cluster[2]}};
    if (step_.overlap) attributes_[config_.attribute_count++] = {cuda::LaunchAttribute::overlap, {1}};
  }

  void operator()() {
    void* function = const_cast<void*>(program_->functions[step_.kernel].handle);
    const auto& [grid, block] = std::tie(step_.grid, step_.block);
    api_.check(config_.attribute_count > 0
                   ? api_.cuda_launch(&config_, function, pointers_.data(), nullptr)
                   : api_.launch(function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                 step_.shared_bytes, stream_.handle, pointers_.data(), nullptr),
               "launching");
  }

 private:
  std::array<EncodedTensorMap, max_tensor_maps> maps_{};
  const GpuApi& api_;
  Step step_;
  std::shared_ptr<const Program> program_;
  Stream stream_;
  std::array<std::uint64_t, max_kernel_arguments> values_{};
  std::array<void*, max_kernel_arguments> pointers_{};
  std::array<cuda::LaunchAttribute, 2> attributes_{};
  cuda::LaunchConfig config_{};
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Short runs in turn, with the queue emptied between them, so that the host never waits for the device.
void launch_against_bare(benchmark::State& state) {
  if (subject->book->default_backend() == Backend::cpu) return state.SkipWithError("it needs a GPU");
  const Dims dims = subject->tuned[(subject->tuned.size() - 1) * state.range(0) / 100];
  const auto [m, n, k] = dims;
  Device& device = current_device(subject->book->default_backend());
  const Stream stream = device.own_stream();
  const Buffer a(device, 2 * m * k), b(device, 2 * n * k), c(device, 2 * m * n);
  const std::array<CallArgument, 3> arguments{{{a.data()}, {b.data()}, {c.data()}}};
  const BoundOperator bound{subject->book, {"gemm", "m n k"}};
  const ChosenPlan chosen = bound.choose({.dims = dims});
  BareLaunch bare{chosen, arguments, stream};

  const auto time = [&](auto&& launch) {
    constexpr int launches = 50;
    device.synchronize(stream);
    const auto start = Clock::now();
    for (int index = 0; index < launches; ++index) launch();
    return std::chrono::duration<double, std::micro>(Clock::now() - start).count() / launches;
  };
  std::vector<double> ours, theirs;
  for ([[maybe_unused]] const auto each : state) {
    ours.push_back(time([&] { subject->gemm(dims, {a.data(), b.data(), c.data()}, {stream.handle}); }));
    theirs.push_back(time(bare));
    state.SetIterationTime(ours.back() / 1e6);
  }
  device.synchronize(stream);
  state.counters = {
      {"ours_us", median(ours)}, {"bare_us", median(theirs)}, {"ratio", median(ours) / median(theirs)}};
  state.SetLabel(fmt::format("{}x{}x{} {}", m, n, k, chosen.choice.kernel->config_row->variant));
}
// The argument is the shape's percentile by size.
BENCHMARK(launch_against_bare)
    ->Arg(0)
    ->Arg(40)
    ->Arg(70)
    ->Iterations(100)
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);

// The subject's winners, copied to other token counts, and packed.
const std::string& database_of_10000_winners() {
  static const test::InTemporaryFolder folder;
  static const std::string path = [] {
    test::run_program({this_program().replace_filename("tune"), "pack", subject->path, "-o", "packed.db"});
    std::filesystem::permissions("packed.db", std::filesystem::perms::owner_write,
                                 std::filesystem::perm_options::add);
    Database database{"packed.db", Database::Access::write};
    Transaction transaction = database.transaction(Database::Access::write);
    const auto winners = database.all<WinnerRow>("WHERE op = 'gemm'");
    for (std::size_t count = database.all<WinnerRow>().size(); count < 10'000; ++count) {
      WinnerRow winner = winners[count % winners.size()];
      winner.shape.replace(0, winner.shape.find(' '), fmt::format("m={}", 100'000 + count));
      database.put(winner);
    }
    transaction.commit();
    return "packed.db";
  }();
  return path;
}

void open_10000_winners(benchmark::State& state) {
  const std::string& path = database_of_10000_winners();
  for ([[maybe_unused]] const auto each : state) benchmark::DoNotOptimize(tunebook::Book{path});
  state.counters["file_MB"] = static_cast<double>(std::filesystem::file_size(path)) / 1e6;
}
BENCHMARK(open_10000_winners)->Unit(benchmark::kMillisecond);

void open_10000_winners_and_choose(benchmark::State& state) {
  const std::string& path = database_of_10000_winners();
  for ([[maybe_unused]] const auto each : state)
    benchmark::DoNotOptimize(look_up({tunebook::Book{path}, "gemm", "m n k"}, subject->tuned.front()));
}
BENCHMARK(open_10000_winners_and_choose)->Unit(benchmark::kMillisecond);

void open_10000_winners_baseline_sqlite_scan(benchmark::State& state) {
  const std::string& path = database_of_10000_winners();
  const auto ignore = [](void*, int, char**, char**) { return 0; };
  for ([[maybe_unused]] const auto each : state) {
    sqlite3* connection = nullptr;
    sqlite3_open_v2(path.c_str(), &connection, SQLITE_OPEN_READONLY, nullptr);
    if (sqlite3_exec(connection, "SELECT shape, kernel FROM winners; SELECT object FROM code", ignore,
                     nullptr, nullptr) != SQLITE_OK)
      state.SkipWithError(sqlite3_errmsg(connection));
    sqlite3_close(connection);
  }
}
BENCHMARK(open_10000_winners_baseline_sqlite_scan)->Unit(benchmark::kMillisecond);

void stripped_library(benchmark::State& state) {
  const test::InTemporaryFolder folder;
  for ([[maybe_unused]] const auto each : state)
    test::run_program({"strip", "-o", "stripped.so", this_program().parent_path() / "../lib/libtunebook.so"});
  state.counters["MB"] = static_cast<double>(std::filesystem::file_size("stripped.so")) / 1e6;
}
BENCHMARK(stripped_library)->Iterations(1)->Unit(benchmark::kMillisecond);
BENCHMARK(million_shapes)->Iterations(1)->UseRealTime()->Unit(benchmark::kSecond);

}  // namespace
}  // namespace tb

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (argc != 2) tb::reject("usage: runtime_bench DB [--benchmark_...]");
  const tb::Subject subject{std::filesystem::absolute(argv[1])};
  tb::subject = &subject;
  benchmark::RunSpecifiedBenchmarks();
} catch (const std::exception& error) {
  std::fprintf(stderr, "runtime_bench: %s\n", error.what());
  return 1;
}
