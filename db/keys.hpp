// Makes the rows whose keys are derived from content.
#pragma once

#include "db/rows.hpp"
#include "spaces/problem/problem.hpp"

namespace tb {

DefinitionRow definition_row(const Definition& definition);
DeviceRow device_row(const DeviceInfo& device);
ConfigRow config_row(const Definition& definition, const Config& config);
KernelRow kernel_row(const std::string& definition_id, const Problem& problem, const Config& config,
                     const std::string& code_id);

// "BLOCK=64 UNROLL=2", as KernelRow::macros.
std::string macros_key(const Macros& macros);

}  // namespace tb
