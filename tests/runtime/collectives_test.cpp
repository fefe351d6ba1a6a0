// Several ranks, as threads and as processes: on the CPU, on the HIP stand-in's two devices, and on one CUDA
// GPU.
#include <deque>
#include <future>
#include <nlohmann/json.hpp>
#include <thread>
#include <tunebook/communicator.hpp>

#include "runtime/driver/peer_memory.hpp"
#include "spaces/support/error.hpp"
#include "tests/runtime/tuned.hpp"
#include "tuner/files.hpp"
#include "tuner/support/process.hpp"

namespace tb::test {
namespace {

using Bits = std::vector<std::uint16_t>;

// Magnitudes far apart, so that a sum in 16 bits, or a rank that is left out, shows.
double term(int rank, std::int64_t index, int call) {
  return static_cast<double>((index * 37 + rank * 101 + call * 13) % 255 - 127) /
         (1 << (index + rank * 3) % 8);
}

template <class Element>
Bits bits_from(std::int64_t count, const Element& element) {
  Bits made;
  for (std::int64_t index = 0; index < count; ++index)
    made.push_back(static_cast<std::uint16_t>(encode(DataType::bf16, element(index))));
  return made;
}

class Rank {
 public:
  Rank(const std::string& database, Backend backend, int rank, int ranks, std::uint32_t timeout_ms = 0,
       std::size_t max_bytes = 1 << 19)
      : index_(rank % count_devices(backend)),
        rank_(rank),
        ranks_(ranks),
        device_((open_device(backend, index_), device_for_rank(backend, index_, rank))),
        communicator(tunebook::Book{database},
                     {rank, ranks, "bf16", max_bytes, timeout_ms,
                      static_cast<tb_backend>(backend == Backend::cpu   ? TB_BACKEND_CPU
                                              : backend == Backend::hip ? TB_BACKEND_HIP
                                                                        : TB_BACKEND_CUDA)}) {}

  void connect(const std::string& tickets) {
    open_device(device_.info().backend, index_);
    communicator.connect(tickets);
  }

  // Odd ranks get unaligned tensors. Returns y.
  Bits call(const char* op, std::int64_t n, const Bits& x, std::size_t y_size, bool in_place = false) {
    open_device(device_.info().backend, index_);
    std::byte* from = x_.data() + rank_ % 2 * 2;
    std::byte* to = in_place ? from : y_.data() + rank_ % 2 * 2;
    device_.copy(from, x.data(), 2 * x.size(), Device::Direction::to_device, stream_);
    tunebook::check(tb_comm_launch(communicator.get(), op, n, from, to, stream_.handle));
    device_.synchronize(stream_);
    Bits y(y_size);
    device_.copy(y.data(), to, 2 * y.size(), Device::Direction::to_host, stream_);
    return y;
  }

  void check() { communicator.check(stream_.handle); }

  // Sizes on both sides of the tuned ones, back to back, so that configs and staging halves alternate.
  void expect_every_collective_is_right() {
    for (int number = 0; const std::int64_t n : {1, 20'001, 7, 64, 8192, 0, 1003}) {
      ++number;
      const auto sum = [&](std::int64_t index) {
        double total = 0;
        for (int rank = 0; rank < ranks_; ++rank) total += term(rank, index, number);
        return total;
      };
      const auto own = [&](std::int64_t index) { return term(rank_, index, number); };
      EXPECT_TRUE(call("all_reduce", n, bits_from(n, own), n, number % 2 == 0) == bits_from(n, sum)) << n;
      EXPECT_TRUE(
          call("all_gather", n, bits_from(n, own), n * ranks_) ==
          bits_from(n * ranks_,
                    [&](std::int64_t index) { return term(static_cast<int>(index / n), index % n, number); }))
          << n;
      EXPECT_TRUE(call("reduce_scatter", n, bits_from(n * ranks_, own), n) ==
                  bits_from(n, [&](std::int64_t index) { return sum(rank_ * n + index); }))
          << n;
    }
    check();
  }

 private:
  int index_, rank_, ranks_;
  Device& device_;
  Stream stream_ = device_.own_stream();
  Buffer x_{device_, 1 << 20}, y_{device_, 1 << 20};

 public:
  tunebook::Communicator communicator;
};

class Collectives : public TunedOnEach {
 protected:
  // The stand-in has two devices, and can run one rank of a database on each.
  [[nodiscard]] int ranks() const { return backend_ == Backend::hip ? 2 : backend_ == Backend::cpu ? 3 : 8; }

  // Every config has passed among the tuner's own ranks. The winners are then made to differ by size.
  [[nodiscard]] std::string database() const {
    static std::map<Backend, std::string> images;
    if (!images.contains(backend_)) {
      write_file("shapes.json", fmt::format(R"([{{"op": "all_reduce", "n": [64, 8200], "ranks": {0}}},
        {{"op": "all_gather", "n": 4099, "ranks": {0}}}, {{"op": "reduce_scatter", "n": 4099, "ranks": {0}}}])",
                                            ranks()));
      output_of({"tune", "--shapes", "shapes.json", "--device", std::string{name_of(backend_)}, "--db",
                 "ranks.db", "--strategy", "random", "--evals", backend_ == Backend::hip ? "4" : "9",
                 "--require-complete"});
      const auto trials =
          nlohmann::json::parse(output_of({"tune", "show", "ranks.db", "--trials", "--json"}));
      std::map<int, std::string> by_shots;
      for (const auto& trial : trials) {
        EXPECT_EQ(trial.at("status"), "ok") << trial;
        const int shots = trial.at("params").value("SHOTS", 0);
        if (trial.at("op") == "all_reduce" && trial.at("shape").at("n") == (shots == 2 ? 8200 : 64))
          by_shots[shots] = trial.at("config");
      }
      output_of({"tune", "pin", "ranks.db", by_shots.at(2), "n=8200", fmt::format("ranks={}", ranks())});
      images[backend_] = read_file("ranks.db");
    }
    write_file("ranks.db", images[backend_]);
    return "ranks.db";
  }

  [[nodiscard]] std::deque<Rank> connected(std::uint32_t timeout_ms = 0) const {
    const std::string path = database();
    std::deque<Rank> all;
    std::string tickets;
    for (int rank = 0; rank < ranks(); ++rank)
      tickets += all.emplace_back(path, backend_, rank, ranks(), timeout_ms).communicator.ticket();
    for (Rank& rank : all) rank.connect(tickets);
    return all;
  }

  void SetUp() override { open_or_skip(); }
  void TearDown() override {
    if (!IsSkipped()) open_device(backend_, 0);
  }

  Variable in_order_{"HIP_STANDIN_BLOCKS_IN_ORDER", "1"};
};

TEST_P(Collectives, RanksInOneProcessGetTheBitsOfFloat64) {
  std::deque<Rank> all = connected();
  std::vector<std::future<void>> threads;
  threads.reserve(all.size());
  for (Rank& rank : all)
    threads.push_back(std::async(std::launch::async, &Rank::expect_every_collective_is_right, &rank));
  for (auto& thread : threads) thread.get();
}

// The ranks pass their tickets through files, and wait for each other before they leave.
std::string gather_through_files(const std::string& stem, int rank, int ranks, const std::string& own) {
  write_file(stem + std::to_string(rank), own);
  std::string all;
  for (int other = 0; other < ranks; ++other) {
    for (int wait = 0; wait < 6000 && !std::filesystem::exists(stem + std::to_string(other)); ++wait)
      std::this_thread::sleep_for(std::chrono::milliseconds{10});
    all += read_file(stem + std::to_string(other));
  }
  return all;
}

TEST_P(Collectives, RanksInSeveralProcessesDoToo) {
  if (const char* own = std::getenv("TEST_RANK")) {
    const std::string folder = std::getenv("TEST_FOLDER");
    const int index = std::stoi(own);
    Rank rank{folder + "/ranks.db", backend_, index, ranks()};
    rank.connect(gather_through_files(folder + "/ticket", index, ranks(), rank.communicator.ticket()));
    rank.expect_every_collective_is_right();
    gather_through_files(folder + "/done", index, ranks(), "");
    return;
  }
  std::ignore = database();
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::deque<Running> processes;
  for (int rank = 0; rank < ranks(); ++rank) {
    processes.emplace_back(std::vector<std::string>{
        fmt::format("TEST_RANK={}", rank), "TEST_FOLDER=" + std::filesystem::current_path().string(),
        this_program(), fmt::format("--gtest_filter={}.{}", test.test_suite_name(), test.name())});
  }
  for (Running& process : processes) {
    const Finished finished = process.wait();
    EXPECT_THAT(finished.output, HasSubstr("PASSED  ] 1 test")) << finished.errors;
  }
}

TEST_P(Collectives, ARankThatNeverArrivesEndsInAnErrorAndNaN) {
  std::deque<Rank> all = connected(backend_ == Backend::hip ? 5 : 100);
  for (const std::int64_t n : {64, 8200}) {
    Bits y{0x7fff};
    EXPECT_THAT(error_of([&] {
                  y = all[0].call("all_reduce", n, Bits(n), n);
                  all[0].check();
                }),
                is_error(TB_DEVICE_ERROR, "which did not arrive"));
    EXPECT_THAT(y, Each(0x7fff));
  }
}

TEST_P(Collectives, RanksThatDisagreeAndCallsThatCannotWorkAreRefused) {
  const std::string path = database();
  std::deque<Rank> all;
  std::string tickets;
  for (int rank = 0; rank < ranks(); ++rank) {
    const Variable other_choice{"TUNEBOOK_DISABLE", rank == 1 ? "fused" : ""};
    tickets += all.emplace_back(path, backend_, rank, ranks()).communicator.ticket();
  }
  EXPECT_THAT(error_of([&] { all[0].connect(tickets); }),
              is_error(TB_BAD_ARGUMENT, "rank 1 would run other kernels"));
  EXPECT_THAT(error_of([&] { all[0].call("all_reduce", 1, {0}, 1); }),
              is_error(TB_BAD_ARGUMENT, "not connected"));
  EXPECT_THAT(error_of([&] { connected()[0].call("all_reduce", 1 << 20, {}, 0); }),
              is_error(TB_BAD_ARGUMENT, "max_bytes is 524288"));
  EXPECT_THAT(error_of([&] { Rank{path, backend_, 0, 5}; }), is_error(TB_NOT_FOUND, "ranks=5"));
  EXPECT_THAT(error_of([&] {
                tunebook::Op{
                    tunebook::Book{path}, "all_reduce", "n", fmt::format("ranks={}", ranks()), {backend()}}(
                    {1}, {&tickets, &tickets, 0});
              }),
              is_error(TB_BAD_ARGUMENT, "a communicator launches"));
}

INSTANTIATE_TEST_SUITE_P(Backends, Collectives, testing::Values(Backend::cpu, Backend::hip, Backend::cuda),
                         [](const auto& each) { return std::string{name_of(each.param)}; });

}  // namespace
}  // namespace tb::test
