// Tunebook declares HIP's functions and numbers itself, so that it builds with no SDK. This holds those
// declarations to the real headers and to the real library.
#include <gmock/gmock.h>

#include "runtime/driver/gpu_api.hpp"
#include "spaces/support/error.hpp"
#include "tests/amd/rocm/rocm.hpp"

namespace tb::test {
namespace {

class HipAbi : public RealRocm {};

// It is compiled here, not by the build, so that the build needs no headers and an SDK can be added later.
TEST_F(HipAbi, OurDeclarationsMatchTheHeaders) {
  const auto root = std::filesystem::current_path();
  const std::vector<std::string> compile{"clang-22",
                                         "-std=c++20",
                                         "-fsyntax-only",
                                         "-D__HIP_PLATFORM_AMD__",
                                         "-I",
                                         root,
                                         root / "tests/amd/hip_declarations.cpp"};
  if (!std::filesystem::exists("/usr/include/hip/hip_runtime_api.h"))
    return lacks("libamdhip64-dev is not installed");
  EXPECT_NO_THROW(run_tool(compile, {}));
}

TEST_F(HipAbi, TheRealLibraryLoadsAndHasEverySymbol) {
  const GpuApi api = load_gpu_api(Backend::hip);
  int version = 0;
  ASSERT_EQ(api.driver_version(&version), gpu::success);
  EXPECT_EQ(api.hip_arch_name_offset,
            version >= 60'000'000 ? hip::arch_name_offset : hip::old_arch_name_offset);
  EXPECT_STREQ(api.hip_error_name(gpu::no_device), "hipErrorNoDevice");
  EXPECT_STREQ(api.hip_error_name(gpu::out_of_memory), "hipErrorOutOfMemory");
  EXPECT_STREQ(api.hip_error_name(gpu::symbol_not_found), "hipErrorNotFound");
  EXPECT_STREQ(api.hip_error_name(gpu::launch_out_of_resources), "hipErrorLaunchOutOfResources");
}

TEST_F(HipAbi, WithNoDeviceTheRealLibrarySaysSo) {
  if (std::filesystem::exists("/dev/kfd")) GTEST_SKIP() << "this machine has an AMD GPU";
  EXPECT_THAT([] { gpu_api(Backend::hip); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("finds no device")));
}

}  // namespace
}  // namespace tb::test
