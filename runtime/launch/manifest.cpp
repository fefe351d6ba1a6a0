#include "runtime/launch/manifest.hpp"

#include <charconv>
#include <limits>
#include <nlohmann/json.hpp>

#include "spaces/support/error.hpp"

namespace tb {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest::Kernel, symbol, object, threads, shared_bytes, cluster, overlap,
                                   arguments, hidden_pointers, scratch_bytes)

namespace {

constexpr std::string_view manifest_mark = " tunebook manifest 1\n";
constexpr std::size_t length_digits = 8;

[[noreturn]] void refuse_manifest(std::string_view cause) {
  fail(ErrorKind::failure, "a code object's manifest is damaged: {}", cause);
}

void complete_step(const Manifest::Kernel& kernel, Step& step, std::size_t& workspace_bytes) {
  const std::uint64_t columns = std::uint64_t{step.grid[0]} * kernel.cluster;
  const double scratch =
      static_cast<double>(kernel.scratch_bytes) * static_cast<double>(columns) * step.grid[1] * step.grid[2];
  if (columns > std::numeric_limits<std::int32_t>::max() || scratch > 0x1p52)
    fail(ErrorKind::over_limits, "the grid of kernel {} is too large", kernel.symbol);
  if (kernel.hidden_pointers > max_kernel_arguments ||
      kernel.arguments.size() + kernel.hidden_pointers > max_kernel_arguments)
    reject("kernel {} has more than the limit of {} arguments", kernel.symbol, max_kernel_arguments);
  step.grid[0] = static_cast<std::uint32_t>(columns);
  step.block = {kernel.threads, 1, 1};
  step.cluster = {kernel.cluster, 1, 1};
  step.shared_bytes = kernel.shared_bytes;
  step.overlap = step.overlap || kernel.overlap;

  std::vector<KernelArgument> arguments(kernel.arguments.size() + kernel.hidden_pointers);
  for (std::size_t index = 0; index < kernel.arguments.size(); ++index) {
    if (kernel.arguments[index] >= step.args.size())
      refuse_manifest("it names an argument that is not passed");
    arguments[index] = step.args[kernel.arguments[index]];
  }
  if (scratch > 0 && kernel.hidden_pointers > 0) {
    arguments[kernel.arguments.size()] = {KernelArgument::Source::workspace, 8, workspace_bytes};
    workspace_bytes += (static_cast<std::size_t>(scratch) + 255) / 256 * 256;
  }
  step.args = std::move(arguments);
}

}  // namespace

Manifest::Manifest(std::string_view code, const std::vector<std::string>& kernel_names,
                   std::vector<std::string> constant_names)
    : constants(std::move(constant_names)) {
  if (!code.ends_with(manifest_mark) || code.size() < manifest_mark.size() + length_digits) {
    objects = {code};
    for (const std::string& name : kernel_names) kernels.push_back({name});
    return;
  }
  code.remove_suffix(manifest_mark.size() + length_digits);
  std::size_t length = SIZE_MAX;
  std::from_chars(code.end(), code.end() + length_digits, length);
  if (length > code.size()) refuse_manifest("it is cut short");
  try {
    const auto json = nlohmann::json::parse(code.substr(code.size() - length));
    json.at("kernels").get_to(kernels);
    if (json.at("constants").size() < constants.size()) refuse_manifest("it lacks a constant");
    json.at("constants").get_to(constants);
    for (const std::size_t bytes : json.at("objects").get<std::vector<std::size_t>>()) {
      if (bytes > code.size()) refuse_manifest("it is cut short");
      objects.push_back(code.substr(0, bytes));
      code.remove_prefix(bytes);
    }
  } catch (const nlohmann::json::exception& error) {
    refuse_manifest(error.what());
  }
  if (kernels.size() != kernel_names.size()) refuse_manifest("it has other kernels than the definition");
  for (const Kernel& kernel : kernels) {
    if (!kernel.symbol.empty() && kernel.object >= objects.size()) refuse_manifest("it lacks a code object");
  }
}

std::string Manifest::code() const {
  std::string bytes;
  std::vector<std::size_t> sizes;
  for (const std::string_view object : objects) {
    bytes += object;
    sizes.push_back(object.size());
  }
  const std::string json =
      nlohmann::json{{"objects", sizes}, {"kernels", kernels}, {"constants", constants}}.dump();
  return bytes + fmt::format("{}{:0{}}{}", json, json.size(), length_digits, manifest_mark);
}

Launch Manifest::complete(Launch launch) const {
  for (Step& step : launch.steps) {
    if (kernels[step.kernel].threads > 0) complete_step(kernels[step.kernel], step, launch.workspace_bytes);
  }
  return launch;
}

Manifest::Kernel parse_manifest_kernel(std::string_view json) { return nlohmann::json::parse(json); }

}  // namespace tb
