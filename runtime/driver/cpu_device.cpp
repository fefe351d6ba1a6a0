#include "runtime/driver/cpu_device.hpp"

#include <dlfcn.h>
#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "runtime/driver/cpu_facts.hpp"
#include "runtime/driver/thread_pool.hpp"
#include "spaces/support/descriptor.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/fork_guard.hpp"

namespace tb {
namespace {

// What a CPU code object exports for each kernel, as `tunebook_kernel_NAME` (kernels/prelude/cpu.h).
// Databases hold such code, so this never changes.
struct CpuKernel {
  void (*run)(void** arguments, const std::uint32_t* grid, const std::uint32_t* block,
              std::uint64_t first_block, std::uint64_t end_block);
  const std::uint32_t* argument_bytes;  // ends with 0
};

// Likewise for a __constant__ array.
struct CpuVariable {
  std::byte* address;
  std::size_t bytes;
};

// The loader knows a library by its path, which here holds a descriptor's number. So the descriptor stays
// open for as long as the library is loaded, or the number's next user would get this one's kernels.
class CpuModule final : public Module {
 public:
  explicit CpuModule(std::string_view code)
      : file_(::memfd_create("tunebook-kernel", MFD_CLOEXEC)),
        path_(fmt::format("/proc/self/fd/{}", file_.get())) {
    if (!file_ || !file_.write_all(code))
      fail(ErrorKind::device, "loading CPU code: {}", last_system_error());
    handle_ = ::dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ == nullptr) fail(ErrorKind::device, "loading CPU code: {}", ::dlerror());
  }
  CpuModule(const CpuModule&) = delete;
  ~CpuModule() override {
    const ForkGuard no_fork;
    ::dlclose(handle_);
    if (::dlopen(path_.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr) file_.release();
  }

  Function function(const std::string& name) override {
    const auto* kernel = static_cast<const CpuKernel*>(::dlsym(handle_, ("tunebook_kernel_" + name).c_str()));
    if (kernel == nullptr) reject("the source has no extern \"C\" __global__ function {}", name);
    Function function{kernel, std::numeric_limits<std::int64_t>::max(), 0, {}};
    for (const auto* bytes = kernel->argument_bytes; *bytes != 0; ++bytes) {
      function.argument_bytes.push_back(*bytes);
    }
    return function;
  }

  std::span<std::byte> variable(const std::string& name) override {
    const auto* found = static_cast<const CpuVariable*>(::dlsym(handle_, name.c_str()));
    if (found == nullptr) reject("the code has no __constant__ array {}", name);
    return {found->address, found->bytes};
  }

 private:
  Descriptor file_;
  std::string path_;
  void* handle_ = nullptr;
};

class CpuDevice final : public Device {
 public:
  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] std::string address() const override { return "cpu"; }
  [[nodiscard]] std::int64_t driver_version() const override { return 0; }

  std::unique_ptr<Module> load(std::string_view code) override {
    std::call_once(pool_made_,
                   [this] { pool_ = new ThreadPool{static_cast<unsigned>(info_.compute_units)}; });
    return std::make_unique<CpuModule>(code);
  }

  void launch(const Function& function, const Step& step, void** arguments, Stream /*stream*/) override {
    const struct Call {
      const CpuKernel* kernel;
      const Step& step;
      void** arguments;
    } call{static_cast<const CpuKernel*>(function.handle), step, arguments};
    const auto run = [](const void* context, std::uint64_t first, std::uint64_t end) {
      const auto& [kernel, geometry, values] = *static_cast<const Call*>(context);
      kernel->run(values, geometry.grid.data(), geometry.block.data(), first, end);
    };
    pool_->run({run, &call, std::uint64_t{step.grid[0]} * step.grid[1] * step.grid[2]});
  }

  void encode(const TensorMap& /*map*/, void* /*address*/, EncodedTensorMap& /*encoded*/) override {
    fail(ErrorKind::over_limits, "the CPU has no tensor maps");
  }

  void fill(void* address, std::uint8_t byte, std::size_t bytes, Stream /*stream*/) override {
    if (bytes > 0) std::memset(address, byte, bytes);
  }

  [[nodiscard]] Memory memory() const override { return host_memory(); }

  void* allocate(std::size_t bytes) override {
    constexpr std::size_t huge_page = std::size_t{2} << 20;
    void* address = nullptr;
    if (bytes > 0 && ::posix_memalign(&address, bytes < huge_page ? 256 : huge_page, bytes) != 0) {
      fail(ErrorKind::out_of_memory, "cannot allocate {} bytes", bytes);
    }
    if (bytes >= huge_page) ::madvise(address, bytes, MADV_HUGEPAGE);
    return address;
  }

  void release(void* address) noexcept override { std::free(address); }

  void copy(void* to, const void* from, std::size_t bytes, Direction /*direction*/,
            Stream /*stream*/) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  Stream own_stream() override { return {}; }
  void synchronize(Stream /*stream*/) override {}
  bool is_capturing(Stream /*stream*/) override { return false; }
  Work record(const Work& work, Stream /*stream*/) override { return work; }

  std::vector<double> time(std::span<const Work> parts, Stream /*stream*/) override {
    std::vector<double> times;
    for (const Work& part : parts) {
      const auto start = std::chrono::steady_clock::now();
      part();
      times.push_back(
          std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
    }
    return times;
  }

 private:
  DeviceInfo info_ = describe_cpu();
  std::once_flag pool_made_;
  ThreadPool* pool_ = nullptr;
};

}  // namespace

Device& cpu_device() {
  static std::atomic<Device*> made = nullptr;
  if (Device* device = made) return *device;
  const ForkGuard no_fork;
  static auto* const device = new CpuDevice;  // outlives static destructors, as its threads do
  return *(made = device);
}

}  // namespace tb
