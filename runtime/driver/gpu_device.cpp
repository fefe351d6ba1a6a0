#include "runtime/driver/gpu_device.hpp"

#include <bit>
#include <map>
#include <mutex>

#include "runtime/driver/amd_code_object.hpp"
#include "spaces/support/error.hpp"

namespace tb {
namespace {

class GpuModule final : public Module {
 public:
  GpuModule(const GpuApi& api, const DeviceInfo& device, std::string_view code)
      : api_(api), device_(device), code_(code) {
    if (api_.backend == Backend::hip) amd_kernels_ = read_amd_code_object(code_).kernels;
    const RelaxedCapture relaxed{api_};
    api_.check(api_.module_load(&handle_, code_.data()), "loading a code object");
  }
  GpuModule(const GpuModule&) = delete;
  ~GpuModule() override { api_.succeeded(api_.module_unload(handle_)); }

  Function function(const std::string& name) override {
    const RelaxedCapture relaxed{api_};
    void* handle = nullptr;
    const int status = api_.module_function(&handle, handle_, name.c_str());
    if (!api_.succeeded(status) && status == gpu::symbol_not_found)
      reject("the source has no extern \"C\" __global__ function {}", name);
    api_.check(status, "finding a kernel");
    int threads = 0;
    int static_shared = 0;
    api_.check(api_.function_attribute(&threads, gpu::function_max_threads, handle),
               "reading a kernel's limits");
    api_.check(api_.function_attribute(&static_shared, gpu::function_static_shared, handle),
               "reading a kernel's limits");
    Function function{handle, threads, device_.shared_memory - static_shared, {}};
    if (api_.backend == Backend::cuda) finish_cuda_function(handle, function);
    if (const auto amd = amd_kernels_.find(name); amd != amd_kernels_.end()) {
      function.argument_bytes = amd->second.argument_bytes;
      function.argument_offsets = amd->second.argument_offsets;
      function.max_threads = amd->second.max_threads;  // HIP would launch past a kernel's bounds
    }
    return function;
  }

  std::span<std::byte> variable(const std::string& name) override {
    const RelaxedCapture relaxed{api_};
    void* address = nullptr;
    std::size_t bytes = 0;
    const int status = api_.module_variable(&address, &bytes, handle_, name.c_str());
    if (!api_.succeeded(status) && status == gpu::symbol_not_found)
      reject("the code has no __constant__ array {}", name);
    api_.check(status, "finding a __constant__ array");
    return {static_cast<std::byte*>(address), bytes};
  }

 private:
  void finish_cuda_function(void* handle, Function& function) const {
    api_.check(api_.cuda_set_function_attribute(handle, cuda::function_max_dynamic_shared,
                                                static_cast<int>(function.max_dynamic_shared)),
               "raising a kernel's shared memory");
    if (device_.sm >= 90) {
      api_.check(api_.cuda_set_function_attribute(handle, cuda::function_large_clusters, 1),
                 "allowing large clusters");
    }
    std::size_t offset = 0;
    std::size_t bytes = 0;
    while (api_.cuda_parameter_info != nullptr &&
           api_.cuda_parameter_info(handle, function.argument_bytes.size(), &offset, &bytes) ==
               gpu::success) {
      function.argument_bytes.push_back(static_cast<std::uint32_t>(bytes));
      function.argument_offsets.push_back(static_cast<std::uint32_t>(offset));
    }
  }

  const GpuApi& api_;
  const DeviceInfo& device_;
  std::string code_;  // a driver that loads lazily reads it later
  std::map<std::string, AmdKernel> amd_kernels_;
  void* handle_ = nullptr;
};

// CUtensorMapDataType. Only a type's width matters to a copy.
int tensor_map_type(DataType type) {
  switch (bits_of(type)) {
    case 16:
      return type == DataType::bf16 ? 9 : 6;
    case 32:
      return type == DataType::f32 ? 7 : 3;
    case 64:
      return 5;
    default:
      return 0;
  }
}

class GpuDevice final : public Device {
 public:
  GpuDevice(const GpuApi& api, int index) : api_(api), index_(index), info_(describe_gpu(api, index)) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] std::string address() const override { return gpu_address(api_, index_); }

  [[nodiscard]] std::int64_t driver_version() const override {
    int version = 0;
    api_.check(api_.driver_version(&version), "reading the driver's version");
    return version;
  }

  std::unique_ptr<Module> load(std::string_view code) override {
    return std::make_unique<GpuModule>(api_, info_, code);
  }

  void launch(const Function& function, const Step& step, void** arguments, Stream stream) override {
    void* handle = const_cast<void*>(function.handle);
    const auto& [grid, block, cluster] = std::tie(step.grid, step.block, step.cluster);
    const bool clustered = cluster != Extent{1, 1, 1};
    const bool overlapped = step.overlap && info_.sm >= 90;
    if (!clustered && !overlapped) {
      api_.check(api_.launch(handle, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                             step.shared_bytes, stream.handle, arguments, nullptr),
                 "launching a kernel");
      return;
    }
    std::array<cuda::LaunchAttribute, 2> attributes{};
    unsigned count = 0;
    if (clustered)
      attributes[count++] = {cuda::LaunchAttribute::cluster, {cluster[0], cluster[1], cluster[2]}};
    if (overlapped) attributes[count++] = {cuda::LaunchAttribute::overlap, {1}};
    const cuda::LaunchConfig config{{grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]},
                                    step.shared_bytes,           stream.handle,
                                    attributes.data(),           count};
    api_.check(api_.cuda_launch(&config, handle, arguments, nullptr), "launching a kernel");
  }

  void encode(const TensorMap& map, void* address, EncodedTensorMap& encoded) override {
    if (info_.sm < 90) fail(ErrorKind::over_limits, "{} has no tensor maps", info_.target);
    static constexpr std::array<std::uint32_t, 5> every_element{1, 1, 1, 1, 1};
    // The enums count doublings: swizzles of 32, 64 and 128 bytes, promotions of 64, 128 and 256.
    const auto swizzle = static_cast<int>(std::bit_width(map.swizzle / 32));
    const auto promotion = static_cast<int>(std::bit_width(map.l2_promotion / 64));
    api_.check(api_.cuda_encode_tensor_map(&encoded, tensor_map_type(map.type), map.rank, address,
                                           map.dims.data(), map.strides.data(), map.box.data(),
                                           every_element.data(), 0, swizzle, promotion, 0),
               "encoding a tensor map");
  }

  void fill(void* address, std::uint8_t byte, std::size_t bytes, Stream stream) override {
    if (bytes > 0) api_.check(api_.fill(address, byte, bytes, stream.handle), "filling memory");
  }

  [[nodiscard]] Memory memory() const override {
    Memory memory;
    api_.check(api_.memory_info(&memory.free, &memory.total), "reading the free memory");
    return memory;
  }

  void* allocate(std::size_t bytes) override {
    void* address = nullptr;
    if (bytes > 0) api_.check(api_.allocate(&address, bytes), "allocating device memory");
    return address;
  }

  void release(void* address) noexcept override {
    if (address != nullptr) api_.succeeded(api_.release(address));
  }

  void copy(void* to, const void* from, std::size_t bytes, Direction direction, Stream stream) override {
    if (bytes == 0) return;
    const auto call = direction == Direction::to_device ? api_.copy_to_device
                      : direction == Direction::to_host ? api_.copy_to_host
                                                        : api_.copy_within;
    api_.check(call(to, const_cast<void*>(from), bytes, stream.handle), "copying memory");
    if (direction != Direction::within_device) synchronize(stream);
  }

  Stream own_stream() override {
    std::call_once(stream_made_, [this] {
      api_.check(api_.stream_create(&stream_.handle, gpu::stream_non_blocking), "creating a stream");
    });
    return stream_;
  }

  void synchronize(Stream stream) override {
    api_.check(api_.stream_synchronize(stream.handle), "running on the device");
  }

  bool is_capturing(Stream stream) override {
    int status = 0;
    return !api_.succeeded(api_.stream_is_capturing(stream.handle, &status)) || status != 0;
  }

  Work record(const Work& work, Stream stream) override {
    void* graph = nullptr;
    api_.check(api_.capture_begin(stream.handle, gpu::capture_thread_local), "starting a capture");
    try {
      work();
    } catch (...) {
      if (api_.succeeded(api_.capture_end(stream.handle, &graph))) api_.graph_destroy(graph);
      throw;
    }
    api_.check(api_.capture_end(stream.handle, &graph), "ending a capture");
    const std::shared_ptr<void> graph_owner{graph, api_.graph_destroy};
    void* executable = nullptr;
    api_.check(api_.graph_instantiate(&executable, graph, 0), "instantiating a graph");
    return [this, stream, graph_owner, owner = std::shared_ptr<void>{executable, api_.executable_destroy}] {
      api_.check(api_.graph_launch(owner.get(), stream.handle), "launching a graph");
    };
  }

  std::vector<double> time(std::span<const Work> parts, Stream stream) override {
    const std::scoped_lock lock{events_mutex_};
    while (events_.size() <= parts.size()) {
      void* event = nullptr;
      api_.check(api_.event_create(&event, 0), "creating an event");
      events_.push_back(event);
    }
    for (std::size_t index = 0; index <= parts.size(); ++index) {
      api_.check(api_.event_record(events_[index], stream.handle), "recording an event");
      if (index < parts.size()) parts[index]();
    }
    synchronize(stream);
    std::vector<double> times;
    for (std::size_t index = 0; index < parts.size(); ++index) {
      float ms = 0;
      api_.check(api_.event_elapsed(&ms, events_[index], events_[index + 1]), "reading an event");
      times.push_back(1000.0 * ms);
    }
    return times;
  }

 private:
  const GpuApi& api_;
  int index_;
  DeviceInfo info_;
  std::once_flag stream_made_;
  Stream stream_;
  std::mutex events_mutex_;
  std::vector<void*> events_;
};

// CUDA numbers its contexts for the life of the process, while their addresses are reused. HIP has one
// context a device.
std::uint64_t current_context(const GpuApi& api) {
  if (api.backend == Backend::hip) {
    int index = 0;
    api.check(api.current_ordinal(&index), "finding the current device");
    return static_cast<std::uint64_t>(index);
  }
  unsigned long long id = 0;
  if (api.cuda_context_id(nullptr, &id) != gpu::success) {
    select_gpu(api, 0);  // as CUDA's runtime does for a new thread
    api.check(api.cuda_context_id(nullptr, &id), "finding the current context");
  }
  return id;
}

}  // namespace

void select_gpu(const GpuApi& api, int index) {
  if (api.backend == Backend::hip) {
    api.check(api.hip_set_device(index), "selecting a device");
    return;
  }
  void* context = nullptr;
  api.check(api.cuda_retain_context(&context, index), "creating a context");
  api.check(api.cuda_set_context(context), "selecting a context");
}

std::shared_ptr<Device> gpu_with_own_stream(const GpuApi& api, int index) {
  return std::make_shared<GpuDevice>(api, index);
}

Device& current_gpu(const GpuApi& api) {
  using Key = std::pair<Backend, std::uint64_t>;
  thread_local Key last_key;
  thread_local Device* last_device = nullptr;
  const Key key{api.backend, current_context(api)};
  if (last_device != nullptr && key == last_key) return *last_device;

  static std::mutex mutex;
  static auto* const devices = new std::map<Key, GpuDevice>;  // outlives static destructors
  int index = 0;
  api.check(api.current_ordinal(&index), "finding the current device");
  const std::scoped_lock lock{mutex};
  last_device = &devices->try_emplace(key, api, index).first->second;
  last_key = key;
  return *last_device;
}

}  // namespace tb
