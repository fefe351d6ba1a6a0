#include "tests/amd/rocm/rocm.hpp"

#include <sstream>

#include "runtime/driver/library.hpp"
#include "spaces/support/error.hpp"
#include "tests/kernels/support/programs.hpp"
#include "tests/kernels/support/rig.hpp"
#include "tuner/compile/amd.hpp"
#include "tuner/files.hpp"

namespace tb::test {
namespace {

// What hipRTC predefines, as far as the built-in kernels use it.
constexpr std::string_view clang_prelude = R"(
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
struct Index3 { unsigned x, y, z; };
#define INDEX3(name) Index3{__builtin_amdgcn_##name##_x(), __builtin_amdgcn_##name##_y(), __builtin_amdgcn_##name##_z()}
#define threadIdx INDEX3(workitem_id)
#define blockIdx INDEX3(workgroup_id)
#define blockDim INDEX3(workgroup_size)
#define gridDim Index3{INDEX3(grid_size).x / blockDim.x, INDEX3(grid_size).y / blockDim.y, INDEX3(grid_size).z / blockDim.z}
__device__ inline unsigned atomicAdd(unsigned* at, unsigned value) { return __atomic_fetch_add(at, value, __ATOMIC_RELAXED); }
__device__ inline void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
)";

std::string what_is_missing() {
  try {
    make_compiler(Backend::hip);
    check_amd_target("gfx942");  // Debian's ROCm 5 loads, and cannot compile the kernels
    for (const char* tool : {"clang-22", "ld.lld-22", "llvm-objdump-22"}) run_tool({tool, "--version"}, {});
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

void RealRocm::SetUp() {
  static const std::string missing = what_is_missing();
  if (!missing.empty()) lacks(missing);
}

void RealRocm::lacks(const std::string& what) {
  if (!environment("TUNEBOOK_REQUIRE_COMPILERS").empty()) FAIL() << what;
  GTEST_SKIP() << what;
}

std::string run_tool(const std::vector<std::string>& command,
                     const std::vector<std::pair<std::string, std::string>>& files,
                     const std::string& result) {
  const InTemporaryFolder folder;
  for (const auto& [name, content] : files) write_file(name, content);
  const Finished finished = run_program(command);
  if (finished.status != 0)
    fail(ErrorKind::failure, "{} failed: {}", command[0], finished.errors.substr(0, 4000));
  return result.empty() ? finished.output : read_file(result);
}

std::string compile_for_amd(const Unit& unit) {
  if (unit.target != "gfx950") return compile_unit(unit).object;
  std::vector<std::string> command{"clang-22",
                                   "-x",
                                   "hip",
                                   "--offload-device-only",
                                   "--no-gpu-bundle-output",
                                   "-nogpulib",
                                   "-nogpuinc",
                                   "kernel.hip",
                                   "-o",
                                   "kernel.o"};
  command.insert(command.end(), unit.flags.begin(), unit.flags.end());
  auto files = unit.headers;
  files.emplace_back("kernel.hip", std::string{clang_prelude} + unit.main);
  return run_tool(command, files, "kernel.o");
}

std::vector<std::string> disassemble(const std::string& object) {
  std::istringstream text{
      run_tool({"llvm-objdump-22", "--disassemble", "--symbolize-operands", "--no-leading-addr", "kernel.o"},
               {{"kernel.o", object}})};
  std::vector<std::string> lines;
  for (std::string line; std::getline(text >> std::ws, line);) {
    line = line.substr(0, line.find("//"));
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

}  // namespace tb::test
