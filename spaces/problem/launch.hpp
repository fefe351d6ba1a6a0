// A config's launch steps with every expression worked out for one problem. Only the caller's pointers
// and scalars are still open.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "spaces/expression/data_type.hpp"

namespace tb {

using Extent = std::array<std::uint32_t, 3>;

struct KernelArgument {
  enum class Source : std::uint8_t {
    constant,    // `value` is its bits; an absent tensor or an empty workspace part is a constant 0
    caller,      // `value` counts among the arguments that are from_caller
    workspace,   // `value` is an offset into the workspace
    tensor_map,  // `value` is an index into Launch::tensor_maps
  };
  Source source = Source::constant;
  std::uint32_t bytes = 8;
  std::uint64_t value = 0;
  std::uint64_t fallback = 0;  // for what a caller leaves off the end of its list
};

struct TensorMap {
  bool present = false;  // false: its `when` fails, and the kernel gets zeros
  KernelArgument tensor;
  DataType type = DataType::bf16;
  std::uint32_t rank = 0;
  std::array<std::uint64_t, 5> dims{};
  std::array<std::uint64_t, 4> strides{};
  std::array<std::uint32_t, 5> box{};
  std::uint32_t swizzle = 0;
  std::uint32_t l2_promotion = 0;
};

struct Step {
  std::size_t kernel = 0;  // an index into Variant::kernels
  Extent grid{1, 1, 1};
  Extent block{1, 1, 1};
  Extent cluster{1, 1, 1};
  std::uint32_t shared_bytes = 0;
  bool overlap = false;
  std::vector<KernelArgument> args;
  // If not empty, where each argument lies among the bytes of the kernel's parameters. The rest are zeros.
  std::vector<std::uint32_t> offsets;

  [[nodiscard]] std::int64_t blocks() const { return std::int64_t{grid[0]} * grid[1] * grid[2]; }
};

struct ByteRange {
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

// A tensor that is copied to one of Variant::constants before the steps.
struct ConstantCopy {
  KernelArgument tensor;
  std::size_t bytes = 0;
};

// A step has at most this many arguments and a variant this many maps, so a launch needs no allocation.
constexpr std::size_t max_kernel_arguments = 64;
constexpr std::size_t max_tensor_maps = 8;
constexpr std::size_t max_packed_bytes = 4096;

struct Launch {
  std::vector<Step> steps;  // without those that are skipped
  std::vector<TensorMap> tensor_maps;
  std::size_t workspace_bytes = 0;
  std::vector<ByteRange> zeroed;
  std::vector<ConstantCopy> constants;
};

// Every field as text, the same on every machine. Part of a trial's key.
std::string to_string(const Launch& launch);

}  // namespace tb
