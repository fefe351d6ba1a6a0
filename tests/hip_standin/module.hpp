// A stand-in code object is an AMDGPU ELF file with a real metadata note, so that the tuner reads it as it
// reads hipRTC's. Its code is a section that holds a shared library for the host.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tests/hip_standin/abi.hpp"

namespace standin {

struct Range {
  std::uintptr_t begin = 0;
  std::size_t bytes = 0;

  [[nodiscard]] bool holds(std::uintptr_t address, std::size_t count) const {
    return address - begin < bytes && count <= bytes - (address - begin);
  }
};

// The host library, loaded. Throws std::runtime_error if it does not load.
class Module {
 public:
  explicit Module(std::string_view library);
  Module(const Module&) = delete;
  ~Module();

  [[nodiscard]] int static_shared_bytes() const;  // of all kernels together

  State* state = nullptr;
  std::map<std::string, const Kernel*, std::less<>> kernels;
  std::map<std::string, Range, std::less<>> variables;  // those that hipRTC was asked to name
  Range image;                                          // constants and __device__ variables
  std::vector<Range> shared;                            // the __shared__ variables
  Range shared_area;                                    // those and the gaps between them
  std::uintptr_t dynamic_shared = 0;

 private:
  int descriptor_;  // stays open: the loader takes a reused /proc/self/fd path for the same library
  void* handle_ = nullptr;
};

struct CodeObject {
  unsigned elf_machine = 0;
  std::string_view library;  // empty if the stand-in did not make it
};
CodeObject read_code_object(const void* image);

}  // namespace standin
