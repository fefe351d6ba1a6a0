#include "tuner/trial/other_load.hpp"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <numeric>
#include <thread>

#include "spaces/support/error.hpp"

namespace tb {
namespace {

constexpr std::chrono::milliseconds watch_time{50};

// Spins on every thread, and sees how much of the time they were given.
double share_of_cpu(std::int64_t threads) {
  const std::clock_t before = std::clock();
  const auto end = std::chrono::steady_clock::now() + watch_time;
  const auto spin = [end] {
    while (std::chrono::steady_clock::now() < end) {
    }
  };
  {
    std::vector<std::jthread> spinners;
    spinners.reserve(static_cast<std::size_t>(threads));
    for (std::int64_t thread = 0; thread < threads; ++thread) spinners.emplace_back(spin);
  }
  const double used = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  return used / (std::chrono::duration<double>{watch_time}.count() * static_cast<double>(threads));
}

// A GPU is shared in slices of time, which make some of a row of equal operations take far longer.
double share_of_gpu(Harness& harness) {
  Device& device = harness.device();
  const Buffer buffer{device, std::min(std::size_t{128} << 20, device.memory().free / 4)};
  const Work sweep = [&] { device.fill(buffer.data(), 0, buffer.size(), harness.stream()); };
  const double once_us = device.time(std::vector(2, sweep), harness.stream()).back();
  const double wanted =
      std::chrono::duration<double, std::micro>{watch_time}.count() / std::max(once_us, 1.0);
  auto times = device.time(std::vector(static_cast<std::size_t>(std::clamp(wanted, 1.0, 400.0)), sweep),
                           harness.stream());
  std::ranges::sort(times);
  const double total = std::accumulate(times.begin(), times.end(), 0.0);
  return total > 0 ? times[times.size() / 2] * static_cast<double>(times.size()) / total : 1;
}

}  // namespace

std::string other_load_warning(Harness& harness) {
  const DeviceInfo& device = harness.device().info();
  const double share =
      device.backend == Backend::cpu ? share_of_cpu(device.compute_units) : share_of_gpu(harness);
  if (share > 0.7) return {};
  return fmt::format(
      "another program seems to be using it (about {:.0f}% of its time), which disturbs the timings",
      100 * (1 - share));
}

}  // namespace tb
