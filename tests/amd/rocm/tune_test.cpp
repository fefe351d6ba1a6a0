// `tune` on the real ROCm libraries, on a machine with no AMD GPU.
#include <gmock/gmock.h>

#include "runtime/driver/amd_code_object.hpp"
#include "tests/amd/rocm/rocm.hpp"
#include "tests/kernels/support/programs.hpp"
#include "tests/kernels/support/rig.hpp"
#include "tuner/files.hpp"

namespace tb::test {
namespace {

class TuneOnRocm : public RealRocm {
 protected:
  TuneOnRocm() { write_file("shapes.json", R"({"op": "gemm", "shapes": [{"m": 128, "n": 256, "k": 256}]})"); }

  static constexpr const char* tune = TUNEBOOK_BIN "/tune";

 private:
  InTemporaryFolder folder_;
};

TEST_F(TuneOnRocm, WithNoDeviceItSaysSoAndUsesTheCpu) {
  const Finished tuned =
      run_program({"-u", "LD_LIBRARY_PATH", "HIP_VISIBLE_DEVICES=-1", "CUDA_VISIBLE_DEVICES=-1", tune,
                   "--shapes", "shapes.json", "--evals", "1"});
  EXPECT_EQ(tuned.status, 0);
  EXPECT_THAT(tuned.errors, testing::ContainsRegex("the CPU is used .*libamdhip64.* finds no device"));
}

TEST_F(TuneOnRocm, CompileStoresRealCodeForATargetWithFeatures) {
  const Finished compiled =
      run_program({tune, "compile", "--arch", "gfx942:sramecc+:xnack-", "--shapes", "shapes.json"});
  ASSERT_EQ(compiled.status, 0) << compiled.errors;
  ASSERT_EQ(run_program({tune, "show", "tunebook.db", "--dump-code", "code"}).status, 0);
  std::string instructions;
  for (const auto& file : std::filesystem::directory_iterator{"code"}) {
    const std::string object = read_file(file.path());
    EXPECT_FALSE(read_amd_code_object(object).kernels.empty());
    for (const std::string& line : disassemble(object)) instructions += line;
  }
  EXPECT_THAT(instructions, testing::HasSubstr("v_mfma_f32_"));
}

// The config that promises most keeps more values than a lane has registers.
TEST_F(TuneOnRocm, CompilePassesOverAConfigThatSpills) {
  write_file("hold.hip", R"(#include "tunebook/arguments.h"
    extern "C" __global__ void __launch_bounds__(1024) hold(TB_PARAMETERS(hold)) {
      volatile float* own = y + threadIdx.x;
      float held[HELD];
      _Pragma("unroll") for (int i = 0; i < HELD; ++i) held[i] = own[0];
      _Pragma("unroll") for (int i = 0; i < HELD; ++i) own[0] = held[i];
    })");
  write_file("hold.json", R"({"name": "hold", "dims": ["n"],
    "args": [{"name": "y", "type": "f32", "use": "out", "shape": ["n"]}],
    "variants": {
      "plain": {"source": "hold.hip", "derived": {"HELD": "1"}, "launch": [{"kernel": "hold", "grid": [1], "block": [64]}]},
      "held": {"source": "hold.hip", "params": {"HELD": [16, 200]}, "cost": {"us": "1 / HELD"},
               "launch": [{"kernel": "hold", "grid": [1], "block": [64]}]}}})");
  const Finished compiled = run_program({tune, "compile", "--arch", "gfx942", "--op", "hold.json", "n=64"});
  EXPECT_THAT(compiled.output, testing::HasSubstr("held HELD=16")) << compiled.errors;
}

}  // namespace
}  // namespace tb::test
