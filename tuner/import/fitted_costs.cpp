#include "tuner/import/fitted_costs.hpp"

#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>

#include "spaces/support/error.hpp"
#include "spaces/support/limits.hpp"
#include "tuner/files.hpp"

namespace tb {
namespace {

void add_fitted_file(Json& definition, const std::filesystem::path& path, std::string_view text) {
  const std::string target = path.stem().extension().string().substr(1);
  const Json fitted = parse_json(text, path.string());
  for (const JsonPlace& variant : JsonPlace{fitted, path.string()}.members()) {
    const auto place = Json::json_pointer{"/variants"} / std::string{variant.key()};
    if (!definition.contains(place)) continue;
    for (const JsonPlace& value : variant.members()) {
      const std::string name{value.key()};
      if (!value.json().is_number()) value.refuse("expected a number");
      if (!definition.contains(place / "coefficients" / name))
        value.refuse("the variant has no such coefficient; run `tune fit` again, or remove it");
      set_coefficient(definition[place], name, target, value.json().get<double>());
    }
  }
}

}  // namespace

double coefficient_on(const Json& variant, const std::string& name, const std::string& target) {
  const Json& values = variant.at("coefficients").at(name);
  return (!values.is_object()       ? values
          : values.contains(target) ? values[target]
                                    : values.at("default"))
      .get<double>();
}

void set_coefficient(Json& variant, const std::string& name, const std::string& target, double value) {
  Json& values = variant["coefficients"][name];
  if (!values.is_object()) values = Json{{"default", values}};
  values[target] = value;
}

void add_fitted_costs(Json& definition) {
  const auto is_ours = [&](const std::filesystem::path& path) {
    return path.extension() == ".json" && path.stem().has_extension() && definition.contains("name") &&
           definition["name"] == path.stem().stem().string();
  };
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.path.starts_with("spaces/costs/") && is_ours(file.path))
      add_fitted_file(definition, file.path, file.content);
  }
  const char* folder = std::getenv("TUNEBOOK_COSTS");
  if (folder == nullptr || *folder == '\0') return;
  std::error_code error;
  std::map<std::filesystem::path, std::string> files;  // in one order, since the definition's text is a key
  for (const auto& entry : std::filesystem::directory_iterator{folder, error}) {
    if (is_ours(entry.path())) files[entry.path()] = read_file(entry.path(), max_definition_bytes);
  }
  if (error) reject("TUNEBOOK_COSTS={}: cannot be read: {}", folder, error.message());
  for (const auto& [path, text] : files) add_fitted_file(definition, path, text);
}

}  // namespace tb
