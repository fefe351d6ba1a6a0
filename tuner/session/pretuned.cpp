#include "tuner/session/pretuned.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "spaces/definition/json.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/files.hpp"

namespace tb {
namespace {

// gemm.nvidia-h100-80gb-hbm3.132.json
std::string file_name(const std::string& op, const DeviceRow& device) {
  const auto slug = [](const std::string& text) {
    std::string plain = lower_case(text);
    std::ranges::replace_if(
        plain, [](unsigned char each) { return std::isalnum(each) == 0 && each != '_'; }, '-');
    return plain;
  };
  return fmt::format("{}.{}.{}.json", slug(op), slug(device.name), device.compute_units);
}

}  // namespace

PretunedFile parse_pretuned(std::string_view text, std::string_view origin) {
  const Json json = parse_json(text, origin);
  const JsonPlace root{json, origin};
  root.allow({"op", "target", "device", "compute_units", "winners"});
  PretunedFile file{root.at("op").text(), root.at("target").text(), root.at("device").text(),
                    root.at("compute_units").integer()};
  for (const JsonPlace& winner : root.members("winners")) {
    winner.allow({"us", "variant", "params"});
    if (!winner.at("us").json().is_number()) winner.at("us").refuse("expected a number");
    file.winners[std::string{winner.key()}] = {winner.at("variant").text(), winner.at("params").json().dump(),
                                               winner.at("us").json().get<double>()};
  }
  return file;
}

std::string to_text(const PretunedFile& file) {
  const auto string = [](const std::string& text) { return Json(text).dump(); };
  std::string text = fmt::format(
      "{{\n  \"op\": {},\n  \"target\": {},\n  \"device\": {},\n  \"compute_units\": {},\n  \"winners\": {{",
      string(file.op), string(file.target), string(file.device), file.compute_units);
  std::string_view separator = "\n";
  for (const auto& [shape, entry] : file.winners) {
    text += fmt::format(R"({}    {}: {{"us": {:.2f}, "variant": {}, "params": {}}})",
                        std::exchange(separator, ",\n"), string(shape), entry.us, string(entry.variant),
                        entry.params);
  }
  return text + "\n  }\n}\n";
}

const std::vector<PretunedFile>& built_in_pretuned() {
  static const std::vector<PretunedFile> files = [] {
    std::vector<PretunedFile> found;
    for (const EmbeddedFile& file : embedded_files()) {
      if (file.path.starts_with("spaces/pretuned/")) found.push_back(parse_pretuned(file.content, file.path));
    }
    return found;
  }();
  return files;
}

std::vector<Config> pretuned_configs(const Problem& problem, const std::vector<PretunedFile>& files) {
  const Definition& definition = problem.definition();
  const DeviceInfo& device = problem.device();
  std::vector<const PretunedFile*> similar;
  for (const PretunedFile& file : files) {
    if (file.op == definition.name && file.target == device.target) similar.push_back(&file);
  }
  std::ranges::stable_sort(similar, {}, [&](const PretunedFile* file) {
    return std::pair{std::abs(file->compute_units - device.compute_units), file->device != device.name};
  });

  std::vector<Config> configs;
  const std::string shape = shape_key(definition, problem.shape());
  for (const PretunedFile* file : similar) {
    const auto winner = file->winners.find(shape);
    if (winner == file->winners.end()) continue;
    const auto config = find_config(definition, winner->second.variant, winner->second.params);
    if (config && problem.admits(*config) && std::ranges::count(configs, *config) == 0)
      configs.push_back(*config);
  }
  return configs;
}

std::vector<std::filesystem::path> write_pretuned(const Contents& contents,
                                                  const std::filesystem::path& folder) {
  std::map<std::filesystem::path, PretunedFile> files;
  for (const WinnerRow& winner : contents.winners) {
    if (!winner.us) continue;
    const DeviceRow& device = contents.devices.at(winner.device);
    const std::filesystem::path path = folder / file_name(winner.op, device);
    if (!files.contains(path)) {
      files[path] = std::filesystem::exists(path)
                        ? parse_pretuned(read_file(path), path.string())
                        : PretunedFile{winner.op, device.target, device.name, device.compute_units};
    }
    const ConfigRow& config = contents.configs.at(contents.kernels.at(winner.kernel).config);
    files[path].winners[winner.shape] = {config.variant, config.params, *winner.us};
  }
  if (files.empty()) reject("{}: has no timed winner; tune on a device first", contents.name);

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) reject("{}: cannot make this folder: {}", folder.string(), error.message());
  std::vector<std::filesystem::path> paths;
  for (const auto& [path, file] : files) write_file(paths.emplace_back(path), to_text(file));
  return paths;
}

}  // namespace tb
