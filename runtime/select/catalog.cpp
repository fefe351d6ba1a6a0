#include "runtime/select/catalog.hpp"

#include <filesystem>
#include <set>

#include "runtime/driver/chips.hpp"
#include "spaces/definition/json.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/fork_guard.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

std::string shell_word(std::string_view word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view{"_-+=./"}.find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return std::string{word};
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? R"('\'')" : std::string{letter};
  return quoted + "'";
}

}  // namespace

const Definition& Catalog::definition(const std::string& id) const {
  const ForkGuard no_fork;
  const std::scoped_lock lock{mutex_};
  DefinitionPtr& parsed = definitions_[id];
  if (!parsed) parsed = parse_definition(contents_.definitions.at(id).json, contents_.name);
  return *parsed;
}

Config Catalog::config(const KernelRow& kernel) const {
  const ConfigRow& row = contents_.configs.at(kernel.config);
  auto config = find_config(definition(kernel.definition), row.variant, row.params);
  if (!config)
    fail(ErrorKind::bad_database, "{}: is damaged (config {} is not in its definition)", contents_.name,
         row.id);
  return std::move(*config);
}

DeviceInfo Catalog::device(const std::string& id) const {
  return parse_device_json(contents_.devices.at(id).facts);
}

const Definition& Catalog::interface(std::string_view op) const {
  const auto size = [](const Definition& each) {
    return each.dims.size() + each.args.size() + each.options.size();
  };
  const Definition* largest = nullptr;
  std::set<std::string> others;
  for (const auto& [id, row] : contents_.definitions) {
    others.insert(row.op);
    if (row.op == op && (largest == nullptr || size(definition(id)) > size(*largest)))
      largest = &definition(id);
  }
  if (largest == nullptr) {
    fail(ErrorKind::not_found, "{} has no operator {}; it has {}", contents_.name, quote(op),
         others.empty() ? "none" : join_words({others.begin(), others.end()}));
  }
  return *largest;
}

std::string Catalog::device_list() const {
  std::vector<std::string> names;
  for (const auto& [id, row] : contents_.devices) names.push_back(describe(device(id)));
  return names.empty() ? "no device" : join_words(names);
}

void Catalog::ask_to_tune(std::string_view lack, Backend backend, std::string_view op,
                          std::string_view shape) const {
  std::string command = "tune";
  if (std::error_code error; std::filesystem::is_regular_file(contents_.name, error))  // not one from memory
    command += " --db " + shell_word(contents_.name);
  command += fmt::format(" --device {} --op {}", name_of(backend), shell_word(op));
  for (const std::string_view word : split(shape, ", ")) command += " " + shell_word(word);
  fail(ErrorKind::not_found, "{}; add it with: {}", lack, command);
}

}  // namespace tb
