// Compiles only if runtime/driver/gpu_api.hpp agrees with HIP's headers, of ROCm 5.2 or later.
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

#include <cstddef>
#include <type_traits>

#include "runtime/driver/gpu_api.hpp"
#include "tuner/compile/rtc_api.hpp"

namespace {

// Handles are void* on our side and enums are int, so types must agree in kind and size, at every level.
template <class Ours, class Theirs>
constexpr bool passes_alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Target = std::remove_cv_t<std::remove_pointer_t<Ours>>;
    if constexpr (std::is_void_v<Target>) {
      return true;
    } else {
      return passes_alike<Target, std::remove_cv_t<std::remove_pointer_t<Theirs>>>();
    }
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <class Ours>
struct Like;
template <class Result, class... Parameters>
struct Like<Result (*)(Parameters...)> {
  // Taking a pointer to a function also picks the C function out of the header's C++ overloads.
  template <class TheirResult, class... Theirs>
  static constexpr bool is(TheirResult (* /*function*/)(Theirs...)) {
    return passes_alike<Result, TheirResult>() && (passes_alike<Parameters, Theirs>() && ...);
  }
};

static_assert(!Like<int (*)(int*, int*)>::is(hipMemGetInfo), "the check can fail");

// Its C++ overload is a template, which hides it from deduction.
constexpr hipError_t (*hip_malloc)(void**, std::size_t) = hipMalloc;
#define hipMalloc hip_malloc

#define CHECK(member, cuda_symbol, hip_symbol, parameters) \
  static_assert(Like<decltype(tb::GpuApi::member)>::is(hip_symbol), #hip_symbol);
TUNEBOOK_GPU_FUNCTIONS(CHECK)
CHECK(hip_error_name, , hipGetErrorName, )
CHECK(hip_take_last_error, , hipGetLastError, )
CHECK(hip_set_device, , hipSetDevice, )
CHECK(hip_enable_peer, , hipDeviceEnablePeerAccess, )
CHECK(hip_allocate_with_flags, , hipExtMallocWithFlags, )
CHECK(hip_properties, , hipGetDeviceProperties, )

#define CHECK_RTC(member, nvrtc_symbol, hiprtc_symbol, parameters) \
  static_assert(Like<decltype(tb::RtcApi::member)>::is(hiprtc_symbol), #hiprtc_symbol);
TUNEBOOK_RTC_FUNCTIONS(CHECK_RTC)
static_assert(HIPRTC_SUCCESS == 0);

static_assert(tb::gpu::success == hipSuccess);
static_assert(tb::gpu::invalid_value == hipErrorInvalidValue);
static_assert(tb::gpu::out_of_memory == hipErrorOutOfMemory);
static_assert(tb::gpu::no_device == hipErrorNoDevice);
static_assert(tb::gpu::symbol_not_found == hipErrorNotFound);
static_assert(tb::gpu::launch_out_of_resources == hipErrorLaunchOutOfResources);
static_assert(tb::gpu::function_max_threads == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
static_assert(tb::gpu::function_static_shared == HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
static_assert(tb::gpu::stream_non_blocking == hipStreamNonBlocking);
static_assert(tb::gpu::capture_thread_local == hipStreamCaptureModeThreadLocal);
static_assert(tb::gpu::capture_relaxed == hipStreamCaptureModeRelaxed);
static_assert(hipStreamCaptureStatusNone == 0 && hipEventDefault == 0);

static_assert(tb::gpu::peer_already_enabled == hipErrorPeerAccessAlreadyEnabled);

static_assert(tb::hip::fine_grained == hipDeviceMallocFinegrained);
static_assert(tb::hip::invalid_device == hipErrorInvalidDevice);
static_assert(tb::hip::attribute_l2_bytes == hipDeviceAttributeL2CacheSize);
static_assert(tb::hip::attribute_compute_units == hipDeviceAttributeMultiprocessorCount);
static_assert(tb::hip::attribute_shared_memory == hipDeviceAttributeMaxSharedMemoryPerBlock);
static_assert(tb::hip::attribute_wave_size == hipDeviceAttributeWarpSize);

#if HIP_VERSION_MAJOR >= 6
static_assert(tb::gpu::enable_peer_lazily == hipIpcMemLazyEnablePeerAccess);
static_assert(tb::hip::properties_bytes == sizeof(hipDeviceProp_t));
static_assert(tb::hip::arch_name_offset == offsetof(hipDeviceProp_t, gcnArchName));
#else
static_assert(tb::hip::old_properties_bytes == sizeof(hipDeviceProp_t));
static_assert(tb::hip::old_arch_name_offset == offsetof(hipDeviceProp_t, gcnArchName));
#endif

}  // namespace
