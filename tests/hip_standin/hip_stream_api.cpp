// The stand-in's libamdhip64: modules, launches, streams, graphs and events.
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <list>
#include <utility>

#include "tests/hip_standin/driver.hpp"

using namespace standin;

namespace {

struct LoadedModule;

struct Function {
  const LoadedModule* owner;
  std::string name;
  const Kernel* kernel;
};

struct LoadedModule {
  std::shared_ptr<const Module> module;
  Device* device;
  std::list<Function> functions;
};

using Event = std::chrono::steady_clock::time_point;

bool is_broken(Device& device) {
  const char* marker = std::getenv("HIP_STANDIN_STAYS_BROKEN");
  if (marker == nullptr) return device.good_launches-- <= 0;
  if (device.good_launches-- == 0) ::mkdir(marker, 0700);
  return ::access(marker, F_OK) == 0;
}

void run(const Launch& launch, const std::string& name, Device& device) {
  if (!driver().fault.empty()) return;
  if (device.defect != Defect::none && is_broken(device)) {
    while (device.defect == Defect::hang) ::pause();
    return report_fault("the device is defective");
  }
  Allocations reachable = device.memory;
  for (const auto& [address, shared] : driver().fine_grained) {
    if (device.peers.contains(shared.device)) reachable[address] = shared.bytes;
  }
  const std::string fault = execute(launch, *device.target, reachable);
  if (!fault.empty()) report_fault(name + ": " + fault);
}

template <class T>
int destroy(void* handle) {
  delete static_cast<T*>(handle);
  return success;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int hipModuleLoadData(void** handle, const void* image) {
  if (const Status status = check_not_capturing(); status != success) return status;
  const CodeObject code = read_code_object(image);
  if (code.library.empty()) return invalid_image;
  if (code.elf_machine != current_device().target->elf_machine) return no_binary_for_gpu;
  try {
    return give<void*>(handle,
                       new LoadedModule{std::make_shared<Module>(code.library), &current_device(), {}});
  } catch (const std::exception&) {
    return invalid_image;
  }
}

int hipModuleUnload(void* handle) { return destroy<LoadedModule>(handle); }

int hipModuleGetFunction(void** function, void* handle, const char* name) {
  const std::scoped_lock lock{driver().mutex};
  auto& loaded = *static_cast<LoadedModule*>(handle);
  const auto found = loaded.module->kernels.find(name);
  if (found == loaded.module->kernels.end()) return not_found;
  return give<void*>(function, &loaded.functions.emplace_back(Function{&loaded, name, found->second}));
}

int hipModuleGetGlobal(void** address, std::size_t* bytes, void* handle, const char* name) {
  const std::scoped_lock lock{driver().mutex};
  const auto& variables = static_cast<LoadedModule*>(handle)->module->variables;
  const auto found = variables.find(name);
  if (found == variables.end()) return not_found;
  *bytes = driver().variables[found->second.begin] = found->second.bytes;
  return give(address, reinterpret_cast<void*>(found->second.begin));
}

int hipFuncGetAttribute(int* value, int attribute, void* handle) {
  const auto& function = *static_cast<const Function*>(handle);
  if (attribute == 0) return give(value, function.kernel->max_threads);
  return attribute == 1 ? give(value, function.owner->module->static_shared_bytes()) : invalid_value;
}

int hipModuleLaunchKernel(void* handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                          void** arguments, void** extra) {
  const auto& function = *static_cast<const Function*>(handle);
  const auto& [module, device, functions] = *function.owner;
  if (device != &current_device()) return invalid_device;
  const auto fits = [](std::uint64_t blocks, std::uint64_t threads) {
    return blocks * threads - 1 < 0xffffffff;
  };
  if (!fits(grid_x, block_x) || !fits(grid_y, block_y) || !fits(grid_z, block_z))
    return invalid_configuration;
  if (grid_y > 65536 || grid_z > 65536) return invalid_value;
  if (extra != nullptr || std::cmp_greater(block_x * block_y * block_z, function.kernel->max_threads) ||
      std::cmp_greater(shared_bytes + module->static_shared_bytes(), device->target->shared_bytes)) {
    return invalid_value;
  }
  Launch launch{module, function.kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes,
                {}};
  for (int i = 0; i < function.kernel->argument_count; ++i) {
    launch.arguments.emplace_back(static_cast<const char*>(arguments[i]), function.kernel->argument_bytes[i]);
  }
  return enqueue(stream, [launch, name = function.name, on = device] { run(launch, name, *on); });
}

// For the stand-ins of the BLAS libraries, whose kernels are host code.
int standin_enqueue(void* stream, const std::function<void()>& work) { return enqueue(stream, work); }
int standin_load_kernel() { return check_not_capturing(); }
bool standin_is_capturing() { return thread_capture() != nullptr; }

int hipStreamCreateWithFlags(void** stream, unsigned /*flags*/) {
  const std::scoped_lock lock{driver().mutex};
  return give<void*>(stream, &driver().streams.emplace_back());
}

int hipStreamSynchronize(void* stream) {
  if (auto* own = static_cast<Stream*>(stream); own != nullptr && own->capturing) {
    own->invalidated = true;
    return capture_unsupported;
  }
  return enqueue(stream, [] {});
}

int hipStreamIsCapturing(void* stream, int* status) {
  const auto* own = static_cast<const Stream*>(stream);
  return give(status, own == nullptr || !own->capturing ? 0 : own->invalidated ? 2 : 1);
}

int hipStreamBeginCapture(void* stream, int /*mode*/) {
  auto* own = static_cast<Stream*>(stream);
  if (own == nullptr) return capture_unsupported;
  if (own->capturing) return illegal_state;
  *own = {.capturing = true};
  return give(&thread_capture(), own);
}

int hipStreamEndCapture(void* stream, void** graph) {
  auto* own = static_cast<Stream*>(stream);
  if (own == nullptr || !own->capturing) return illegal_state;
  Stream ended = std::exchange(*own, {});
  thread_capture() = nullptr;
  return ended.invalidated ? capture_invalidated : give<void*>(graph, new Graph{std::move(ended.graph)});
}

int hipThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, thread_capture_mode());
  return success;
}

int hipGraphInstantiateWithFlags(void** executable, void* graph, unsigned long long /*flags*/) {
  return give<void*>(executable, new Graph{*static_cast<const Graph*>(graph)});
}

int hipGraphLaunch(void* executable, void* stream) {
  for (const auto& work : *static_cast<const Graph*>(executable)) enqueue(stream, work);
  return success;
}

int hipGraphDestroy(void* graph) { return destroy<Graph>(graph); }
int hipGraphExecDestroy(void* executable) { return destroy<Graph>(executable); }

int hipEventCreateWithFlags(void** event, unsigned /*flags*/) { return give<void*>(event, new Event); }

int hipEventRecord(void* event, void* stream) {
  return enqueue(stream, [event] { *static_cast<Event*>(event) = Event::clock::now(); });
}

int hipEventElapsedTime(float* ms, void* start, void* end) {
  const std::chrono::duration<float, std::milli> elapsed =
      *static_cast<Event*>(end) - *static_cast<Event*>(start);
  return give(ms, elapsed.count());
}

}  // extern "C"
#pragma GCC visibility pop
