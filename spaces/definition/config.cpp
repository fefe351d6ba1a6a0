#include "spaces/definition/config.hpp"

#include "spaces/support/hash.hpp"

namespace tb {

std::uint64_t fingerprint(const Config& config) {
  const auto* const bytes = reinterpret_cast<const char*>(config.params.data());
  return hash_bytes({bytes, config.params.size() * sizeof(Value)}, config.variant);
}

std::string config_id(const Definition& definition, const Config& config) {
  const std::string& variant = definition.variants[config.variant].name;
  return hash_id({definition.name, variant, params_json(definition, config)}).substr(0, 12);
}

std::string describe(const Definition& definition, const Config& config) {
  const Variant& variant = definition.variants[config.variant];
  std::string text = variant.name;
  for (std::size_t i = 0; i < variant.params.size(); ++i) {
    text += ' ' + variant.params[i].name + '=' + config.params[i].to_string();
  }
  return text;
}

std::string fill_placeholders(std::string text,
                              const std::vector<std::pair<std::string, std::string>>& values) {
  for (const auto& [name, value] : values) {
    const std::string placeholder = '{' + name + '}';
    for (auto at = text.find(placeholder); at != std::string::npos;
         at = text.find(placeholder, at + value.size()))
      text.replace(at, placeholder.size(), value);
  }
  return text;
}

std::vector<std::string> kernel_names(const Definition& definition, const Config& config) {
  const Variant& variant = definition.variants[config.variant];
  std::vector<std::string> names = variant.kernels;
  for (std::size_t i = 0; i < variant.params.size() && !variant.object.empty(); ++i) {
    for (std::string& name : names)
      name = fill_placeholders(name, {{variant.params[i].name, config.params[i].to_string()}});
  }
  return names;
}

}  // namespace tb
