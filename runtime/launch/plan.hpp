// A config resolved for one context, shape and layout. The tuner checks and times candidates through this
// class, and applications launch winners through it, so what was measured is what ships.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/driver/device.hpp"
#include "runtime/launch/manifest.hpp"
#include "spaces/definition/config.hpp"
#include "spaces/problem/launch.hpp"

namespace tb {

// One for each argument that is from_caller: a tensor's address, or a scalar's bits from the low end.
union CallArgument {
  void* address;
  std::uint64_t bits;
};

// Rejects a step whose arguments are not the parameters of its kernel.
void check_signature(const std::string& name, std::span<const std::uint32_t> parameter_bytes,
                     const Step& step);

// A variant's code loaded on a device, with the named kernels looked up.
struct Program {
  Program(Device& on, std::string_view code, std::vector<std::string> kernel_names,
          std::vector<std::string> constant_names = {});
  Program(Device& on, std::string_view code, const Definition& definition, const Config& config)
      : Program(on, code, kernel_names(definition, config), definition.variants[config.variant].constants) {}

  Device& device;
  Manifest manifest;  // without its objects
  std::vector<std::unique_ptr<Module>> modules;
  std::vector<std::string> names;
  std::vector<Function> functions;
  std::vector<std::span<std::byte>> constants;
};

// Enqueues one algorithm of a vendor's library.
using LibraryCall =
    std::function<void(std::span<const CallArgument> arguments, void* workspace, Stream stream)>;

class Plan {
 public:
  // Throws over_limits if the device cannot launch a step, and rejects arguments that differ from the
  // kernel's own parameters.
  Plan(std::shared_ptr<const Program> program, Launch launch);
  // `launch` has no steps, and gives the size of the workspace.
  Plan(LibraryCall call, Launch launch) : library_call_(std::move(call)), launch_(std::move(launch)) {}

  [[nodiscard]] std::size_t workspace_bytes() const { return launch_.workspace_bytes; }
  [[nodiscard]] const Launch& steps() const { return launch_; }

  // Enqueues the steps. It checks nothing, and unless it calls a library, does not allocate, synchronize or
  // lock. Scalars that are left off the end of `arguments` have their defaults.
  void launch(std::span<const CallArgument> arguments, void* workspace, Stream stream) const;

 private:
  std::shared_ptr<const Program> program_;
  LibraryCall library_call_;  // in place of a program
  Launch launch_;
  std::uint64_t first_map_ = 0;  // its tensor maps are numbered from here, apart from every other plan's
};

}  // namespace tb
