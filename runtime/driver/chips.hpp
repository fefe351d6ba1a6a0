// What is known of each chip beyond what its driver reports, and which code runs where.
#pragma once

#include <string>
#include <string_view>

#include "spaces/definition/device_info.hpp"

namespace tb {

// "gfx942:sramecc+:xnack-" gives "gfx942". Code is compiled for any setting of the features, so they are
// no part of a key.
std::string without_features(std::string_view target);

// Fills in the dies, the last-level cache and the rough peaks of a GPU whose driver gave the rest.
void complete_gpu_facts(DeviceInfo& device);

// A typical device of a target, without a name, for compiling with no device present. Rejects an unknown
// target.
DeviceInfo typical_device(std::string_view target);

// Whether winners of one are exact on the other. An AMD card's name comes from a file that ROCm's
// installations differ in or lack, so there only a differing model number, as of MI300X and MI325X, tells two
// devices of one target and size apart.
bool is_same_model(const DeviceInfo& one, const DeviceInfo& other);

// Whether code compiled for `target` runs on `device`.
bool runs_on(std::string_view target, const DeviceInfo& device);

// "NVIDIA H100 80GB HBM3 (sm_90a, 132 compute units)"
std::string describe(const DeviceInfo& device);

}  // namespace tb
