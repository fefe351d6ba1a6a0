// What only a compiler knows about a variant's code: the symbols that C++ names became, and how a Triton
// kernel must be launched. It is stored with the code, after the ELF files, so it goes wherever that does:
//
//     | code objects | JSON | a line with the JSON's length in 8 digits, and a mark |
//
// Code that has nothing to add is a bare ELF file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "spaces/problem/launch.hpp"

namespace tb {

struct Manifest {
  struct Kernel {
    std::string symbol;  // empty if it was left out, since no step runs it
    std::size_t object = 0;
    // The rest count only if `threads` is set.
    std::uint32_t threads = 0;
    std::uint32_t shared_bytes = 0;
    std::uint32_t cluster = 1;  // blocks for each one of the step's grid
    bool overlap = false;
    std::vector<std::size_t> arguments;  // those of the step's that did not become constants
    std::size_t hidden_pointers = 0;     // they follow; the first is to scratch, and the others are null
    std::uint64_t scratch_bytes = 0;     // for each block
  };

  // Of `code`, which must outlive it. A bare object's symbols are the names that are given.
  Manifest(std::string_view code, const std::vector<std::string>& kernel_names,
           std::vector<std::string> constant_names = {});
  Manifest() = default;

  [[nodiscard]] std::string code() const;  // the objects, and then all else
  // Adds to the steps what the compiler has decided.
  [[nodiscard]] Launch complete(Launch launch) const;

  std::vector<std::string_view> objects;
  std::vector<Kernel> kernels;         // one for each of Variant::kernels
  std::vector<std::string> constants;  // the symbol of each of Variant::constants
};

// From the JSON object that is stored for it.
Manifest::Kernel parse_manifest_kernel(std::string_view json);

}  // namespace tb
