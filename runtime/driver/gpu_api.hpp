// The CUDA driver API and HIP's module API mirror each other, so one table of functions serves both, and
// is filled from whichever library is asked for. Handles and device addresses are void*, and status codes
// and enums are int. The few calls that only one vendor has are null for the other.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "spaces/definition/device_info.hpp"

namespace tb {

// X(member, CUDA symbol, HIP symbol, parameters)
// clang-format off
#define TUNEBOOK_GPU_FUNCTIONS(X) \
  X(init, cuInit, hipInit, (unsigned)) \
  X(driver_version, cuDriverGetVersion, hipRuntimeGetVersion, (int*)) \
  X(device_count, cuDeviceGetCount, hipGetDeviceCount, (int*)) \
  X(device_name, cuDeviceGetName, hipDeviceGetName, (char*, int, int)) \
  X(device_pci_address, cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, (char*, int, int)) \
  X(device_attribute, cuDeviceGetAttribute, hipDeviceGetAttribute, (int*, int, int)) \
  X(current_ordinal, cuCtxGetDevice, hipGetDevice, (int*)) \
  X(memory_info, cuMemGetInfo_v2, hipMemGetInfo, (std::size_t*, std::size_t*)) \
  X(allocate, cuMemAlloc_v2, hipMalloc, (void**, std::size_t)) \
  X(release, cuMemFree_v2, hipFree, (void*)) \
  X(copy_to_device, cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, (void*, void*, std::size_t, void*)) \
  X(copy_to_host, cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, (void*, void*, std::size_t, void*)) \
  X(copy_within, cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync, (void*, void*, std::size_t, void*)) \
  X(fill, cuMemsetD8Async, hipMemsetD8Async, (void*, unsigned char, std::size_t, void*)) \
  X(export_memory, cuIpcGetMemHandle, hipIpcGetMemHandle, (tb::gpu::MemoryHandle*, void*)) \
  X(import_memory, cuIpcOpenMemHandle_v2, hipIpcOpenMemHandle, (void**, tb::gpu::MemoryHandle, unsigned)) \
  X(forget_memory, cuIpcCloseMemHandle, hipIpcCloseMemHandle, (void*)) \
  X(module_load, cuModuleLoadData, hipModuleLoadData, (void**, const void*)) \
  X(module_unload, cuModuleUnload, hipModuleUnload, (void*)) \
  X(module_function, cuModuleGetFunction, hipModuleGetFunction, (void**, void*, const char*)) \
  X(module_variable, cuModuleGetGlobal_v2, hipModuleGetGlobal, (void**, std::size_t*, void*, const char*)) \
  X(function_attribute, cuFuncGetAttribute, hipFuncGetAttribute, (int*, int, void*)) \
  X(launch, cuLaunchKernel, hipModuleLaunchKernel, \
    (void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**)) \
  X(stream_create, cuStreamCreate, hipStreamCreateWithFlags, (void**, unsigned)) \
  X(stream_synchronize, cuStreamSynchronize, hipStreamSynchronize, (void*)) \
  X(stream_is_capturing, cuStreamIsCapturing, hipStreamIsCapturing, (void*, int*)) \
  X(capture_begin, cuStreamBeginCapture_v2, hipStreamBeginCapture, (void*, int)) \
  X(capture_end, cuStreamEndCapture, hipStreamEndCapture, (void*, void**)) \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, (int*)) \
  X(graph_instantiate, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, \
    (void**, void*, unsigned long long)) \
  X(graph_launch, cuGraphLaunch, hipGraphLaunch, (void*, void*)) \
  X(graph_destroy, cuGraphDestroy, hipGraphDestroy, (void*)) \
  X(executable_destroy, cuGraphExecDestroy, hipGraphExecDestroy, (void*)) \
  X(event_create, cuEventCreate, hipEventCreateWithFlags, (void**, unsigned)) \
  X(event_record, cuEventRecord, hipEventRecord, (void*, void*)) \
  X(event_elapsed, cuEventElapsedTime, hipEventElapsedTime, (float*, void*, void*))
// clang-format on

// Numbers that the vendors share.
namespace gpu {
constexpr int success = 0;
constexpr int invalid_value = 1;
constexpr int out_of_memory = 2;
constexpr int no_device = 100;
constexpr int symbol_not_found = 500;
constexpr int launch_out_of_resources = 701;
constexpr int peer_already_enabled = 704;
constexpr int function_max_threads = 0;
constexpr int function_static_shared = 1;
constexpr unsigned stream_non_blocking = 1;
constexpr int capture_thread_local = 1;
constexpr int capture_relaxed = 2;
constexpr unsigned enable_peer_lazily = 1;

struct MemoryHandle {
  std::array<char, 64> bytes;
};
}  // namespace gpu

namespace hip {
constexpr int invalid_device = 101;  // ROCm 5's hipInit says this for no_device
constexpr int attribute_l2_bytes = 19;
constexpr int attribute_compute_units = 63;
constexpr int attribute_shared_memory = 74;
constexpr int attribute_wave_size = 87;
constexpr unsigned fine_grained = 1;
// hipDeviceProp_t, of which only gcnArchName is read: before ROCm 6, and as R0600 since.
constexpr std::size_t old_properties_bytes = 792;
constexpr std::size_t old_arch_name_offset = 396;
constexpr std::size_t properties_bytes = 1472;
constexpr std::size_t arch_name_offset = 1160;
}  // namespace hip

namespace cuda {
constexpr int attribute_compute_units = 16;
constexpr int attribute_l2_bytes = 38;
constexpr int attribute_major = 75;
constexpr int attribute_minor = 76;
constexpr int attribute_shared_memory = 97;
constexpr int function_max_dynamic_shared = 8;
constexpr int function_large_clusters = 14;

struct LaunchAttribute {
  static constexpr int cluster = 4;
  static constexpr int overlap = 6;
  int id;
  alignas(8) unsigned value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};
}  // namespace cuda

struct GpuApi {
  Backend backend = Backend::cuda;
  std::string path;

#define TUNEBOOK_DECLARE(member, cuda_symbol, hip_symbol, parameters) \
  int(*member) parameters = nullptr;  // NOLINT(bugprone-macro-parentheses)
  TUNEBOOK_GPU_FUNCTIONS(TUNEBOOK_DECLARE)
#undef TUNEBOOK_DECLARE

  const char* (*hip_error_name)(int) = nullptr;  // hipGetErrorName
  int (*hip_take_last_error)() = nullptr;        // hipGetLastError
  int (*hip_set_device)(int) = nullptr;          // hipSetDevice
  int (*hip_properties)(void*, int) = nullptr;   // hipGetDevicePropertiesR0600, else the old one
  int (*hip_enable_peer)(int, unsigned) = nullptr;
  int (*hip_allocate_with_flags)(void**, std::size_t, unsigned) = nullptr;
  std::size_t hip_arch_name_offset = 0;

  int (*cuda_error_name)(int, const char**) = nullptr;
  int (*cuda_context_id)(void*, unsigned long long*) = nullptr;
  int (*cuda_retain_context)(void**, int) = nullptr;
  int (*cuda_set_context)(void*) = nullptr;
  int (*cuda_enable_peer)(void*, unsigned) = nullptr;
  int (*cuda_set_function_attribute)(void*, int, int) = nullptr;
  int (*cuda_parameter_info)(void*, std::size_t, std::size_t*, std::size_t*) = nullptr;  // since 12.4
  int (*cuda_launch)(const cuda::LaunchConfig*, void*, void**, void**) = nullptr;
  int (*cuda_encode_tensor_map)(void*, int, std::uint32_t, void*, const std::uint64_t*, const std::uint64_t*,
                                const std::uint32_t*, const std::uint32_t*, int, int, int, int) = nullptr;

  // From ROCm 7 a thread's last error stays until it is read, and PyTorch would report it as that of its own
  // next kernel. So every status goes through one of these two, which clear it.
  bool succeeded(int status) const {  // NOLINT(modernize-use-nodiscard)
    if (status != gpu::success && hip_take_last_error != nullptr) hip_take_last_error();
    return status == gpu::success;
  }
  // Throws an Error that says what was being done, unless `status` is success.
  void check(int status, const char* doing) const {
    if (!succeeded(status)) raise(status, doing);
  }
  [[noreturn]] void raise(int status, const char* doing) const;
};

// Loads the library and resolves every symbol, but does not start the driver.
GpuApi load_gpu_api(Backend backend);

// The process's table, with the driver started.
const GpuApi& gpu_api(Backend backend);

}  // namespace tb
