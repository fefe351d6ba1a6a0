// Turns a Unit into a code object. A compiler may crash or hold a global lock, and writes to the current
// folder, so these run only in worker processes.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/launch/manifest.hpp"
#include "tuner/compile/unit.hpp"

namespace tb {

struct Compiled {
  std::string object;  // empty if the source has errors
  std::string log;
  std::int64_t object_version = 0;
  std::int64_t needs_driver = 0;  // as Device::driver_version counts
  std::string resources = "{}";   // JSON: registers, shared memory and scratch of each function
  std::string over_limits;        // why no block of it could start, if none could
};

class Compiler {
 public:
  virtual ~Compiler() = default;
  // Names the compiler and its exact build; part of every code object's id.
  [[nodiscard]] virtual std::string identity() const = 0;
  virtual Compiled compile(const Unit& unit) = 0;
};

// Adds a manifest to code whose kernels and __constant__ arrays have these symbols.
inline void add_symbols(Compiled& compiled, const std::vector<std::string>& kernels,
                        const std::vector<std::string>& constants) {
  if (!compiled.object.empty() && !kernels.empty())
    compiled.object = Manifest{compiled.object, kernels, constants}.code();
}

// These throw an Error that says why there is none.
std::unique_ptr<Compiler> make_host_compiler();
std::unique_ptr<Compiler> make_rtc_compiler(Backend backend);

inline std::unique_ptr<Compiler> make_compiler(Backend backend) {
  return backend == Backend::cpu ? make_host_compiler() : make_rtc_compiler(backend);
}

}  // namespace tb
