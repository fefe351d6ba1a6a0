// NVIDIA and AMD GPUs, written once over GpuApi.
#pragma once

#include "runtime/driver/device.hpp"
#include "runtime/driver/gpu_api.hpp"

namespace tb {

// Lets this thread load code while a stream is being captured.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const GpuApi& api) : api_(api) { api_.exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { api_.exchange_capture_mode(&mode_); }

 private:
  const GpuApi& api_;
  int mode_ = gpu::capture_relaxed;
};

int count_gpus(const GpuApi& api);
DeviceInfo describe_gpu(const GpuApi& api, int index);
std::string gpu_address(const GpuApi& api, int index);
void select_gpu(const GpuApi& api, int index);
Device& current_gpu(const GpuApi& api);
std::shared_ptr<Device> gpu_with_own_stream(const GpuApi& api, int index);

}  // namespace tb
