#include "db/keys.hpp"

#include "spaces/definition/json.hpp"
#include "spaces/support/hash.hpp"

namespace tb {

DefinitionRow definition_row(const Definition& definition) {
  return {hash_id({definition.text}), definition.name, definition.text};
}

DeviceRow device_row(const DeviceInfo& device) {
  return {hash_id({device.target, device.name, std::to_string(device.compute_units)}), device.target,
          device.name, device.compute_units, device_json(device)};
}

ConfigRow config_row(const Definition& definition, const Config& config) {
  return {config_id(definition, config), definition.name, definition.variants[config.variant].name,
          params_json(definition, config)};
}

KernelRow kernel_row(const std::string& definition_id, const Problem& problem, const Config& config,
                     const std::string& code_id) {
  const Definition& definition = problem.definition();
  KernelRow row{.definition = definition_id,
                .config = config_id(definition, config),
                .options = options_key(definition, problem.shape().options),
                .code = code_id,
                .macros = macros_key(problem.macros(config))};
  row.id = hash_id({row.definition, row.config, row.options, row.code});
  return row;
}

std::string macros_key(const Macros& macros) {
  std::string key;
  for (const auto& [name, value] : macros) {
    if (!key.empty()) key += ' ';
    key.append(name).append(1, '=').append(value);
  }
  return key;
}

}  // namespace tb
