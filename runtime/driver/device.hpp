// A place to run kernels: a GPU context or the CPU. Calls on a GPU device need its context to be the
// calling thread's current one, as it is after open_device or current_device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "spaces/definition/device_info.hpp"
#include "spaces/problem/launch.hpp"

namespace tb {

// A CUstream or hipStream_t; null is the default stream. The CPU ignores it, and is synchronous.
struct Stream {
  void* handle = nullptr;
};

struct Function {
  const void* handle = nullptr;
  std::int64_t max_threads = 0;
  std::int64_t max_dynamic_shared = 0;
  std::vector<std::uint32_t> argument_bytes;    // empty where the driver cannot tell
  std::vector<std::uint32_t> argument_offsets;  // likewise, and on the CPU
};

// A loaded code object. Its functions live as long as it does.
class Module {
 public:
  virtual ~Module() = default;
  virtual Function function(const std::string& name) = 0;
  virtual std::span<std::byte> variable(const std::string& name) = 0;  // in the device's memory
};

struct alignas(64) EncodedTensorMap {
  std::array<std::byte, 128> bytes;
};

// Something that enqueues work on a stream.
using Work = std::function<void()>;

class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;
  [[nodiscard]] virtual std::string address() const = 0;  // names it on this machine: its PCI address
  [[nodiscard]] virtual std::int64_t driver_version() const = 0;

  // Safe while a stream is being captured.
  virtual std::unique_ptr<Module> load(std::string_view code) = 0;
  virtual void launch(const Function& function, const Step& step, void** arguments, Stream stream) = 0;
  virtual void encode(const TensorMap& map, void* address, EncodedTensorMap& encoded) = 0;
  virtual void fill(void* address, std::uint8_t byte, std::size_t bytes, Stream stream) = 0;

  // What launching a plan never calls, but for copies within the device.
  struct Memory {
    std::size_t free = 0;
    std::size_t total = 0;
  };
  enum class Direction : std::uint8_t { to_device, to_host, within_device };
  [[nodiscard]] virtual Memory memory() const = 0;
  virtual void* allocate(std::size_t bytes) = 0;  // 256-byte aligned
  virtual void release(void* address) noexcept = 0;
  // Copies to and from the host have finished when this returns.
  virtual void copy(void* to, const void* from, std::size_t bytes, Direction direction, Stream stream) = 0;
  virtual Stream own_stream() = 0;  // one that can be captured; the device owns it
  virtual void synchronize(Stream stream) = 0;
  virtual bool is_capturing(Stream stream) = 0;
  // Captures `work` as a graph, and returns what replays it.
  virtual Work record(const Work& work, Stream stream) = 0;
  // Runs the parts back to back, and returns the microseconds that each took on the device.
  virtual std::vector<double> time(std::span<const Work> parts, Stream stream) = 0;
};

// Device memory that is freed with its owner.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Device& device, std::size_t bytes)
      : memory_(static_cast<std::byte*>(device.allocate(bytes)), Release{&device}), bytes_(bytes) {}

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] std::size_t size() const { return bytes_; }

 private:
  struct Release {
    Device* device;
    void operator()(std::byte* address) const { device->release(address); }
  };
  std::unique_ptr<std::byte, Release> memory_;
  std::size_t bytes_ = 0;
};

// These throw an Error of kind `device` that says why a back end is not usable. Devices live as long as
// the process.
int count_devices(Backend backend);
DeviceInfo describe_device(Backend backend, int index);  // makes no context
std::string device_address(Backend backend, int index);
std::string board_address(Backend backend, int index);  // the same for all partitions of one AMD chip
Device& open_device(Backend backend, int index);        // makes its primary context current
Device& current_device(Backend backend);                // the calling thread's; the first if it has none

// Throws over_limits if a step's grid or block is more than the device can launch.
void check_geometry(const DeviceInfo& device, const Step& step);

}  // namespace tb
