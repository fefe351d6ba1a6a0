#include "runtime/launch/plan.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/launch/tensor_map_cache.hpp"
#include "spaces/support/error.hpp"

namespace tb {
namespace {

static_assert(std::endian::native == std::endian::little, "a narrow scalar is the start of its 64 bits");

constinit TensorMapCache tensor_map_cache;
std::atomic<std::uint64_t> tensor_maps_described = 1;

void check_resources(const std::string& name, const Function& function, const Step& step) {
  const std::int64_t threads = std::int64_t{step.block[0]} * step.block[1] * step.block[2];
  if (threads > function.max_threads) {
    fail(ErrorKind::over_limits, "a block has {} threads, and kernel {} allows {}", threads, name,
         function.max_threads);
  }
  if (step.shared_bytes > function.max_dynamic_shared) {
    fail(ErrorKind::over_limits,
         "a block asks for {} bytes of dynamic shared memory, and kernel {} leaves {}", step.shared_bytes,
         name, function.max_dynamic_shared);
  }
}

std::uint64_t value_of(const KernelArgument& argument, std::span<const CallArgument> arguments,
                       void* workspace) {
  switch (argument.source) {
    case KernelArgument::Source::caller:
      return argument.value < arguments.size() ? std::bit_cast<std::uint64_t>(arguments[argument.value])
                                               : argument.fallback;
    case KernelArgument::Source::workspace:
      return reinterpret_cast<std::uintptr_t>(workspace) + argument.value;
    default:
      return argument.value;
  }
}

void check_packing(const std::string& name, const Function& function, const Step& step) {
  const std::size_t size = function.argument_offsets.empty()
                               ? 0
                               : function.argument_offsets.back() + function.argument_bytes.back();
  if (size == 0 || size > max_packed_bytes)
    reject(
        "arguments at offsets need a GPU's kernel that declares 1 to {} bytes of parameters, and {} is none",
        max_packed_bytes, name);
  for (std::size_t index = 0; index < step.args.size(); ++index) {
    const std::size_t start = step.offsets[index];
    const std::size_t end = start + step.args[index].bytes;
    if (end > size)
      reject("the argument at {} ends past the {} bytes that kernel {} takes", start, size, name);
    if (std::ranges::count_if(step.offsets,
                              [&](std::size_t other) { return other >= start && other < end; }) > 1)
      reject("the argument at {} of kernel {} has {} bytes, and overlaps another", start, name, end - start);
  }
}

[[gnu::noinline]] void launch_packed(Device& device, const Function& function, const Step& step,
                                     std::span<void* const> values, Stream stream) {
  alignas(64) std::array<std::byte, max_packed_bytes> packed{};
  for (std::size_t index = 0; index < step.args.size(); ++index)
    std::memcpy(&packed[step.offsets[index]], values[index], step.args[index].bytes);
  std::array<void*, max_packed_bytes> parameters;
  std::ranges::transform(function.argument_offsets, parameters.begin(),
                         [&](std::uint32_t offset) { return &packed[offset]; });
  device.launch(function, step, parameters.data(), stream);
}

}  // namespace

void check_signature(const std::string& name, std::span<const std::uint32_t> parameter_bytes,
                     const Step& step) {
  if (!step.offsets.empty()) return;  // they need not be its parameters, one for one
  if (parameter_bytes.size() != step.args.size()) {
    reject("kernel {} has {} parameters, and the definition passes {} arguments", name,
           parameter_bytes.size(), step.args.size());
  }
  for (std::size_t index = 0; index < step.args.size(); ++index) {
    const KernelArgument& argument = step.args[index];
    const bool is_map = argument.source == KernelArgument::Source::tensor_map;
    const std::size_t bytes = is_map ? sizeof(EncodedTensorMap) : argument.bytes;
    if (parameter_bytes[index] != bytes) {
      reject("parameter {} of kernel {} has {} bytes, and the definition passes {}", index + 1, name,
             parameter_bytes[index], bytes);
    }
  }
}

Program::Program(Device& on, std::string_view code, std::vector<std::string> kernel_names,
                 std::vector<std::string> constant_names)
    : device(on), manifest(code, kernel_names, std::move(constant_names)), names(std::move(kernel_names)) {
  for (const std::string_view object : std::exchange(manifest.objects, {}))
    modules.push_back(on.load(object));
  for (const Manifest::Kernel& kernel : manifest.kernels)
    functions.push_back(kernel.symbol.empty() ? Function{} : modules[kernel.object]->function(kernel.symbol));
  for (const std::string& symbol : manifest.constants) constants.push_back(modules.at(0)->variable(symbol));
}

Plan::Plan(std::shared_ptr<const Program> program, Launch launch)
    : program_(std::move(program)),
      launch_(program_->manifest.complete(std::move(launch))),
      first_map_(tensor_maps_described.fetch_add(launch_.tensor_maps.size())) {
  for (std::size_t index = 0; index < launch_.constants.size(); ++index) {
    if (launch_.constants[index].bytes <= program_->constants.at(index).size()) continue;
    fail(ErrorKind::over_limits, "a __constant__ array has {} bytes, and its tensor has {}",
         program_->constants[index].size(), launch_.constants[index].bytes);
  }
  for (const Step& step : launch_.steps) {
    check_geometry(program_->device.info(), step);
    check_resources(program_->names[step.kernel], program_->functions[step.kernel], step);
    const auto& parameter_bytes = program_->functions[step.kernel].argument_bytes;
    if (!step.offsets.empty())
      check_packing(program_->names[step.kernel], program_->functions[step.kernel], step);
    if (!parameter_bytes.empty()) check_signature(program_->names[step.kernel], parameter_bytes, step);
  }
}

void Plan::launch(std::span<const CallArgument> arguments, void* workspace, Stream stream) const {
  if (library_call_) [[unlikely]]
    return library_call_(arguments, workspace, stream);
  Device& device = program_->device;
  std::array<EncodedTensorMap, max_tensor_maps> maps;
  for (std::size_t index = 0; index < launch_.tensor_maps.size(); ++index) {
    const TensorMap& map = launch_.tensor_maps[index];
    if (map.present) {
      const std::uint64_t address = value_of(map.tensor, arguments, workspace);
      tensor_map_cache.get({first_map_ + index, address}, maps[index], [&](EncodedTensorMap& encoded) {
        device.encode(map, reinterpret_cast<void*>(address), encoded);
      });
    } else {
      maps[index] = {};
    }
  }
  for (const ByteRange& range : launch_.zeroed) {
    device.fill(static_cast<std::byte*>(workspace) + range.offset, 0, range.bytes, stream);
  }
  for (std::size_t index = 0; index < launch_.constants.size(); ++index) {
    const auto& [tensor, bytes] = launch_.constants[index];
    device.copy(program_->constants[index].data(),
                reinterpret_cast<void*>(value_of(tensor, arguments, workspace)), bytes,
                Device::Direction::within_device, stream);
  }
  std::array<std::uint64_t, max_kernel_arguments> values;
  std::array<void*, max_kernel_arguments> pointers;
  for (const Step& step : launch_.steps) {
    for (std::size_t index = 0; index < step.args.size(); ++index) {
      const KernelArgument& argument = step.args[index];
      values[index] = value_of(argument, arguments, workspace);
      const bool is_map = argument.source == KernelArgument::Source::tensor_map;
      pointers[index] = is_map ? static_cast<void*>(&maps[argument.value]) : &values[index];
    }
    if (step.offsets.empty()) [[likely]] {
      device.launch(program_->functions[step.kernel], step, pointers.data(), stream);
    } else {
      launch_packed(device, program_->functions[step.kernel], step, pointers, stream);
    }
  }
}

}  // namespace tb
