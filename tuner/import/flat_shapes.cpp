#include "tuner/import/flat_shapes.hpp"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/import/operator_source.hpp"
#include "tuner/import/readers.hpp"

namespace tb {
namespace {

Settings canonical_settings(const Definition& definition, const Settings& given) {
  const auto on_device_with = [&](std::string_view fp8) {
    return parse_settings(shape_key(definition, make_shape(definition, given, fp8)));
  };
  Settings settings = on_device_with("e4m3fn");
  const Settings elsewhere = on_device_with("e4m3fnuz");
  const auto name = &Settings::value_type::first;
  if (!std::ranges::equal(settings, elsewhere, {}, name, name)) return given;  // fp8 beside a named one
  for (std::size_t i = 0; i < settings.size(); ++i) {
    if (settings[i].second != elsewhere[i].second) settings[i].second = Value::word("fp8");
  }
  return settings;
}

void spell_flags(const Definition& definition, Settings& settings) {
  for (auto& [name, value] : settings) {
    const auto option = find_named(definition.options, name);
    if (option && definition.options[*option].is_flag && (value == 0 || value == 1)) {
      value = Value::word(value.truth() ? "true" : "false");
    }
  }
}

}  // namespace

ShapeList respell_shapes(ShapeList list, const DefinitionPtr& own) {
  std::map<std::string, DefinitionPtr> definitions;
  for (const std::string& name : built_in_operators()) definitions[name] = load_operator(name).definition;
  if (own) definitions[own->name] = own;
  ShapeCollector shapes;
  for (std::string& note : list.notes) shapes.note(std::move(note));
  for (ShapeEntry& entry : list.entries) {
    const auto known = definitions.find(entry.op);
    try {
      if (known != definitions.end() && entry.unsupported.empty()) {
        entry.settings = canonical_settings(*known->second, entry.settings);
      }
    } catch (const Error& error) {
      reject("{}: {}", entry.place, error.what());
    }
    if (known != definitions.end()) {
      spell_flags(*known->second, entry.settings);
    } else if (entry.unsupported.empty()) {
      shapes.note("Shapes of no built-in operator are printed unchecked; give the operator with --op");
    }
    shapes.add(std::move(entry));
  }
  return shapes.finish();
}

Json to_json(const ShapeEntry& entry) {
  Json json = Json::object();
  if (!entry.op.empty()) json["op"] = entry.op;
  if (!entry.name.empty()) json["name"] = entry.name;
  for (const auto& [name, value] : entry.settings) {
    const bool is_flag = value.is_word() && (value.text() == "true" || value.text() == "false");
    json[name] = is_flag ? Json(value.text() == "true") : to_json(value);
  }
  if (entry.range) json[entry.range->dim] = {{"from", entry.range->from}, {"to", entry.range->to}};
  const bool is_whole = entry.calls < 1e15 && entry.calls == std::floor(entry.calls);
  json["calls"] = is_whole ? Json(static_cast<std::int64_t>(entry.calls)) : Json(entry.calls);
  if (!entry.unsupported.empty()) json["unsupported"] = entry.unsupported;
  return json;
}

}  // namespace tb
