#include "runtime/catalog.hpp"

#include <set>

#include "runtime/driver/chips.hpp"
#include "spaces/error.hpp"
#include "spaces/json.hpp"
#include "spaces/text.hpp"

namespace tb {

const Definition& Catalog::definition(const std::string& id) const {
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
    fail(ErrorKind::not_found, "{} has no operator {}; it has {}. Add it with `tune --op`", contents_.name,
         quote(op), others.empty() ? "none" : join_words({others.begin(), others.end()}));
  }
  return *largest;
}

std::string Catalog::device_list() const {
  std::vector<std::string> names;
  for (const auto& [id, row] : contents_.devices) names.push_back(describe(device(id)));
  return names.empty() ? "no device" : join_words(names);
}

}  // namespace tb
