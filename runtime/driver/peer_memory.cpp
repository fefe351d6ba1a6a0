#include "runtime/driver/peer_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <fstream>
#include <map>
#include <mutex>

#include "runtime/driver/gpu_device.hpp"
#include "spaces/support/descriptor.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/hash.hpp"

namespace tb {
namespace {

// Containers number their processes alike, so the namespace counts too.
PeerTicket ticket_of_this_process() {
  std::string boot;
  std::ifstream{"/proc/sys/kernel/random/boot_id"} >> boot;
  std::array<char, 64> space{};
  std::ignore = ::readlink("/proc/self/ns/pid", space.data(), space.size() - 1);
  return {.machine = hash_bytes(boot), .process = hash_bytes(space.data(), ::getpid())};
}

std::shared_ptr<void> map_file(Descriptor file, std::size_t bytes) {
  void* address =
      file ? ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0) : MAP_FAILED;
  if (address == MAP_FAILED) fail(ErrorKind::device, "sharing memory between ranks: {}", last_system_error());
  return {address, [bytes, kept = std::make_shared<Descriptor>(std::move(file))](void* start) {
            ::munmap(start, bytes);
          }};
}

void enable_peer(const GpuApi& api, int device) {
  int own = 0;
  api.check(api.current_ordinal(&own), "finding the current device");
  if (own == device) return;
  void* context = nullptr;
  if (api.backend == Backend::cuda) api.check(api.cuda_retain_context(&context, device), "finding a peer");
  const int status =
      api.backend == Backend::hip ? api.hip_enable_peer(device, 0) : api.cuda_enable_peer(context, 0);
  if (!api.succeeded(status) && status != gpu::peer_already_enabled)
    api.check(status, "reaching another device's memory");
}

}  // namespace

PeerMemory allocate_peer_memory(Backend backend, std::size_t bytes) {
  PeerMemory made{.ticket = ticket_of_this_process()};
  PeerTicket& ticket = made.ticket;
  ticket.bytes = bytes;
  if (backend == Backend::cpu) {
    Descriptor file{::memfd_create("tunebook-exchange", MFD_CLOEXEC)};
    fmt::format_to(ticket.handle.data(), "/proc/{}/fd/{}", ::getpid(), file.get());
    const bool sized = ::ftruncate(file.get(), static_cast<off_t>(bytes)) == 0;
    made.memory = map_file(sized ? std::move(file) : Descriptor{}, bytes);
    return made;
  }
  const GpuApi& api = gpu_api(backend);
  api.check(api.current_ordinal(&ticket.device), "finding the current device");
  api.check(backend == Backend::hip ? api.hip_allocate_with_flags(&ticket.address, bytes, hip::fine_grained)
                                    : api.allocate(&ticket.address, bytes),
            "allocating the ranks' exchange memory");
  made.memory = {ticket.address, [&api](void* own) { api.succeeded(api.release(own)); }};
  // Ranks in one process need no handle, so only others are told that there is none.
  if (gpu::MemoryHandle handle{}; api.succeeded(api.export_memory(&handle, ticket.address)))
    ticket.handle = handle.bytes;
  return made;
}

// They are kept, since streams are, and a driver has only so many queues to give them.
Device& device_for_rank(Backend backend, int index, int rank) {
  if (backend == Backend::cpu) return current_device(backend);
  static std::mutex mutex;
  static auto* const devices = new std::map<std::tuple<Backend, int, int>, std::shared_ptr<Device>>;
  const std::scoped_lock lock{mutex};
  auto& device = (*devices)[{backend, index, rank}];
  if (!device) device = gpu_with_own_stream(gpu_api(backend), index);
  return *device;
}

std::shared_ptr<void> reach_peer_memory(Backend backend, const PeerTicket& ticket) {
  const PeerTicket own = ticket_of_this_process();
  if (ticket.machine != own.machine) reject("a rank is on another machine, and peer memory ends at this one");
  if (backend == Backend::cpu)
    return map_file(Descriptor{::open(ticket.handle.data(), O_RDWR | O_CLOEXEC)}, ticket.bytes);
  const GpuApi& api = gpu_api(backend);
  if (ticket.process == own.process) {
    enable_peer(api, ticket.device);
    return {std::shared_ptr<void>{}, ticket.address};
  }
  if (ticket.handle == own.handle)
    fail(ErrorKind::device, "a rank's driver cannot share memory between processes");
  void* address = nullptr;
  api.check(api.import_memory(&address, {ticket.handle}, gpu::enable_peer_lazily),
            "reaching another process's memory");
  return {address, [&api](void* theirs) { api.succeeded(api.forget_memory(theirs)); }};
}

}  // namespace tb
