#include "tuner/compile/amd.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <vector>

#include "runtime/driver/amd_code_object.hpp"
#include "runtime/driver/library.hpp"
#include "spaces/support/error.hpp"

namespace tb {
namespace {

// The compiler behind hipRTC is comgr. Empty if it cannot be asked.
std::vector<std::string> known_targets() {
  using namespace std::string_view_literals;
  int (*count_isas)(std::size_t*) = nullptr;
  int (*name_isa)(std::size_t, const char**) = nullptr;
  try {
    const Library comgr{Backend::hip, "libamd_comgr", std::array{"3"sv, "2"sv}};
    comgr.bind(count_isas, "amd_comgr_get_isa_count");
    comgr.bind(name_isa, "amd_comgr_get_isa_name");
  } catch (const Error&) {
    return {};
  }
  std::vector<std::string> targets;
  std::size_t count = 0;
  count_isas(&count);
  for (std::size_t index = 0; index < count; ++index) {
    const char* name = nullptr;  // amdgcn-amd-amdhsa--gfx942
    if (name_isa(index, &name) != 0) continue;
    const std::string_view isa = name;
    targets.emplace_back(isa.substr(isa.rfind("--") + 2));
  }
  return targets;
}

}  // namespace

void check_amd_target(const std::string& target) {
  static const std::vector<std::string> targets = known_targets();
  if (targets.empty() || std::ranges::count(targets, target) != 0) return;
  reject("the installed hipRTC does not know the target {}; set ROCM_PATH to a newer ROCm{}", target,
         target == "gfx950" ? " (7.0 or later)" : "");
}

void describe_amd_result(Compiled& compiled) {
  if (compiled.object.empty()) {
    const std::size_t at = compiled.log.find("local memory (");  // "... (66000) exceeds limit (65536) in ..."
    if (at != std::string::npos)
      compiled.over_limits = compiled.log.substr(at, compiled.log.find('\n', at) - at);
    return;
  }
  const AmdCodeObject object = read_amd_code_object(compiled.object);
  compiled.object_version = object.version;
  compiled.needs_driver = object.needs_runtime();
  std::vector<std::string> entries;
  entries.reserve(object.kernels.size());
  for (const auto& [name, kernel] : object.kernels) {  // symbols need no escapes
    entries.push_back(fmt::format(
        R"("{}":{{"registers":{},"scalar_registers":{},"spilled_registers":{},"shared_bytes":{},"scratch_bytes":{},"max_threads":{}}})",
        name, kernel.registers, kernel.scalar_registers, kernel.spilled_registers, kernel.shared_bytes,
        kernel.scratch_bytes, kernel.max_threads));
  }
  compiled.resources = fmt::format("{{{}}}", fmt::join(entries, ","));
}

}  // namespace tb
