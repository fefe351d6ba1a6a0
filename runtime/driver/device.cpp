#include "runtime/driver/device.hpp"

#include <algorithm>
#include <limits>

#include "runtime/driver/cpu_device.hpp"
#include "runtime/driver/gpu_device.hpp"
#include "spaces/support/error.hpp"

namespace tb {

int count_devices(Backend backend) { return backend == Backend::cpu ? 1 : count_gpus(gpu_api(backend)); }

DeviceInfo describe_device(Backend backend, int index) {
  return backend == Backend::cpu ? cpu_device().info() : describe_gpu(gpu_api(backend), index);
}

std::string device_address(Backend backend, int index) {
  return backend == Backend::cpu ? cpu_device().address() : gpu_address(gpu_api(backend), index);
}

std::string board_address(Backend backend, int index) {
  const std::string address = device_address(backend, index);
  return backend == Backend::hip ? address.substr(0, address.rfind('.')) + ".0" : address;
}

Device& open_device(Backend backend, int index) {
  if (index < 0 || index >= count_devices(backend)) {
    fail(ErrorKind::device, "there is no device {}:{}; see `tune devices`", name_of(backend), index);
  }
  if (backend != Backend::cpu) select_gpu(gpu_api(backend), index);
  return current_device(backend);
}

Device& current_device(Backend backend) {
  return backend == Backend::cpu ? cpu_device() : current_gpu(gpu_api(backend));
}

void check_geometry(const DeviceInfo& device, const Step& step) {
  const auto threads = static_cast<double>(step.block[0]) * step.block[1] * step.block[2];
  if (threads < 1 || (device.backend != Backend::cpu && threads > 1024)) {
    fail(ErrorKind::over_limits, "a block has {} threads, and a GPU allows 1 to 1024", threads);
  }
  if (step.shared_bytes > device.shared_memory) {
    fail(ErrorKind::over_limits, "a block asks for {} bytes of shared memory, and the device has {}",
         step.shared_bytes, device.shared_memory);
  }
  if (step.cluster != Extent{1, 1, 1} && device.sm < 90) {
    fail(ErrorKind::over_limits, "{} has no thread-block clusters", device.target);
  }
  for (std::size_t axis = 0; axis < 3; ++axis) {
    constexpr std::uint64_t most_threads = std::numeric_limits<std::uint32_t>::max();
    std::uint64_t limit = device.backend == Backend::cpu ? most_threads
                          : axis == 0                    ? most_threads / 2
                                                         : 65535;
    if (device.backend == Backend::hip)  // it allows one more along y and z, and also counts in threads
      limit = std::min(limit + (axis == 0 ? 0 : 1), most_threads / step.block[axis]);
    if (step.grid[axis] > limit) {
      fail(ErrorKind::over_limits, "the grid has {} blocks along {}, and the device allows {}",
           step.grid[axis], "xyz"[axis], limit);
    }
  }
}

}  // namespace tb
