// What an AMD code object says about its kernels, from the MessagePack in its AMDGPU ELF note. It needs no
// device, and tells what HIP does not: the sizes of a kernel's parameters.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tb {

struct AmdKernel {
  std::int64_t registers = 0;  // a lane; on CDNA2 and later this includes the accumulators
  std::int64_t scalar_registers = 0;
  std::int64_t shared_bytes = 0;   // static LDS
  std::int64_t scratch_bytes = 0;  // a lane; a kernel can have some without spilling
  std::int64_t spilled_registers = 0;
  std::int64_t max_threads = 0;
  std::vector<std::uint32_t> argument_bytes;  // without the hidden ones
  std::vector<std::uint32_t> argument_offsets;
};

struct AmdCodeObject {
  std::int64_t version = 0;
  std::map<std::string, AmdKernel> kernels;

  // The oldest HIP that loads this version, as hipRuntimeGetVersion counts.
  [[nodiscard]] std::int64_t needs_runtime() const { return version >= 6 ? 60'300'000 : 0; }
};

// Throws if `bytes` is no such object.
AmdCodeObject read_amd_code_object(std::string_view bytes);

}  // namespace tb
