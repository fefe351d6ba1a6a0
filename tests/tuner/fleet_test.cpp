// Several devices, which are the HIP stand-in's, and several MPI ranks on this machine.
#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <numeric>

#include "tests/support/toy.hpp"

namespace tb::test {
namespace {

#ifdef TUNEBOOK_STANDIN
class ManyDevices : public Toy {
 protected:
  void install(const std::string& devices) {
    device_ = "all";
    variables_ = "CUDA_VISIBLE_DEVICES= ROCM_PATH=" TUNEBOOK_STANDIN " HIP_STANDIN_DEVICES=" + devices +
                 " HIP_STANDIN_PCI_DOMAIN=" + std::to_string(::getpid());
    write_shapes({65, 66, 67, 68, 69, 70});
  }

  void expect_every_config_passed() const {
    EXPECT_THAT(ask("SELECT DISTINCT status FROM trials"), ElementsAre("ok"));
    EXPECT_EQ(trials().size(), 12);
    EXPECT_EQ(count("winners"), 6);
  }
};

TEST_F(ManyDevices, DevicesOfOneModelShareTheShapesAndTheCode) {
  install("mi300x,mi300x,mi300x");
  EXPECT_THAT(succeed(tuning()).errors, HasSubstr("Using hip:2"));
  expect_every_config_passed();
  EXPECT_EQ(count("code WHERE id IN (SELECT code FROM kernels)"), 2);
}

TEST_F(ManyDevices, EachModelGetsItsOwnWinnersAndMergedFilesServeBoth) {
  install("mi300x,mi250x");
  succeed(tuning());
  EXPECT_EQ(count("winners"), 12);
  install("mi308x");
  succeed(tuning("--db other.db"));
  succeed("tune merge other.db tunebook.db -o all.db");
  for (const char* device : {"mi300x", "mi250x", "mi308x"}) {
    install(device);
    EXPECT_EQ(json_of("tune query all.db --op toy n=65").at("match"), "exact") << device;
  }
}

TEST_F(ManyDevices, ADeviceThatFailsIsSetAsideAndNoConfigIsBlamed) {
  for (const char* fault : {"dead", "crash:30"}) {
    std::filesystem::remove("tunebook.db");
    install(std::string{"mi300x:"} + fault + ",mi300x");
    variables_ += " HIP_STANDIN_STAYS_BROKEN=" + std::filesystem::absolute("broken").string();
    EXPECT_THAT(succeed(tuning()).errors, HasSubstr("hip:0 is set aside")) << fault;
    expect_every_config_passed();
  }
}
#endif

#ifdef TUNEBOOK_MPIRUN
class Ranks : public Toy {
 protected:
  Ranks() {
    std::vector<int> slows(40);
    std::iota(slows.begin(), slows.end(), 0);
    define({sound}, slows);
    write_shapes({100, 200, 300, 400, 500, 600});
    variables_ = "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 ASAN_OPTIONS=detect_leaks=0";
  }

  [[nodiscard]] std::string job() const {
    return TUNEBOOK_MPIRUN
           " -n 3 --oversubscribe --bind-to core:overload-allowed --mca btl self,tcp "
           "--mca btl_tcp_if_include lo --mca oob_tcp_if_include lo " +
           tuning();
  }
};

TEST_F(Ranks, OneRankAloneIsNotBoundToACoreEither) {
  const std::string plan = tuning("--dry-run");
  EXPECT_EQ(json_of(TUNEBOOK_MPIRUN " -n 1 --bind-to hwthread " + plan).at(0).at("device"),
            json_of(plan).at(0).at("device"));
}

TEST_F(Ranks, AJobWithAKilledRankResumesAndFillsOneDatabase) {
  Running killed{words(job())};
  ASSERT_TRUE(eventually([] { return count("trials") > 10; })) << killed.errors_so_far();
  EXPECT_THAT(killed.errors_so_far(), HasSubstr("(rank 2) cpu"));

  cpu_set_t ours;
  ::sched_getaffinity(0, sizeof ours, &ours);
  for (const pid_t worker : processes()) {
    cpu_set_t theirs;
    if (::sched_getaffinity(worker, sizeof theirs, &theirs) != 0) continue;
    EXPECT_GE(CPU_COUNT(&theirs), CPU_COUNT(&ours));
    EXPECT_THAT(run("cat /proc/" + std::to_string(worker) + "/environ").output,
                testing::AllOf(Not(HasSubstr("OMPI_")), Not(HasSubstr("PMIX_"))));
  }
  const auto ranks = processes("tune-mpi");
  ASSERT_EQ(ranks.size(), 3);
  ::kill(ranks.back(), SIGKILL);
  EXPECT_NE(killed.wait().status, 0);
  ASSERT_TRUE(eventually([&] { return processes("tune").empty(); }));

  const std::string rows = "SELECT shape || config || at FROM trials ORDER BY 1";
  const auto kept = ask(rows);
  succeed(job());
  EXPECT_TRUE(std::ranges::includes(ask(rows), kept));
  EXPECT_EQ(trials().size(), 240);
  EXPECT_THAT(ask("SELECT DISTINCT status FROM trials"), ElementsAre("ok"));
  EXPECT_EQ(count("winners"), 6);
}
#endif

}  // namespace
}  // namespace tb::test
