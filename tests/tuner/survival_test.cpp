// A run that is killed, runs out of disk, loses workers or has company.
#include <csignal>
#include <numeric>
#include <random>
#include <thread>

#include "tests/support/toy.hpp"

namespace tb::test {
namespace {

class Survival : public Toy {
 protected:
  static void define_many(int configs) {
    std::vector<int> slows(static_cast<std::size_t>(configs));
    std::iota(slows.begin(), slows.end(), 0);
    define({sound}, slows);
  }

  // Whole rows, sorted.
  static std::vector<std::string> trial_rows() {
    return ask("SELECT shape || config || status || at || checksum FROM trials ORDER BY 1");
  }

  void expect_finishes_and_keeps(const std::vector<std::string>& earlier, std::size_t total) const {
    succeed(tuning());
    EXPECT_TRUE(std::ranges::includes(trial_rows(), earlier));
    EXPECT_EQ(trials().size(), total);
    EXPECT_THAT(ask("SELECT DISTINCT status FROM trials"), ElementsAre("ok"));
    succeed("tune verify tunebook.db");
    expect_nothing_left_behind();
    EXPECT_THAT(files_in("."),
                ElementsAre("plain.hip", "shapes.json", "tmp", "toy.json", "tunebook.db", "tuned.hip"));
  }

  static std::string with_disk_full_after(int writes, const std::string& command) {
    return "ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD=" TUNEBOOK_FAILING_DISK " FAILING_DISK_WRITES=" +
           std::to_string(writes) + " " + command;
  }
};

TEST_F(Survival, FiftyKillsLoseNoFinishedTrialAndRepeatNone) {
  define_many(80);
  write_shapes({100, 200, 300});
  std::mt19937 random{50};
  std::vector<std::string> kept;
  for (int kill = 0; kill < 50; ++kill) {
    Running tuner{words(tuning())};
    // Every other kill comes while the run starts up, and the rest once it has got further.
    const bool among_trials = kill % 2 == 1 && kept.size() < 200;
    if (among_trials) {
      ASSERT_TRUE(eventually([&] { return count("trials") > kept.size(); })) << tuner.errors_so_far();
    }
    std::this_thread::sleep_for(std::chrono::microseconds{random() % (among_trials ? 8'000 : 200'000)});
    ::kill(tuner.pid(), SIGKILL);
    tuner.wait();
    expect_nothing_left_behind();
    const auto now = trial_rows();
    ASSERT_TRUE(std::ranges::includes(now, kept)) << "after kill " << kill;
    kept = now;
  }
  ASSERT_THAT(kept, Not(IsEmpty()));
  expect_finishes_and_keeps(kept, 240);
}

TEST_F(Survival, AFullDiskIsNamedAndTheRunResumes) {
  define_many(60);
  std::vector<std::string> kept;
  for (const int writes : {0, 1, 5, 30, 120, 151, 200}) {
    const Finished failed = run(with_disk_full_after(writes, tuning()));
    ASSERT_EQ(failed.status, 1) << writes << failed.errors;
    EXPECT_THAT(failed.errors, testing::ContainsRegex("tunebook.db.*(disk is full|No space left)")) << writes;
    ASSERT_TRUE(std::ranges::includes(trial_rows(), kept)) << writes;
    kept = trial_rows();
  }
  ASSERT_THAT(kept, Not(IsEmpty()));
  expect_finishes_and_keeps(kept, 60);
}

TEST_F(Survival, AnOutputFileAppearsWholeOrNotAtAll) {
  succeed(tuning());
  write_file("out.db", "earlier");
  const auto files = files_in(".");
  for (const char* command : {"tune pack tunebook.db -o out.db", "tune merge tunebook.db -o out.db"}) {
    auto limited = words(command);
    limited.insert(limited.begin(), {"sh", "-c", "trap '' XFSZ; ulimit -f 8; exec env \"$@\"", "sh"});
    const Finished failed = run_program(limited);
    EXPECT_EQ(failed.status, 1) << failed.errors;
    EXPECT_THAT(failed.errors, HasSubstr("out.db"));
    EXPECT_EQ(read_file("out.db"), "earlier");
    EXPECT_EQ(files_in("."), files);
  }
}

TEST_F(Survival, WorkersKilledFromOutsideCostNoConfigItsTrial) {
  define_many(150);
  Running tuner{words(tuning())};
  ASSERT_TRUE(eventually([] { return count("trials") > 3; }));
  const auto workers = processes();
  ASSERT_THAT(workers, Not(IsEmpty()));
  for (const pid_t worker : workers) ::kill(worker, SIGKILL);
  EXPECT_EQ(tuner.wait().status, 0);
  EXPECT_EQ(trials().size(), 150);
  expect_finishes_and_keeps(trial_rows(), 150);
}

TEST_F(Survival, ACompilerThatCrashesOrRefusesCostsOneConfig) {
  write_file("cxx", "grep -q 'define KIND 1' kernel.cpp 2>/dev/null && kill -SEGV $$\nexec c++ \"$@\"\n");
  write_file("tuned.hip", "#if KIND == 2\n#error not this one\n#endif\n" + read_file("tuned.hip"));
  define({0, 1, 2});
  edit("toy.json", R"(["KIND","SLOW"])", R"(["SLOW"])");
  std::filesystem::permissions("cxx", std::filesystem::perms::owner_all);
  succeed("CXX=./cxx " + tuning());
  std::vector<std::string> statuses(3);
  for (const json& trial : trials()) statuses.at(trial.at("params").at("KIND")) = trial.at("status");
  EXPECT_THAT(statuses, ElementsAre("ok", "compile_error", "compile_error"));
  EXPECT_EQ(count("trials WHERE message LIKE '%not this one%'"), 1);
}

TEST_F(Survival, ACompilerThatIsKilledCostsNoConfigItsTrial) {
  write_file("cxx",
             "grep -qs 'define KIND 7' kernel.cpp && [ -e \"$SHORT\" ] && kill -KILL $$\nexec c++ \"$@\"\n");
  variables_ = "SHORT=" + std::filesystem::absolute("short").string();
  std::filesystem::permissions("cxx", std::filesystem::perms::owner_all);
  define({sound, wrong_at_3_and_4});
  edit("toy.json", R"(["KIND","SLOW"])", R"(["SLOW"])");
  write_file("short", "of memory");
  const std::string guided = "CXX=./cxx tune --op toy.json n=100 --device cpu";
  EXPECT_THAT(succeed(guided).errors, HasSubstr("the compiler was killed"));
  EXPECT_EQ(trials().size(), 1);
  std::filesystem::remove("short");
  succeed(guided);
  EXPECT_EQ(trials().size(), 2);
  EXPECT_THAT(ask("SELECT DISTINCT status FROM trials"), ElementsAre("ok"));
}

// The kernel fails its check if it finds the other tuner's kernel running.
TEST_F(Survival, TwoTunersTakeTurnsOnOneDeviceAndFillOneFile) {
  define_many(40);
  const std::string marker = json(std::filesystem::absolute("busy").string()).dump();
  write_file("tuned.hip",
             "extern \"C\" int mkdir(const char*, unsigned), rmdir(const char*), usleep(unsigned);\n" +
                 read_file("tuned.hip"));
  edit("tuned.hip", "  if (kind == 3)",
       "if (mkdir(" + marker + ", 0700) != 0) __trap();\nusleep(500);\nrmdir(" + marker +
           ");\nif (kind == 3)");
  write_file("other.json", R"([{"n": 64}])");
  Running first{words(tuning())};
  Running second{words("tune --op toy.json --shapes other.json --strategy exhaustive --device cpu")};
  EXPECT_EQ(first.wait().status, 0);
  EXPECT_EQ(second.wait().status, 0);
  EXPECT_THAT(ask("SELECT DISTINCT status FROM trials"), ElementsAre("ok"));
  EXPECT_EQ(trials().size(), 80);
}

TEST_F(Survival, LoadFromAnotherProgramGetsAWarning) {
  std::vector<std::jthread> load;
  for (unsigned thread = 0; thread < 3 * std::thread::hardware_concurrency(); ++thread) {
    load.emplace_back([](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
      }
    });
  }
  // In the test's own scheduling group, as a worker's new session would otherwise get an equal share.
  EXPECT_THAT(succeed("nice " + tuning("--evals 1")).errors,
              HasSubstr("another program seems to be using it"));
}

// They would pass for another program's load. Here the reference traps while a slow compiler is at work.
TEST_F(Survival, TheCpuIsFirstUsedOnceOurOwnCompilersAreDone) {
  const std::string marker = json(std::filesystem::absolute("compiling").string()).dump();
  write_file("cxx", "grep -qs 'kind == 3' kernel.cpp && mkdir " + marker + " && sleep 4 && rmdir " + marker +
                        "\nexec c++ \"$@\"\n");
  std::filesystem::permissions("cxx", std::filesystem::perms::owner_all);
  edit("plain.hip", "  z[i] =", "  if (access(" + marker + ", 0) == 0) __trap();\n  z[i] =");
  write_file("plain.hip", "extern \"C\" int access(const char*, int);" + read_file("plain.hip"));
  succeed("CXX=./cxx " + tuning("--evals 1"));
  EXPECT_EQ(count("fallbacks WHERE role = 'plain'"), 1);
}

}  // namespace
}  // namespace tb::test
