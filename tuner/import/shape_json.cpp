// Tunebook's own shape files: a list of objects, in which a list as a value expands to each entry.
#include <nlohmann/json.hpp>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/import/readers.hpp"

namespace tb {
namespace {

Value setting_of(const JsonPlace& json) {
  return json.is_text() ? parse_value(trim(json.text())) : json.value();
}

double calls_of(const JsonPlace& json) {
  if (json.json().is_number() && json.json().get<double>() >= 0) return json.json().get<double>();
  const Value calls = setting_of(json);
  if (calls.is_word() || calls.real() < 0) json.refuse("expected a number that is 0 or more");
  return calls.real();
}

ShapeEntry::Range range_of(const JsonPlace& json) {
  json.allow({"from", "to"});
  const auto end = [&](const JsonPlace& size) {
    return setting_of(size).is_integer() ? setting_of(size).integer() : size.integer();
  };
  ShapeEntry::Range range{std::string(json.key()), end(json.at("from")), end(json.at("to"))};
  if (range.from < 0 || range.from > range.to) json.refuse("a range needs 0 <= from <= to");
  return range;
}

void read_shape(const JsonPlace& json, ShapeEntry entry, ShapeCollector& shapes) {
  entry.place = json.place();
  std::vector<std::vector<Value>> choices;
  double count = 1;
  for (const JsonPlace& member : json.members()) {
    const std::string_view key = member.key();
    if (member.json().is_null() || key == "description" || key == "declined") continue;
    if (key == "match") {
      entry.is_recorded = true;
    } else if (key == "captured") {
      if (member.value().truth())
        shapes.note("Some shapes were recorded during graph capture; their calls leave out the replays");
    } else if (key == "op") {
      entry.op = trim(member.text());
    } else if (key == "name") {
      entry.name = member.spelling();
    } else if (key == "unsupported") {
      entry.unsupported = member.text();
    } else if (key == "calls") {
      entry.calls = calls_of(member);
    } else {
      std::vector<Value>& values = choices.emplace_back();
      if (member.is_object()) {
        if (entry.range) member.refuse("only one dim of a shape can be a range");
        entry.range = range_of(member);
        values.emplace_back(entry.range->from);
      } else if (member.is_list()) {
        shapes.expect(static_cast<double>(member.json().size()), member.place());
        for (const Json& item : member.json()) values.push_back(setting_of({item, member.place()}));
        if (values.empty()) member.refuse("the list is empty");
      } else {
        values.push_back(setting_of(member));
      }
      entry.settings.emplace_back(key, Value{});
      count *= static_cast<double>(values.size());
    }
  }
  shapes.expect(count, entry.place);
  for (std::size_t number = 0; number < static_cast<std::size_t>(count); ++number) {
    std::size_t rest = number;
    for (std::size_t i = choices.size(); i-- > 0; rest /= choices[i].size()) {
      entry.settings[i].second = choices[i][rest % choices[i].size()];
    }
    shapes.add(entry);
  }
}

}  // namespace

void read_shape_json(const Json& json, const ShapeFile& file) {
  const JsonPlace root(json, file.name);
  ShapeEntry defaults{.op = file.query.op};
  const Json* list = &json;
  if (root.is_object()) {
    if (!root.find("shapes")) reject_kind(file, R"(has no "shapes", as in {"op": ..., "shapes": [...]})");
    root.allow({"op", "shapes"});
    if (const auto op = root.find("op")) defaults.op = trim(op->text());
    list = &root.at("shapes").json();
  }
  if (!list->is_array()) root.refuse("expected a list of shapes");
  file.shapes.expect(static_cast<double>(list->size()), file.name);
  std::size_t number = 0;
  for (const Json& shape : *list) {
    read_shape({shape, fmt::format("{}: shape {}", file.name, ++number)}, defaults, file.shapes);
  }
}

}  // namespace tb
