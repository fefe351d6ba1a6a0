// The Hopper kernels among other kernels: after one that is still writing their inputs, and beside one that
// holds part of the GPU.
#include <array>
#include <utility>

#include "tests/gpu/gemm_fixture.hpp"

namespace tb::test {
namespace {

constexpr std::string_view neighbours = R"(
using u64 = unsigned long long;
__device__ u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  return now;
}

// Lets its successor start at once, and does its own work long after.
struct Copy { char* to; const char* from; u64 bytes; };
extern "C" __global__ void copy_late(const Copy* copies, u64 count) {
  asm volatile("griddepcontrol.launch_dependents;");
  for (const u64 start = nanoseconds(); nanoseconds() - start < 2000000;) {}
  for (const Copy* copy = copies; copy < copies + count; ++copy) {
    for (u64 at = blockIdx.x * blockDim.x + threadIdx.x; at < copy->bytes; at += gridDim.x * blockDim.x) {
      copy->to[at] = copy->from[at];
    }
  }
}

// Stays until it is dismissed, or gives up after two seconds.
struct Flags { unsigned arrived, dismissed, gave_up; };
extern "C" __global__ void occupy(Flags* flags) {
  atomicAdd(&flags->arrived, 1);
  for (const u64 start = nanoseconds(); atomicAdd(&flags->dismissed, 0) == 0;) {
    if (nanoseconds() - start > 2000000000) {
      flags->gave_up = 1;
      return;
    }
  }
}
)";

class HopperAmongOthers : public GemmOnHopper, public ::testing::WithParamInterface<HopperConfig> {
 protected:
  [[nodiscard]] Config overlapping_config(const Problem& problem) const {
    return most_promising(problem, GetParam().variant, fmt::format("{} OVERLAP=true", GetParam().params))
        .value();
  }

  // Runs `plan` on tensors that hold rubbish until its predecessor ends, which also scribbles over C. A
  // constant B is there from the start. Returns the number of wrong elements.
  std::uint64_t wrong_after_late_writer(const Problem& problem, const Plan& plan) {
    struct Copy {
      void *to, *from;
      std::uint64_t bytes;
    };
    Device& device = rig().device();
    Bench bench{rig().harness(), problem, nullptr};
    const Expected expected = run_reference(problem, bench);
    device.fill(bench.arguments()[c_index].address, 0xFF, bench.operands()[c_index].bytes, stream());

    std::vector<CallArgument> arguments = bench.arguments();
    std::vector<Buffer> tensors;
    std::vector<Copy> copies;
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      const std::size_t bytes = bench.operands()[index].bytes;
      const bool is_of_b = bench.operands()[index].argument->name.starts_with("b_") || index == 1;
      if (bytes == 0 || (is_of_b && option_of(problem.definition(), problem.shape(), "constant_b").truth()))
        continue;
      void* late = tensors.emplace_back(device, bytes).data();
      device.fill(late, 0x3C, bytes, stream());
      copies.push_back({late, std::exchange(arguments[index].address, late), bytes});
    }
    const Buffer list{device, copies.size() * sizeof(Copy)};
    device.copy(list.data(), copies.data(), list.size(), Device::Direction::to_device, stream());

    const Plan writer =
        cuda_kernel(device, neighbours, "copy_late", {.grid = {8, 1, 1}, .block = {256, 1, 1}}, 2);
    const Buffer workspace{device, plan.workspace_bytes()};
    writer.launch(std::array{CallArgument{list.data()}, CallArgument{.bits = copies.size()}}, nullptr,
                  stream());
    plan.launch(arguments, workspace.data(), stream());
    return wrong_elements(problem, arguments[c_index].address, expected);
  }
};

TEST_P(HopperAmongOthers, IsRightWhenItStartsBeforeItsInputsAreWritten) {
  const Problem problem = problem_of(std::string{GetParam().shape});
  const Config config = overlapping_config(problem);
  EXPECT_EQ(wrong_after_late_writer(problem, rig().plan(gemm(), problem, config)), 0);

  // Without its wait the same kernel goes wrong, so it did start early.
  EXPECT_GT(
      wrong_after_late_writer(problem, rig().plan(gemm(), problem, config, {"griddepcontrol.wait;", ""})), 0);
}

TEST_P(HopperAmongOthers, FinishesWhileAnotherKernelHoldsHalfOfTheGpu) {
  struct Flags {
    std::uint32_t arrived, dismissed, gave_up;
  };
  Device& device = rig().device();
  const Problem problem = problem_of(std::string{GetParam().shape});
  const Plan plan = rig().plan(gemm(), problem, overlapping_config(problem));
  Bench bench{rig().harness(), problem, nullptr};
  const Expected expected = run_reference(problem, bench);
  ASSERT_EQ(bench.check(plan, expected, true).fault,
            std::nullopt);  // a first launch may wait for the whole GPU

  const auto blocks = static_cast<std::uint32_t>(device.info().compute_units / 2);
  const Step whole_multiprocessors{.grid = {blocks, 1, 1},
                                   .shared_bytes = static_cast<std::uint32_t>(device.info().shared_memory)};
  const Plan occupant = cuda_kernel(device, neighbours, "occupy", whole_multiprocessors, 1);
  const Buffer flags{device, sizeof(Flags)}, workspace{device, plan.workspace_bytes()};
  const auto read_flags = [&] {
    Flags now{};
    device.copy(&now, flags.data(), sizeof now, Device::Direction::to_host, stream());
    return now;
  };
  void* c = bench.arguments()[c_index].address;
  device.fill(c, 0xFF, bench.operands()[c_index].bytes, stream());
  device.fill(flags.data(), 0, flags.size(), stream());
  device.synchronize(stream());

  const Stream other{};
  occupant.launch(std::array{CallArgument{flags.data()}}, nullptr, other);
  while (read_flags().arrived < blocks) {
  }
  plan.launch(bench.arguments(), workspace.data(), stream());
  device.fill(flags.data() + offsetof(Flags, dismissed), 1, sizeof(std::uint32_t), stream());
  device.synchronize(other);
  EXPECT_EQ(read_flags().gave_up, 0);
  EXPECT_EQ(wrong_elements(problem, c, expected), 0);
}
INSTANTIATE_TEST_SUITE_P(Gemm, HopperAmongOthers, ::testing::ValuesIn(hopper_cases()));

}  // namespace
}  // namespace tb::test
