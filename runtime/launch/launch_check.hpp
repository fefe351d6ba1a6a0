// TUNEBOOK_CHECK: runs the reference beside a launch, on the caller's own data, and compares on the host.
// It allocates and synchronizes, so it is for finding a fault and not for serving.
#pragma once

#include <functional>

#include "runtime/launch/plan.hpp"
#include "spaces/problem/problem.hpp"

namespace tb {

// Calls `launch` once. Returns the first element beyond the operator's tolerance, if there is one.
std::optional<std::string> launch_and_check(Device& device, const Problem& problem, const Plan& reference,
                                            std::span<const CallArgument> arguments, Stream stream,
                                            const std::function<void()>& launch);

}  // namespace tb
