// The stand-in's libamdhip64: devices and their memory.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <utility>

#include "tests/hip_standin/driver.hpp"
#include "tests/hip_standin/trace.hpp"

using namespace standin;

namespace {

constexpr std::size_t memory_bytes = std::size_t{16} << 30;  // pages cost nothing until they are touched
constexpr std::size_t gap_bytes = 1 << 16;                   // after each allocation

thread_local Status last_error = success;  // it stays until it is read, as in ROCm 7

Status remember(Status status) { return last_error = status; }

const Device* find_device(int ordinal) {
  return ordinal >= 0 && ordinal < std::ssize(driver().devices) ? &driver().devices[ordinal] : nullptr;
}

std::size_t free_bytes() {
  std::size_t bytes = memory_bytes;
  for (const auto& [address, size] : current_device().memory) bytes -= size;
  return bytes;
}

bool is_device_memory(const void* pointer, std::size_t bytes) {
  const std::scoped_lock lock{driver().mutex};
  for (const Device& device : driver().devices) {
    for (const auto& [address, size] : device.memory) {
      if (Range{address, size}.holds(reinterpret_cast<std::uintptr_t>(pointer), bytes)) return true;
    }
  }
  return false;
}

int copy(void* to, const void* from, std::size_t bytes, void* stream, bool valid) {
  return valid ? enqueue(stream, [=] { std::memcpy(to, from, bytes); }) : invalid_value;
}

}  // namespace

struct MemoryHandle {
  std::size_t bytes;
  int process;
  int file;
  std::array<char, 48> unused{};
};

#pragma GCC visibility push(default)
extern "C" {

int hipInit(unsigned /*flags*/) { return driver().devices.empty() ? no_device : success; }
int hipRuntimeGetVersion(int* version) { return give(version, driver().is_rocm_6 ? 60342134 : 70051831); }
int hipGetDevice(int* ordinal) { return give(ordinal, current_ordinal()); }

int hipGetLastError() { return std::exchange(last_error, success); }

int hipGetDeviceCount(int* count) {
  *count = static_cast<int>(driver().devices.size());
  return hipInit(0);
}

int hipSetDevice(int ordinal) {
  const Device* device = find_device(ordinal);
  return device == nullptr || device->defect == Defect::dead ? invalid_device
                                                             : give(&current_ordinal(), ordinal);
}

const char* hipGetErrorName(int status) {
  static const std::map<int, const char*> names{{success, "hipSuccess"},
                                                {invalid_value, "hipErrorInvalidValue"},
                                                {out_of_memory, "hipErrorOutOfMemory"},
                                                {invalid_configuration, "hipErrorInvalidConfiguration"},
                                                {no_device, "hipErrorNoDevice"},
                                                {invalid_device, "hipErrorInvalidDevice"},
                                                {invalid_image, "hipErrorInvalidImage"},
                                                {no_binary_for_gpu, "hipErrorNoBinaryForGpu"},
                                                {invalid_handle, "hipErrorInvalidHandle"},
                                                {illegal_state, "hipErrorIllegalState"},
                                                {not_found, "hipErrorNotFound"},
                                                {capture_unsupported, "hipErrorStreamCaptureUnsupported"},
                                                {capture_invalidated, "hipErrorStreamCaptureInvalidated"}};
  if (status == illegal_address)
    return driver().fault.c_str();  // so that the cause reaches the trial's message
  return names.contains(status) ? names.at(status) : "hipErrorUnknown";
}

int hipDeviceGetName(char* name, int room, int ordinal) {
  const Device* device = find_device(ordinal);
  if (device == nullptr) return invalid_device;
  std::snprintf(name, room, "%s", device->model->name);
  return success;
}

int hipDeviceGetPCIBusId(char* address, int room, int ordinal) {
  const Device* device = find_device(ordinal);
  if (device == nullptr) return invalid_device;
  const bool is_partition = device->model->key.ends_with("-cpx");
  std::snprintf(address, room, "%04x:%02x:00.%x", driver().pci_domain,
                is_partition ? 0x0f : 0x10 + device->slot, is_partition ? device->slot : 0);
  return success;
}

int hipDeviceGetAttribute(int* value, int attribute, int ordinal) {
  const Device* device = find_device(ordinal);
  if (device == nullptr) return invalid_device;
  const std::map<int, int> attributes{{19, device->model->l2_mib << 20},
                                      {56, 1024},
                                      {63, device->model->compute_units},
                                      {74, device->target->shared_bytes},
                                      {87, device->target->wave_size}};
  return attributes.contains(attribute) ? give(value, attributes.at(attribute)) : invalid_value;
}

int hipGetDevicePropertiesR0600(void* properties, int ordinal) {
  const Device* device = find_device(ordinal);
  if (device == nullptr) return invalid_device;
  std::memset(properties, 0, 1472);
  std::snprintf(static_cast<char*>(properties) + 1160, 256, "%s", device->model->architecture);
  return hipDeviceGetName(static_cast<char*>(properties), 256, ordinal);
}

int hipMemGetInfo(std::size_t* free, std::size_t* total) {
  const std::scoped_lock lock{driver().mutex};
  *free = free_bytes();
  return give(total, memory_bytes);
}

int hipMalloc(void** address, std::size_t bytes) {
  const std::scoped_lock lock{driver().mutex};
  if (const Status status = check_not_capturing(); status != success) return status;
  if (bytes > free_bytes()) return remember(out_of_memory);
  void* memory = ::mmap(nullptr, bytes + gap_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return out_of_memory;
  current_device().memory[reinterpret_cast<std::uintptr_t>(memory)] = bytes;
  return give(address, memory);
}

static int map_shared(void** address, int file, std::size_t bytes) {
  if (const int status = hipMalloc(address, bytes); status != success) return status;
  return ::mmap(*address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED
             ? invalid_value
             : success;
}

int hipFree(void* address) {
  const std::scoped_lock lock{driver().mutex};
  if (const Status status = check_not_capturing(); status != success) return status;
  if (const auto shared = driver().fine_grained.extract(reinterpret_cast<std::uintptr_t>(address)))
    ::close(shared.mapped().file);
  for (Device& device : driver().devices) {
    if (const auto found = device.memory.extract(reinterpret_cast<std::uintptr_t>(address))) {
      return ::munmap(address, found.mapped() + gap_bytes);
    }
  }
  return address == nullptr ? success : invalid_value;
}

int hipExtMallocWithFlags(void** address, std::size_t bytes, unsigned /*flags*/) {
  const std::scoped_lock lock{driver().mutex};
  const int file = ::memfd_create("standin-memory", MFD_CLOEXEC);
  if (::ftruncate(file, static_cast<off_t>(bytes)) != 0) return out_of_memory;
  const int status = map_shared(address, file, bytes);
  if (status == success)
    driver().fine_grained[reinterpret_cast<std::uintptr_t>(*address)] = {current_ordinal(), file, bytes};
  return status;
}

int hipDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  const std::scoped_lock lock{driver().mutex};
  if (find_device(peer) == nullptr || peer == current_ordinal()) return invalid_device;
  return current_device().peers.insert(peer).second ? success : remember(peer_already_enabled);
}

int hipIpcGetMemHandle(MemoryHandle* handle, void* address) {
  const std::scoped_lock lock{driver().mutex};
  const auto found = driver().fine_grained.find(reinterpret_cast<std::uintptr_t>(address));
  if (found == driver().fine_grained.end()) return invalid_value;
  return give(handle, {found->second.bytes, ::getpid(), found->second.file});
}

int hipIpcOpenMemHandle(void** address, MemoryHandle handle, unsigned /*flags*/) {
  const int file =
      ::open(fmt::format("/proc/{}/fd/{}", handle.process, handle.file).c_str(), O_RDWR | O_CLOEXEC);
  const int status = handle.process == ::getpid() ? invalid_value : map_shared(address, file, handle.bytes);
  ::close(file);
  return status;
}

int hipIpcCloseMemHandle(void* address) { return hipFree(address); }

int hipMemcpyHtoDAsync(void* to, void* from, std::size_t bytes, void* stream) {
  return copy(to, from, bytes, stream, is_device_memory(to, bytes));
}

int hipMemcpyDtoHAsync(void* to, void* from, std::size_t bytes, void* stream) {
  return copy(to, from, bytes, stream, is_device_memory(from, bytes));
}

int hipMemcpyDtoDAsync(void* to, void* from, std::size_t bytes, void* stream) {
  const std::scoped_lock lock{driver().mutex};
  const auto variable = driver().variables.find(reinterpret_cast<std::uintptr_t>(to));
  const bool fits =
      variable != driver().variables.end() ? bytes <= variable->second : is_device_memory(to, bytes);
  return copy(to, from, bytes, stream, fits && is_device_memory(from, bytes));
}

int hipMemsetD8Async(void* to, unsigned char byte, std::size_t bytes, void* stream) {
  if (!is_device_memory(to, bytes)) return invalid_value;
  return enqueue(stream, [=] {
    // Dropping private pages zeroes them, which spares the tests the fills that only flush a cache.
    const auto start = reinterpret_cast<std::uintptr_t>(to);
    const bool drops = byte == 0 && bytes % (1 << 20) == 0 && current_device().memory.contains(start) &&
                       !driver().fine_grained.contains(start);
    if (drops) trace("zeroed " + std::to_string(bytes));
    if (!drops || ::madvise(to, bytes, MADV_DONTNEED) != 0) std::memset(to, byte, bytes);
  });
}

}  // extern "C"
#pragma GCC visibility pop
