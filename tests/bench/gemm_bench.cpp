// gemm_bench DB [--benchmark_...]: every gemm winner of a database, launched through the runtime, against the
// vendor's library. Candidates take turns in one run, on operands rotated through eight times the last-level
// cache. Speeds are the peer's time over ours, so more than 1 is faster.
//
// The peer of 4-bit weights is the library's 16-bit product, and that of gated SiLU is its plain product
// followed by an activation kernel.
#include "tests/bench/tuned_gemms.hpp"
#include "tests/kernels/support/rig.hpp"
#include "tuner/vendor/baseline.hpp"

namespace tb {
namespace {

constexpr std::size_t vendor_choices = 8;
constexpr Effort screening{500, 0, 3, 3};
constexpr std::size_t c_index = 2;

// As fast as we know how to make it: 16 bytes a thread, and launched to overlap with the product's end.
constexpr std::string_view gate_source = R"(
__device__ float gated(unsigned gate_bits, unsigned up_bits) {
  const float gate = __uint_as_float(gate_bits);
  return __fdividef(gate, 1 + __expf(-gate)) * __uint_as_float(up_bits);
}
__device__ unsigned gated_pair(unsigned gate, unsigned up) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;"
      : "=r"(pair)
      : "f"(gated(gate & 0xffff0000, up & 0xffff0000)), "f"(gated(gate << 16, up << 16)));
  return pair;
}
extern "C" __global__ void gate(const uint4* product, uint4* out, long long width) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
#endif
  const long long column = blockIdx.y * blockDim.x + threadIdx.x;
  if (column >= width) return;
  const uint4 g = product[2 * width * blockIdx.x + column];
  const uint4 u = product[2 * width * blockIdx.x + width + column];
  out[width * blockIdx.x + column] = {gated_pair(g.x, u.x), gated_pair(g.y, u.y), gated_pair(g.z, u.z),
                                      gated_pair(g.w, u.w)};
}
)";

// The problem without the options that the library lacks.
Problem peer_problem(const Problem& ours) {
  const Definition& definition = ours.definition();
  Settings settings = parse_settings(shape_key(definition, ours.shape()));
  const bool int4 = option_of(definition, ours.shape(), "b_dtype") == Value::word("i4");
  std::erase_if(settings, [&](const auto& setting) {
    const auto& [name, value] = setting;
    return value == Value::word("gated_silu") ||
           (int4 && (name == "b_dtype" || name == "group_size" || name == "zero_points"));
  });
  return {definition, ours.device(), make_shape(definition, settings, ours.device().fp8())};
}

// The library's choices for one of our problems. Where that needs other tensors than ours, it has its own.
class Peer {
 public:
  Peer(Harness& harness, const Problem& ours) : problem_(peer_problem(ours)) {
    const bool same_tensors = problem_.shape() == ours.shape();
    if (!same_tensors) rotation_.emplace(bench_.emplace(harness, problem_, nullptr));
    if (problem_.operands()[c_index].bytes != ours.operands()[c_index].bytes)
      add_gate(harness.device(), ours.operands()[c_index]);
    for (const Launcher& baseline : vendor_baselines(harness.device(), problem_, vendor_choices)) {
      choices.push_back(same_tensors ? baseline : [this, baseline](auto arguments, Stream stream) {
        launch(baseline, arguments, stream);
      });
    }
    if (choices.empty()) reject("the vendor's library has no such product");
  }

  std::vector<Launcher> choices;

 private:
  void add_gate(Device& device, const Operand& c) {
    if (device.info().backend != Backend::cuda || c.type != DataType::bf16 || c.extents[2] % 8 != 0) {
      reject("the activation kernel is for bf16 on NVIDIA, with rows in whole units of 16 bytes");
    }
    constexpr std::uint32_t threads = 128;
    width_ = static_cast<std::uint32_t>(c.extents[2] / 8);
    const Step step{.grid = {static_cast<std::uint32_t>(c.extents[0] * c.extents[1]),
                             (width_ + threads - 1) / threads, 1},
                    .block = {threads, 1, 1},
                    .overlap = device.info().sm >= 90};
    gate_ = test::cuda_kernel(device, gate_source, "gate", step, 3);
  }

  void launch(const Launcher& baseline, std::span<const CallArgument> ours, Stream stream) {
    const auto own = rotation_.value().next();
    baseline(own, stream);
    if (gate_)
      gate_->launch(std::array{own[c_index], ours[c_index], CallArgument{.bits = width_}}, nullptr, stream);
  }

  Problem problem_;
  std::optional<Bench> bench_;
  std::optional<Rotation> rotation_;
  std::optional<Plan> gate_;
  std::uint32_t width_ = 0;
};

bench::Comparison measure(const std::shared_ptr<OpenBook>& book, Harness& harness, const Problem& problem) {
  const bench::RuntimeCall call{book, problem};
  if (call.chosen().choice.kernel->is_of_library()) reject("the library won here; tune with --no-library");
  const Launcher ours = call.launcher();
  Launch in_turn = call.chosen().plan.value().steps();
  for (Step& step : in_turn.steps) step.overlap = false;
  const Plan plan_in_turn{book->program(harness.device(), *call.chosen().choice.kernel), in_turn};
  const Launcher without_overlap = [&](auto arguments, Stream stream) {
    plan_in_turn.launch(arguments, call.workspace(), stream);
  };

  const Bench tensors{harness, problem, nullptr};
  Rotation rotation{tensors};
  const Peer peer{harness, problem};
  ours(rotation.next(), harness.stream());  // a first call loads code
  for (const Launcher& choice : peer.choices) choice(rotation.next(), harness.stream());

  const auto screened = time_interleaved(rotation, peer.choices, screening);
  const auto best =
      static_cast<std::size_t>(std::ranges::min_element(screened, {}, &Measurement::us) - screened.begin());
  const auto times = time_interleaved(
      rotation, std::array{ours, peer.choices[0], without_overlap, peer.choices[best]}, bench::measuring);
  return {times[0].us,
          {{"first_choice", times[1].us / times[0].us},
           {"best_of_8", std::min(times[1].us, times[3].us) / times[0].us},
           {"first_choice_no_overlap", times[1].us / times[2].us}}};
}

}  // namespace
}  // namespace tb

int main(int argc, char** argv) try {
  using namespace tb;
  benchmark::Initialize(&argc, argv);
  if (argc != 2) reject("give one database that `tune --op gemm` filled on this GPU");
  const auto book = bench::open_book(argv[1]);
  test::Rig rig{open_device(book->default_backend(), 0)};
  bench::compare_on(bench::tuned_problems(*book, rig.device().info()),
                    [&](const Problem& problem) { return measure(book, rig.harness(), problem); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "gemm_bench: %s\n", error.what());
  return 2;
}
