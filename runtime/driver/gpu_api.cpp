#include "runtime/driver/gpu_api.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>

#include "runtime/driver/library.hpp"
#include "spaces/support/error.hpp"

namespace tb {
namespace {

void bind_hip_only(const Library& library, GpuApi& api) {
  library.bind(api.hip_error_name, "hipGetErrorName");
  library.try_bind(api.hip_take_last_error, "hipGetLastError");
  library.bind(api.hip_set_device, "hipSetDevice");
  library.bind(api.hip_enable_peer, "hipDeviceEnablePeerAccess");
  library.bind(api.hip_allocate_with_flags, "hipExtMallocWithFlags");
  api.hip_arch_name_offset = hip::arch_name_offset;
  if (!library.try_bind(api.hip_properties, "hipGetDevicePropertiesR0600")) {
    library.bind(api.hip_properties, "hipGetDeviceProperties");
    api.hip_arch_name_offset = hip::old_arch_name_offset;
  }
}

void bind_cuda_only(const Library& library, GpuApi& api) {
  library.bind(api.cuda_error_name, "cuGetErrorName");
  library.bind(api.cuda_context_id, "cuCtxGetId");
  library.bind(api.cuda_retain_context, "cuDevicePrimaryCtxRetain");
  library.bind(api.cuda_set_context, "cuCtxSetCurrent");
  library.bind(api.cuda_enable_peer, "cuCtxEnablePeerAccess");
  library.bind(api.cuda_set_function_attribute, "cuFuncSetAttribute");
  library.bind(api.cuda_launch, "cuLaunchKernelEx");
  library.bind(api.cuda_encode_tensor_map, "cuTensorMapEncodeTiled");
  library.try_bind(api.cuda_parameter_info, "cuFuncGetParamInfo");
}

GpuApi start(Backend backend) {
  GpuApi api = load_gpu_api(backend);
  const int status = api.init(0);
  const bool amd = backend == Backend::hip;
  api.succeeded(status);
  if (status == gpu::no_device || (amd && status == hip::invalid_device)) {
    const bool forbidden = amd && ::access("/dev/kfd", R_OK | W_OK) != 0 && errno == EACCES;
    fail(ErrorKind::device, "{} finds no device{}", api.path,
         forbidden ? ": this user may not open /dev/kfd, and should join its group (render)" : "");
  }
  api.check(status, "starting the driver");
  return api;
}

}  // namespace

void GpuApi::raise(int status, const char* doing) const {
  const char* name = nullptr;
  if (backend == Backend::hip) {
    name = hip_error_name(status);
  } else {
    cuda_error_name(status, &name);
  }
  const ErrorKind kind = status == gpu::out_of_memory             ? ErrorKind::out_of_memory
                         : status == gpu::launch_out_of_resources ? ErrorKind::over_limits
                                                                  : ErrorKind::device;
  fail(kind, "{}: {} ({})", doing, name != nullptr ? name : "driver error", status);
}

GpuApi load_gpu_api(Backend backend) {
  using namespace std::string_view_literals;
  const bool amd = backend == Backend::hip;
  const Library library = amd ? Library{backend, "libamdhip64", std::array{"7"sv, "6"sv, "5"sv}}
                              : Library{backend, "libcuda", std::array{"1"sv}};
  GpuApi api{.backend = backend, .path = library.path()};
#define TUNEBOOK_BIND(member, cuda_symbol, hip_symbol, parameters) \
  library.bind(api.member, amd ? #hip_symbol : #cuda_symbol);
  TUNEBOOK_GPU_FUNCTIONS(TUNEBOOK_BIND)
#undef TUNEBOOK_BIND
  (amd ? bind_hip_only : bind_cuda_only)(library, api);
  return api;
}

// The tables are never destroyed: an application may close its database from a static destructor.
const GpuApi& gpu_api(Backend backend) {
  if (backend == Backend::hip) {
    static const GpuApi* const hip_api = new GpuApi{start(Backend::hip)};
    return *hip_api;
  }
  static const GpuApi* const cuda_api = new GpuApi{start(Backend::cuda)};
  return *cuda_api;
}

}  // namespace tb
