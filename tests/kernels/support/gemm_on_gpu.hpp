// The checks of gemm's portable and AMD variants, for a real GPU and for the stand-in alike. Each returns the
// first fault, or nothing.
#pragma once

#include "tests/kernels/support/gemm_cases.hpp"

namespace tb::test {

// One member of gemm_family() on one of `plain`, `reference`, `tiled`, `ping_pong`, `scaled`, `skinny` and
// `dot`, at a shape that fills no tile.
std::string check_family_member(Rig& rig, std::string_view variant, int member, int configs = 1);

// The same on `tiled`, with odd sizes, odd strides and misaligned tensors.
std::string check_ragged_family_member(Rig& rig, int member);

// Whether the variant is meant to run that member on the device.
bool serves(const DeviceInfo& device, std::string_view variant, int member);

}  // namespace tb::test
