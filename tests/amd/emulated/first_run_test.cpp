// What differs between installations of ROCm, and between the ways that a chip can be set up.
#include <sys/socket.h>
#include <sys/un.h>

#include "runtime/driver/chips.hpp"
#include "runtime/driver/gpu_api.hpp"
#include "runtime/driver/library.hpp"
#include "runtime/driver/peer_memory.hpp"
#include "spaces/support/descriptor.hpp"
#include "spaces/support/error.hpp"
#include "tests/amd/emulated/standin.hpp"
#include "tests/amd/emulated/tune_fixture.hpp"

namespace tb::test {
namespace {

class FirstRun : public TuneOnStandIn {
 protected:
  FirstRun() {
    write_file("copy.hip", R"(extern "C" __global__ void copy(const int* x, int* y) { y[0] = x[0]; })");
    write_file("copy.json", R"({"name": "copy", "dims": ["n"],
      "args": [{"name": "x", "type": "i32", "shape": [1], "use": "in"}, {"name": "y", "type": "i32", "shape": [1], "use": "out"}],
      "variants": {"plain": {"source": "copy.hip", "launch": [{"kernel": "copy", "grid": [1, "n"], "block": [1]}]}}})");
  }

  static json query(const std::string& device, const std::string& rest) {
    return json_of(device, "tune query --op copy " + rest);
  }
};

TEST_F(FirstRun, ACardWithoutItsNameMatchesExactlyAndGoesOnTuning) {
  json_of("mi300x", "tune --op copy.json n=1");
  EXPECT_EQ(query("mi300x-unnamed", "tunebook.db n=1").at("match"), "exact");
  EXPECT_EQ(query("mi325x", "tunebook.db n=1").at("match"), "other_device");
  EXPECT_THAT(run("mi300x-unnamed", "tune --op copy.json n=1").errors, testing::HasSubstr("0 new trials"));
  EXPECT_EQ(json_of("", "tune show tunebook.db").size(), 1);
}

TEST_F(FirstRun, AFileWithOneCardUnderTwoNamesKeepsEveryWinnerExact) {
  const json named = json_of("mi300x", "tune --op copy.json n=1 --db named.db").at(0);
  const json unnamed = json_of("mi300x-unnamed", "tune --op copy.json n=1 --db unnamed.db").at(0);
  EXPECT_THAT(run("", "tune diff named.db unnamed.db").output, testing::HasSubstr("of 1 shapes"));
  json_of("mi300x-unnamed", "tune --op copy.json n=2 --db unnamed.db");
  ASSERT_EQ(run("", "tune merge named.db unnamed.db -o both.db").status, 0);
  EXPECT_EQ(json_of("", "tune show both.db").size(), 3);
  EXPECT_EQ(query("mi300x", "both.db n=1").at("us"), named.at("us"));
  EXPECT_EQ(query("mi300x-unnamed", "both.db n=1").at("us"), unnamed.at("us"));
  EXPECT_EQ(query("mi300x", "both.db n=2").at("match"), "exact");
}

TEST_F(FirstRun, PyTorchsFolderServesWhateverRocmPathSays) {
  const json winners = json_of("mi300x", "ROCM_PATH=/nonexistent TUNEBOOK_LIBRARY_PATH=" TUNEBOOK_STANDIN
                                         "/lib tune --op copy.json n=1");
  EXPECT_EQ(winners.at(0).at("target"), "gfx942");
}

TEST_F(FirstRun, TheLibraryPathGoesInItsOrderAndThenTheNewestRocm) {
  using namespace std::string_view_literals;
  const auto order = [] {
    ::unsetenv("ROCM_PATH");
    ::unsetenv("TUNEBOOK_LIBRARY_PATH");
    ::setenv("LD_LIBRARY_PATH", "/mine", 1);
    for (const std::string& file : library_files(Backend::hip, "libx", std::array{"7"sv, "5"sv}))
      std::fprintf(stderr, "%s ", file.c_str());
    std::_Exit(0);
  };
  EXPECT_EXIT(order(), testing::ExitedWithCode(0),
              "^/mine/libx.so.7 /mine/libx.so.5 /mine/libx.so libx.so.7 /opt/rocm/lib/libx.so.7 libx.so.5 ");
}

TEST_F(FirstRun, NothingIsCompiledIntoTheHomeFolderAndSmallOperandsLeaveTheCache) {
  json_of("mi300x",
          "HIP_STANDIN_TRACE=" + std::filesystem::absolute("trace").string() + " tune --op copy.json n=1");
  EXPECT_THAT(read_file("trace"),
              testing::AllOf(testing::HasSubstr("compiled\n"), testing::Not(testing::HasSubstr("comgr")),
                             testing::HasSubstr("zeroed " + std::to_string(512 << 20))));
}

TEST_F(FirstRun, APartitionWaitsWhileAnotherOfItsChipIsTimed) {
  const Descriptor turn{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to(address.sun_path + 1, "tunebook/device/{:04x}:0f:00.0", ::getpid());
  const std::string command = "tune --op copy.json --device hip:1 --budget ";
  ASSERT_EQ(json_of("mi300x-cpx,mi300x-cpx", command + "100s n=1").size(), 1);
  ASSERT_EQ(::bind(turn.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  EXPECT_EQ(json_of("mi300x-cpx,mi300x-cpx", command + "1s n=2").size(), 0);
}

TEST_F(FirstRun, APartitionIsCreditedWithItsShareOfTheBandwidth) {
  for (const auto& [units, dies, gb_per_second] : {std::tuple{304, 8, 5300.0},
                                                   {228, 6, 5300.0},
                                                   {152, 4, 2650.0},
                                                   {38, 1, 662.5},
                                                   {80, 4, 5300.0},
                                                   {20, 1, 1325.0}}) {
    DeviceInfo device{.backend = Backend::hip, .target = "gfx942", .compute_units = units, .wave_size = 64};
    complete_gpu_facts(device);
    EXPECT_EQ(device.dies, dies) << units;
    EXPECT_EQ(device.bytes_per_us, 1000 * gb_per_second) << units;
  }
}

TEST_F(FirstRun, AGridThatHipWouldRefuseIsOverTheLimits) {
  EXPECT_THAT(run("mi300x", "tune --op copy.json n=65537").errors,
              testing::HasSubstr("65537 blocks along y, and the device allows 65536"));
}

TEST_F(FirstRun, NoErrorOfOursIsLeftForTheApplicationsNextKernel) {
  emulated("gfx90a");
  const PeerMemory theirs = allocate_peer_memory(Backend::hip, 64);
  Device& device = emulated("gfx942").device();
  const GpuApi& api = gpu_api(Backend::hip);
  reach_peer_memory(Backend::hip, theirs.ticket);
  EXPECT_EQ(api.hip_enable_peer(theirs.ticket.device, 0), gpu::peer_already_enabled);
  EXPECT_EQ(api.hip_take_last_error(), gpu::peer_already_enabled);
  reach_peer_memory(Backend::hip, theirs.ticket);
  EXPECT_EQ(api.hip_take_last_error(), gpu::success);
  EXPECT_THROW(device.allocate(std::size_t{1} << 50), Error);
  EXPECT_EQ(api.hip_take_last_error(), gpu::success);
}

}  // namespace
}  // namespace tb::test
