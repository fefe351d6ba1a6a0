// Real compiles for AMD's targets, with no GPU.
#include <gmock/gmock.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/driver/amd_code_object.hpp"
#include "runtime/driver/chips.hpp"
#include "spaces/support/error.hpp"
#include "tests/amd/rocm/rocm.hpp"
#include "tests/kernels/support/gemm_on_gpu.hpp"

namespace tb::test {
namespace {

using testing::Contains;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

constexpr std::array real_targets{"gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"};

// The shortest loop among those with the most matrix instructions.
std::vector<std::string> main_loop(const std::vector<std::string>& lines) {
  std::vector<std::string> best;
  std::ptrdiff_t most = 0;
  for (auto branch = lines.begin(); branch != lines.end(); ++branch) {
    if (!branch->starts_with("s_cbranch") && !branch->starts_with("s_branch")) continue;
    const auto label = std::find(lines.begin(), branch, "<" + branch->substr(branch->find(' ') + 1) + ">:");
    const auto count = std::count_if(label, branch, [](const std::string& line) {
      return line.starts_with("v_mfma") || line.starts_with("v_wmma");
    });
    if (count > most || (count == most && branch - label < std::ssize(best))) best = {label, branch};
    most = std::max(most, count);
  }
  return best;
}

class RealCompile : public RealRocm, public testing::WithParamInterface<const char*> {
 protected:
  static bool is(std::string_view prefix) { return std::string_view{GetParam()}.starts_with(prefix); }

  static void expect_sound_main_loop(const std::string& settings, const std::string& instruction) {
    const Problem problem = gemm_problem(typical_device(GetParam()), settings);
    const Config config = most_promising(problem).value();
    SCOPED_TRACE(settings + ": " + describe(problem.definition(), config));
    const std::string object = compile_for_amd(unit_of(gemm(), problem, config));
    const std::string kernel = problem.definition().variants[config.variant].kernels[0];
    EXPECT_EQ(read_amd_code_object(object).kernels.at(kernel).scratch_bytes, 0);
    const auto loop = main_loop(disassemble(object));
    EXPECT_THAT(loop, Contains(ContainsRegex(instruction)));
    EXPECT_THAT(loop, Contains(ContainsRegex("^buffer_load_(dwordx4|b128) ")));
    EXPECT_THAT(loop, Not(Contains(ContainsRegex("^buffer_load_(dword|b32|dwordx2|b64) "))));
    // A buffer resource outside the scalar registers would put each load in a loop over the lanes.
    EXPECT_THAT(loop, Not(Contains(ContainsRegex("^s_xor_b.. exec"))));
  }
};

TEST_P(RealCompile, ASampleOfEveryVariantCompilesAndCanLaunch) {
  const DeviceInfo device = typical_device(GetParam());
  auto member = static_cast<int>(std::ranges::find(real_targets, GetParam()) - real_targets.begin());
  for (const auto& [variant, dims, count] : {std::tuple{"plain", "m=64 n=64 k=128", 1},
                                             {"reference", "m=64 n=64 k=128", 1},
                                             {"tiled", "m=512 n=4096 k=4096", 2},
                                             {"tiled", "m=77 n=1088 k=1152", 1},
                                             {"ping_pong", "m=4096 n=4096 k=4096", 2},
                                             {"skinny", "m=16 n=4096 k=4096", 1},
                                             {"dot", "m=2 n=4096 k=4096", 1}}) {
    for (int draw = 0; draw < count * sample_factor(); ++draw) {
      member = (member + 5) % static_cast<int>(gemm_family().size());
      const int served = serves(device, variant, member) ? member : 0;
      if (!serves(device, variant, served)) continue;
      const Rows rows = std::string_view{dims}.starts_with("m=77") ? Rows::skewed : Rows::dense;
      const Problem problem = gemm_problem(device, gemm_family()[served] + " " + dims, rows);
      const Config config = sample_configs(problem, variant, 1, member + 100 * draw).at(0);
      SCOPED_TRACE(gemm_family()[served] + ": " + describe(problem.definition(), config));
      const auto object = read_amd_code_object(compile_for_amd(unit_of(gemm(), problem, config)));
      for (const Step& step : problem.launch(config).steps) {
        const AmdKernel& kernel =
            object.kernels.at(problem.definition().variants[config.variant].kernels[step.kernel]);
        EXPECT_LE(step.block[0], kernel.max_threads);
        EXPECT_LE(kernel.shared_bytes + step.shared_bytes, device.shared_memory);
        EXPECT_TRUE(std::ranges::equal(step.args, kernel.argument_bytes, {}, &KernelArgument::bytes));
      }
    }
  }
}

TEST_P(RealCompile, TheMostPromisingConfigsMultiplyAndLoad16BytesWithoutScratch) {
  const std::string bf16 =
      is("gfx950") ? "^v_mfma_f32_(16x16x32|32x32x16)_bf16" : "^v_(mfma|wmma)_f32_.*bf16";
  expect_sound_main_loop("m=8192 n=8192 k=8192", bf16);
  expect_sound_main_loop("m=256 n=7168 k=8192", bf16);
  expect_sound_main_loop("m=8 n=8192 k=8192", "^v_(mfma|wmma)_f32_.*bf16");
}

TEST_P(RealCompile, TheMostPromisingConfigForUnalignedRowsDoesNotSpill) {
  if (!is("gfx12")) GTEST_SKIP() << "only RDNA4 comes close";
  const Problem problem = gemm_problem(typical_device(GetParam()), "m=4095 n=8191 k=8191");
  const std::string object = compile_for_amd(unit_of(gemm(), problem, most_promising(problem).value()));
  EXPECT_EQ(read_amd_code_object(object).kernels.at("gemm_tiled").scratch_bytes, 0);
}

TEST_P(RealCompile, EightBitTypesUseTheChipsOwnInstructions) {
  expect_sound_main_loop("dtype=i8 m=4096 n=8192 k=8192", "^v_(mfma|wmma)_i32_");
  const bool has_fp8 = is("gfx942") || is("gfx12");
  expect_sound_main_loop("dtype=fp8 m=4096 n=8192 k=8192", is("gfx950") ? "^v_mfma_f32_.*_f8f6f4"
                                                           : has_fp8    ? "^v_.*_fp8_fp8"
                                                                        : "^v_(mfma|wmma)_f32_.*f16");
}

INSTANTIATE_TEST_SUITE_P(Targets, RealCompile, testing::ValuesIn(real_targets),
                         [](const auto& each) { return each.param; });

TEST_F(RealRocm, DirectCopiesStayInFlightAcrossTheMainLoop) {
  const Problem problem = gemm_problem(typical_device("gfx950"), "m=4096 n=4096 k=4096");
  for (const char* variant : {"tiled", "ping_pong"}) {
    const auto configs = sample_configs(problem, variant, 200, 1);
    const auto deep = std::ranges::find_if(configs, [&](const Config& config) {
      return testing::Value(describe(problem.definition(), config), HasSubstr("DIRECT=1 STAGES=3"));
    });
    ASSERT_NE(deep, configs.end());
    const auto loop = main_loop(disassemble(compile_for_amd(unit_of(gemm(), problem, *deep))));
    EXPECT_THAT(loop, Contains(ContainsRegex("^buffer_load_dwordx4 .* lds"))) << variant;
    EXPECT_THAT(loop, Not(Contains(HasSubstr("vmcnt(0)")))) << variant;
  }
}

Unit snippet(const std::string& target, const std::string& body) {
  return {
      .backend = Backend::hip,
      .target = target,
      .main = "extern \"C\" __global__ __launch_bounds__(128) void snippet(int* x, short i) {" + body + "}",
      .flags = {"--offload-arch=" + target, "-O3"}};
}

TEST_F(RealRocm, ResourcesComeFromTheCodeObjectsNote) {
  const Compiled compiled = compile_unit(snippet("gfx942",
                                                 "__shared__ int tile[300]; volatile int own[1000]; own[i] = "
                                                 "1; tile[i] = own[*x]; __syncthreads(); *x = tile[*x];"));
  const auto resources = nlohmann::json::parse(compiled.resources).at("snippet");
  EXPECT_EQ(resources.at("shared_bytes"), 1200);
  EXPECT_GE(resources.at("scratch_bytes"), 4000);
  EXPECT_EQ(resources.at("spilled_registers"), 0);
  EXPECT_EQ(resources.at("max_threads"), 128);
  EXPECT_GT(resources.at("registers"), 0);
  EXPECT_THAT(read_amd_code_object(compiled.object).kernels.at("snippet").argument_bytes,
              testing::ElementsAre(8, 2));
  for (const std::size_t bytes : {0, 40, 100, 700}) {
    EXPECT_THROW(read_amd_code_object(compiled.object.substr(0, bytes)), Error) << bytes;
  }
}

TEST_F(RealRocm, TooMuchSharedMemoryIsOverTheLimitsAndNoCompileError) {
  const Compiled compiled =
      make_compiler(Backend::hip)
          ->compile(
              snippet("gfx942", "__shared__ int tile[20000]; tile[i] = 1; __syncthreads(); *x = tile[*x];"));
  EXPECT_THAT(compiled.over_limits, HasSubstr("(80000) exceeds limit (65536)"));
}

TEST_F(RealRocm, AnUnknownTargetIsAnErrorAndNoCrash) {
  EXPECT_THAT([] { compile_unit(snippet("gfx999", "")); },
              testing::ThrowsMessage<Error>(HasSubstr("does not know the target gfx999")));
}

}  // namespace
}  // namespace tb::test
