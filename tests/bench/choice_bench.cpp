// choice_bench DB PEER_DB [--benchmark_...]: on each gemm shape that PEER_DB has tuned, what the runtime
// chooses from DB against that winner. It shows how well DB serves shapes that it never saw or, if both
// tuned the same shapes, how well tuning repeats.
#include "tests/bench/tuned_gemms.hpp"
#include "tests/kernels/support/rig.hpp"

int main(int argc, char** argv) try {
  using namespace tb;
  benchmark::Initialize(&argc, argv);
  if (argc != 3) reject("give two databases that `tune --op gemm` filled on this device");
  const auto book = bench::open_book(argv[1]);
  const auto peer_book = bench::open_book(argv[2]);
  test::Rig rig{open_device(peer_book->default_backend(), 0)};
  bench::compare_on(bench::tuned_problems(*peer_book, rig.device().info()), [&](const Problem& problem) {
    const bench::RuntimeCall ours{book, problem};
    const bench::RuntimeCall peer{peer_book, problem};
    const Bench tensors{rig.harness(), problem, nullptr};
    Rotation rotation{tensors};
    const std::array launchers{ours.launcher(), peer.launcher()};
    for (const Launcher& each : launchers) each(rotation.next(), rig.harness().stream());  // loads its code
    const auto times = time_interleaved(rotation, launchers, bench::measuring);
    return bench::Comparison{times[0].us, {{"speed", times[1].us / times[0].us}}};
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "choice_bench: %s\n", error.what());
  return 2;
}
