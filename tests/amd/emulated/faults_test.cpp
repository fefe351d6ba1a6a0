// The stand-in is worth something only if it can fail. A fault breaks the process, as on a GPU, so each case
// runs in a child.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "spaces/problem/space.hpp"
#include "spaces/support/error.hpp"
#include "tests/amd/emulated/standin.hpp"
#include "tests/kernels/support/gemm_cases.hpp"

namespace tb::test {
namespace {

using testing::HasSubstr;

[[noreturn]] void exit_saying(const std::string& fault) {
  std::fputs(fault.c_str(), stderr);
  std::_Exit(fault.empty() ? 0 : 1);
}

void expect_caught(const std::function<std::string()>& run, const std::string& message) {
  EXPECT_EXIT(exit_saying(run()), testing::ExitedWithCode(1), message);
}

// The first config of the variant whose description has all the words passes, and is caught with the edit.
void expect_edit_caught(std::string_view target, std::string_view variant,
                        const std::vector<std::string>& words, const Edit& edit, const std::string& message) {
  GemmCase gemm_case{emulated(target), "m=130 n=136 k=264"};
  const Problem& problem = gemm_case.problem();
  Config config;
  ASSERT_FALSE(
      Space(problem, problem.definition().find_variant(variant).value()).for_each([&](const Config& each) {
        config = each;
        const std::string description = describe(problem.definition(), each);
        return !std::ranges::all_of(
            words, [&](const auto& word) { return description.find(word) != std::string::npos; });
      }));
  ASSERT_EQ(gemm_case.fault_of(config), "");
  expect_caught([&] { return gemm_case.fault_of(config, edit); }, message);
}

TEST(StandInDeathTest, CatchesAGemmWithABarrierRemoved) {
  expect_edit_caught("gfx942", "tiled", {"STAGES=1", "WAVES_M=2", "WAVES_N=2"},
                     {"if constexpr (STAGES == 1) shared_barrier();", ""}, "waves . and . race for byte");
}

TEST(StandInDeathTest, CatchesPingPongWavesThatDoNotWaitForTheFirstSlice) {
  expect_edit_caught("gfx942", "ping_pong", {"DIRECT=0"}, {"  change_turns();\n  if (late)", "if (late)"},
                     "race for byte");
}

TEST(StandInDeathTest, CatchesAGemmWithAWrongLaneMap) {
  expect_edit_caught("gfx942", "tiled", {"MMA_SIZE=32"},
                     {"(e / 4 * groups + lane / Size) * 4", "(e / 4 + lane / Size * (count / 4)) * 4"},
                     "and the reference gives");
  expect_edit_caught("gfx1100", "tiled", {}, {"2 * e + lane / 16", "e + lane / 16 * 8"},
                     "and the reference gives");
}

// Waves run in a shuffled order, so the reader comes either before the copy has landed or after it.
TEST(StandInDeathTest, CatchesAGemmThatWaitsForOneCopyTooFew) {
  expect_edit_caught("gfx950", "tiled", {"DIRECT=1", "STAGES=3"}, {"Groups * Copies", "Groups * Copies + 1"},
                     "used before the wait for its direct copy|race for byte");
}

// Runs one block of a kernel whose only parameter is `int* words`, which has `threads` elements.
std::vector<int> run_snippet(std::string_view target, const std::string& body, std::uint32_t threads) {
  Device& device = emulated(target).device();
  const Unit unit{
      .backend = Backend::hip,
      .target = std::string{target},
      .main =
          "extern \"C\" __global__ void snippet(int* words) {\n const int i = threadIdx.x;\n" + body + "}",
      .flags = {fmt::format("--offload-arch={}", target)}};
  const Program program{device, compile_unit(unit).object, {"snippet"}};
  const Buffer buffer{device, threads * sizeof(int)};
  void* address = buffer.data();
  void* argument = static_cast<void*>(&address);
  device.launch(program.functions[0], {.block = {threads, 1, 1}}, &argument, {});
  std::vector<int> words(threads);
  device.copy(words.data(), address, buffer.size(), Device::Direction::to_host, {});
  return words;
}

void expect_snippet_caught(const std::string& body, const std::string& message) {
  const auto fault = [&]() -> std::string {
    try {
      run_snippet("gfx942", body, 128);
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  };
  expect_caught(fault, message);
}

TEST(StandInDeathTest, ReportsAccessesOneElementOutOfBounds) {
  expect_snippet_caught("words[i + 1] = 0;", "a write of 4 bytes .* is out of bounds .thread 127");
  expect_snippet_caught("words[i] = words[i - 1];", "a read of 4 bytes .* is out of bounds .thread 0");
  expect_snippet_caught("__shared__ int tile[127]; tile[i] = i; __syncthreads(); words[i] = tile[i / 2];",
                        "is out of bounds .thread 127");
  expect_snippet_caught("extern __shared__ int tile[]; words[i] = tile[i];",
                        "shared memory is out of bounds");
}

// A lane reads what it has just asked for, so no other wave takes part.
TEST(StandInDeathTest, ReportsADirectCopyThatIsReadBeforeItsWait) {
  expect_snippet_caught(
      "__shared__ int tile[128]; const auto from = (unsigned long)words;"
      "standin_buffer_lds(standin::Vector<unsigned, 4>{unsigned(from), unsigned(from >> 32), 512, 0},"
      "  (__attribute__((address_space(3))) void*)(tile + i / 64 * 64), 4, 4 * i, 0, 0, 0);"
      "words[i] = ((volatile int*)tile)[i];",
      "used before the wait for its direct copy");
}

TEST(StandInDeathTest, ReportsAMatrixInstructionThatPartOfAWaveSkips) {
  expect_snippet_caught(
      "float __attribute__((ext_vector_type(4))) c{};"
      "if (i % 2) words[i] = __builtin_amdgcn_mfma_f32_16x16x4f32(1.0F, 1.0F, c, 0, 0, 0)[0];",
      "only part of a wave");
}

TEST(StandIn, VariesTheOrderOfWaves) {
  std::set<int> last_waves;
  for (int run = 0; run < 24; ++run) last_waves.insert(run_snippet("gfx942", "words[0] = i / 64;", 192)[0]);
  EXPECT_EQ(last_waves, (std::set{0, 1, 2}));
}

TEST(StandIn, CrossLaneOperationsSpanTheTargetsWave) {
  const std::string body =
      "int sum = i; for (int mask = 1; mask < warpSize; mask *= 2) sum += __shfl_xor(sum, mask);"
      "words[i] = 10000 * __popcll(__ballot(i % 4 == 0)) + sum - __builtin_amdgcn_ds_bpermute(4 * 3, i);";
  EXPECT_EQ(run_snippet("gfx942", body, 64)[40], 160'000 + 63 * 64 / 2 - 3);
  EXPECT_EQ(run_snippet("gfx1201", body, 64)[40], 80'000 + (32 + 63) * 32 / 2 - 35);
}

TEST(StandIn, RefusesAnotherGenerationsInstruction) {
  const auto run = [] {
    run_snippet("gfx90a", "__builtin_amdgcn_mfma_i32_16x16x32_i8(0, 0, {}, 0, 0, 0);", 64);
  };
  EXPECT_THAT(run, testing::ThrowsMessage<Error>(HasSubstr("mfma_i32_16x16x32_i8")));
}

}  // namespace
}  // namespace tb::test
