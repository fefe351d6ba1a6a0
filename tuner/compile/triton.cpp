#include "tuner/compile/triton.hpp"

#include <nlohmann/json.hpp>

#include "spaces/support/error.hpp"
#include "spaces/support/hash.hpp"
#include "spaces/support/text.hpp"
#include "tuner/compile/amd.hpp"
#include "tuner/files.hpp"

namespace tb {
namespace {

// Empty if it is not installed.
const std::string& triton_version() {
  static const std::string version = [] {
    std::vector<std::string> none;
    return PythonScript{"compile_triton.py"}.ask(Json::object(), none).get<std::string>();
  }();
  return version;
}

// The files that a line of `importer` may import, relative to a folder on the path.
std::vector<std::filesystem::path> imported_files(std::string_view line,
                                                  const std::filesystem::path& importer) {
  const std::vector<std::string_view> words = split(line.substr(0, line.find('#')), " \t,()");
  if (words.size() < 2 || (words[0] != "import" && words[0] != "from")) return {};
  std::vector<std::filesystem::path> files;
  for (std::size_t index = 1; index < words.size(); ++index) {
    const std::string name = words[0] == "from" && index > 1 ? fmt::format("{}.{}", words[1], words[index])
                                                             : std::string{words[index]};
    const std::size_t dots = words[1].find_first_not_of('.') == std::string::npos
                                 ? words[1].size()
                                 : words[1].find_first_not_of('.');
    std::filesystem::path path = dots > 0 ? importer : "";
    for (std::size_t level = 0; level < dots; ++level) path = path.parent_path();
    for (const std::string_view part : split(name, ".")) {
      if (!is_identifier(part)) break;
      path /= part;
      files.insert(files.end(), {path.string() + ".py", path / "__init__.py"});
    }
  }
  return files;
}

class TritonCode final : public VariantCode {
 public:
  TritonCode(const OperatorSource& origin, const Variant& variant) : kernels_(variant.kernels) {
    const std::filesystem::path main = (origin.folder / variant.source).lexically_normal();
    folders_.push_back(main.parent_path());
    for (const std::string& folder : variant.include) folders_.push_back(origin.folder / folder);
    add(main.filename(), main);
    for (const std::string& kernel : kernels_) hash_ = hash_id({hash_, kernel});
    std::string lack = fmt::format(
        "Triton is not installed for {}; run `pip install triton`, or set "
        "TUNEBOOK_PYTHON to a Python that has it",
        PythonScript::interpreter());
    try {
      if (!triton_version().empty()) return;
    } catch (const Error& error) {
      lack = error.what();
    }
    reject("{}: is a Triton source, and {}", main.string(), lack);
  }

  [[nodiscard]] std::string maker() const override { return triton_version(); }

  [[nodiscard]] std::string code_id(const DeviceInfo& device, const Macros& macros,
                                    std::string_view maker) const override {
    std::string id = hash_id({hash_, device.target, maker});
    for (const auto& [name, value] : macros) id = hash_id({id, name, value});
    return id;
  }

  [[nodiscard]] std::variant<Unit, std::string> code(const DeviceInfo& device,
                                                     const Macros& macros) const override {
    Json request{{"version", triton_version()}, {"backend", name_of(device.backend)},
                 {"target", device.target},     {"wave_size", device.wave_size},
                 {"kernels", kernels_},         {"shared_memory", device.shared_memory}};
    request["macros"] = macros;
    return Unit{
        .backend = device.backend, .target = device.target, .headers = files_, .triton = request.dump()};
  }

 private:
  void add(const std::filesystem::path& name, const std::filesystem::path& path) {
    if (std::ranges::count(files_, name.string(), &Macros::value_type::first) > 0) return;
    const std::string text = read_file(path, std::size_t{16} << 20);
    hash_ = hash_id({hash_, text});
    files_.emplace_back(name, text);
    for (std::string_view rest = without_byte_order_mark(text, path.string()); !rest.empty();) {
      for (const std::filesystem::path& file : imported_files(take_line(rest), name)) {
        std::error_code error;
        const auto folder = std::ranges::find_if(folders_, [&](const std::filesystem::path& each) {
          return std::filesystem::is_regular_file(each / file, error);
        });
        if (folder != folders_.end()) add(file, *folder / file);
      }
    }
  }

  std::vector<std::string> kernels_;
  std::vector<std::filesystem::path> folders_;
  std::vector<std::pair<std::string, std::string>> files_;  // names and texts, the main file first
  std::string hash_;
};

}  // namespace

std::unique_ptr<const VariantCode> triton_code(const OperatorSource& origin, const Variant& variant) {
  return std::make_unique<TritonCode>(origin, variant);
}

Compiled TritonCompiler::compile(const Unit& unit) {
  Json request = Json::parse(unit.triton);
  request["debug"] = !unit.flags.empty();  // only `tune run --debug` adds one
  std::vector<std::string> blobs;
  for (const auto& [name, text] : unit.headers) {
    request["files"].push_back(name);
    blobs.push_back(text);
  }
  Json reply;
  try {
    reply = script_.ask(request, blobs);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_input) throw;
    return {.log = error.what()};
  }
  // The machine's fault is not stored against a config.
  if (reply.contains("unfit")) fail(ErrorKind::failure, "{}", reply["unfit"].get<std::string>());
  Compiled compiled{.needs_driver = reply.at("needs_driver"), .over_limits = reply.at("over_limits")};
  if (unit.backend == Backend::hip && !blobs.empty()) {
    compiled.object = blobs.front();
    describe_amd_result(compiled);
  }
  Manifest manifest;
  manifest.objects.assign(blobs.begin(), blobs.end());
  for (const Json& kernel : reply.at("kernels"))
    manifest.kernels.push_back(parse_manifest_kernel(kernel.dump()));
  compiled.object = manifest.code();
  return compiled;
}

}  // namespace tb
