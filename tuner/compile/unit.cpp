#include "tuner/compile/unit.hpp"

#include <algorithm>
#include <sstream>

#include "spaces/definition/arguments_header.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/hash.hpp"
#include "spaces/support/text.hpp"
#include "tuner/files.hpp"
#include "tuner/trial/harness.hpp"

namespace tb {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_source_bytes = std::size_t{16} << 20;
constexpr std::string_view standard_prelude = "kernels/prelude/standard.h";

// What an #include line names, with its quotes or brackets; empty for any other line.
std::string_view included_name(std::string_view line) {
  for (const std::string_view word : {"#", "include"}) {
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    if (!line.starts_with(word)) return {};
    line.remove_prefix(word.size());
  }
  const auto open = line.find_first_of("\"<");
  const auto close = open == std::string_view::npos ? open : line.find_first_of("\">", open + 1);
  return close == std::string_view::npos ? std::string_view{} : line.substr(open, close + 1 - open);
}

// What these declare is predefined on every target, and the run-time compilers may not have the files.
bool is_runtime_header(std::string_view name) {
  return name == "hip/hip_runtime.h" || name == "cuda_runtime.h" || name == "cuda.h" ||
         name == "cuda_runtime_api.h" || name == "device_launch_parameters.h";
}

std::string header_name(std::size_t index) { return fmt::format("tunebook_{}.h", index); }

std::string line_directive(const fs::path& path) {
  std::ostringstream directive;
  directive << "#line 1 " << path << '\n';  // a path prints quoted and escaped
  return directive.str();
}

std::string_view prelude(Backend backend) {
  return backend == Backend::cpu ? *find_embedded("kernels/prelude/cpu.h") : "";
}

std::string defines(const DeviceInfo& device, const Macros& macros) {
  const char* backend = device.backend == Backend::cpu    ? "CPU"
                        : device.backend == Backend::cuda ? "CUDA"
                                                          : "HIP";
  std::string text =
      fmt::format("#define TUNEBOOK_{} 1\n#define TUNEBOOK_WAVE_SIZE {}\n", backend, device.wave_size);
  for (const auto& [name, value] : macros) text += fmt::format("#define {} {}\n", name, value);
  return text;
}

}  // namespace

Source::Source(const OperatorSource& origin, const Variant& variant)
    : definition_(origin.definition), variant_(variant) {
  std::vector<File> folders;
  folders.reserve(variant.include.size() + 1);
  const auto locate = [&](const std::string& path) -> File {
    if (path.starts_with(built_in_prefix)) return {path.substr(built_in_prefix.size()), true, {}};
    return {(origin.folder / path).lexically_normal(), origin.built_in, {}};
  };
  for (const auto& folder : variant.include) folders.push_back(locate(folder));
  folders.push_back({"kernels", true, {}});
  const File main = locate(variant.source);
  if (main.built_in && !find_embedded(main.path))
    reject("{}: is not among the built-in files", main.path.string());
  add(main, folders);
  if (!standard_headers_.empty()) add({standard_prelude, true, {}}, folders);
  has_cpp_names_ = !variant.constants.empty() || !std::ranges::all_of(variant.kernels, is_identifier) ||
                   std::ranges::any_of(
                       files_, [](const File& file) { return !file.built_in && has_cpp_kernel(file.text); });
  for (const File& file : files_) hash_ = hash_id({hash_, file.text});
  for (const auto& kernel : variant.kernels) hash_ = hash_id({hash_, kernel});
  for (const auto& constant : variant.constants) hash_ = hash_id({hash_, "&", constant});
}

std::size_t Source::add(File file, const std::vector<File>& folders) {
  const auto known = std::ranges::find_if(files_, [&](const File& other) {
    if (other.built_in != file.built_in) return false;
    return file.built_in ? other.path == file.path : fs::equivalent(other.path, file.path);
  });
  if (known != files_.end()) return static_cast<std::size_t>(known - files_.begin());
  const std::string original = !file.text.empty() ? file.text
                               : file.built_in    ? std::string{find_embedded(file.path).value()}
                                                  : read_file(file.path, max_source_bytes);
  const std::size_t index = files_.size();
  files_.push_back(file);

  std::vector<File> search{{file.path.parent_path(), file.built_in, {}}};
  search.insert(search.end(), folders.begin(), folders.end());
  std::string text;
  std::string_view rest = without_byte_order_mark(original, file.path.string());
  for (std::string line; !rest.empty(); text += line + '\n') {
    line = take_line(rest);
    const std::string_view quoted = included_name(line);
    if (quoted.empty()) continue;
    const std::string name{quoted.substr(1, quoted.size() - 2)};
    if (is_runtime_header(name)) line.clear();
    if (name == arguments_header_name) {
      const std::string header =
          arguments_header(*definition_, definition_->find_variant(variant_.name).value());
      line = fmt::format("#include \"{}\"", header_name(add({name, true, header}, folders)));
      continue;
    }
    std::optional<File> found;
    for (const File& folder : search) {
      const fs::path path = (folder.path / name).lexically_normal();
      if (!found && (folder.built_in ? find_embedded(path).has_value() : fs::is_regular_file(path)))
        found = File{path, folder.built_in, {}};
    }
    if (!found && !file.built_in && !floats_header_for(name).empty())
      found = File{floats_header_for(name), true, {}};
    if (found) line = fmt::format("#include \"{}\"", header_name(add(*found, folders)));
    if (!found && is_standard_header(name)) standard_headers_.insert(name);
  }
  files_[index].text = std::move(text);
  return index;
}

std::optional<std::size_t> Source::find_built_in(std::string_view path) const {
  const auto found =
      std::ranges::find_if(files_, [&](const File& file) { return file.built_in && file.path == path; });
  return found == files_.end() ? std::nullopt : std::optional<std::size_t>{found - files_.begin()};
}

// A GPU's compiler is asked for the symbols. On the CPU, each thing is exported under a name of ours.
void Source::name_symbols(Unit& unit, const DeviceInfo& device, const Macros& macros) const {
  const TypeHeaders headers{.numbers = find_built_in("kernels/primitives/numbers.h") &&
                                       !find_built_in("kernels/prelude/small_float.h"),
                            .fp16 = find_built_in(floats_header_for("cuda_fp16.h")).has_value(),
                            .bf16 = find_built_in(floats_header_for("cuda_bf16.h")).has_value(),
                            .fp8 = find_built_in(floats_header_for("cuda_fp8.h")).has_value()};
  for (const auto& name : variant_.kernels) unit.kernels.push_back(spell_name(name, macros, device, headers));
  for (const auto& name : variant_.constants)
    unit.constants.push_back(spell_name(name, macros, device, headers));
  if (device.backend != Backend::cpu) return;
  for (std::size_t index = 0; std::string& name : unit.kernels) {
    const std::string symbol = fmt::format("tunebook_named_{}", index++);
    unit.main += fmt::format("constexpr auto {0} = &{1};\nTUNEBOOK_EXPORT({0})\n", symbol, name);
    name = symbol;
  }
  for (std::size_t index = 0; std::string& name : unit.constants) {
    const std::string symbol = fmt::format("tunebook_constant_{}", index++);
    unit.main += fmt::format("TUNEBOOK_EXPORT_VARIABLE({}, {})\n", symbol, name);
    name = symbol;
  }
}

std::vector<std::string> Source::flags(const DeviceInfo& device) const {
  std::vector<std::string> flags{"-std=c++20"};
  switch (device.backend) {
    case Backend::cpu:
      flags.insert(flags.end(),
                   {"-O3", "-march=" + (device.target == "aarch64" ? "armv8-a" : device.target),
                    "-ffp-contract=fast", "-fno-math-errno", "-fno-strict-aliasing", "-fno-exceptions"});
      break;
    case Backend::cuda:
      flags.insert(flags.end(), {"--gpu-architecture=" + device.target, "-default-device"});
      break;
    case Backend::hip:  // without -fuse-cuid=none, no two compiles give the same bytes
      flags.insert(flags.end(), {"--offload-arch=" + device.target, "-O3", "-fuse-cuid=none"});
      break;
  }
  if (const auto own = variant_.flags.find(device.backend); own != variant_.flags.end()) {
    flags.insert(flags.end(), own->second.begin(), own->second.end());
  }
  return flags;
}

Unit Source::unit(const DeviceInfo& device, const Macros& macros) const {
  Unit unit{.backend = device.backend, .target = device.target, .flags = flags(device)};
  unit.main = fmt::format("{}{}{}{}", prelude(device.backend), defines(device, macros),
                          line_directive(files_[0].path), files_[0].text);
  if (device.backend == Backend::cpu && !standard_headers_.empty())
    unit.main.insert(0, "#define TUNEBOOK_STANDARD_HEADERS 1\n");
  if (device.backend == Backend::cpu || has_cpp_names_)
    unit.main += line_directive("the kernels that the definition launches");
  if (has_cpp_names_) {
    name_symbols(unit, device, macros);
  } else if (device.backend == Backend::cpu) {
    for (const auto& kernel : variant_.kernels) unit.main += fmt::format("TUNEBOOK_EXPORT({})\n", kernel);
  }
  for (std::size_t index = 1; index < files_.size(); ++index) {
    unit.headers.emplace_back(header_name(index), line_directive(files_[index].path) + files_[index].text);
  }
  for (const std::string& name : device.backend == Backend::cpu ? std::set<std::string>{} : standard_headers_)
    unit.headers.emplace_back(
        name, fmt::format("#include \"{}\"\n", header_name(*find_built_in(standard_prelude))));
  return unit;
}

std::string Source::code_id(const DeviceInfo& device, const Macros& macros, std::string_view compiler) const {
  std::string id = hash_id({hash_, prelude(device.backend), defines(device, macros), compiler});
  for (const auto& flag : flags(device)) id = hash_id({id, flag});
  return id;
}

const Source& harness_source() {
  static const Source source{{.folder = "kernels/harness", .built_in = true},
                             {.source = "harness.hip", .kernels = Harness::kernel_names()}};
  return source;
}

}  // namespace tb
