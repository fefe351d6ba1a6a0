#include "spaces/definition/definition_reader.hpp"

#include <algorithm>
#include <set>

#include "spaces/support/error.hpp"
#include "spaces/support/limits.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

// Its expression, and its reason.
std::pair<JsonPlace, std::string> requirement_parts(const JsonPlace& json) {
  if (json.is_object()) json.allow({"that", "why"});
  const JsonPlace that = json.is_object() ? json.at("that") : json;
  (void)that.spelling();
  const auto why = json.is_object() ? json.find("why") : std::nullopt;
  return {that, why ? why->text() : ""};
}

}  // namespace

const std::string& read_identifier(const JsonPlace& json) {
  if (!is_identifier(json.text())) {
    json.refuse(fmt::format("{} is not a name: use letters, digits and _", quote(json.text())));
  }
  return json.text();
}

std::vector<JsonPlace> bounded_items(const JsonPlace& json, std::size_t least, std::size_t most) {
  auto items = json.items();
  if (items.size() < least || items.size() > most) {
    json.refuse(fmt::format("has {} entries, and needs {}", items.size(),
                            least == most ? std::to_string(least) : fmt::format("{} to {}", least, most)));
  }
  return items;
}

std::vector<Value> read_distinct_values(const JsonPlace& json) {
  std::vector<Value> values;
  std::set<std::pair<std::int64_t, std::int64_t>> seen;
  for (const JsonPlace& item : bounded_items(json, 1, max_param_values)) {
    const Value value = values.emplace_back(item.value());
    if (!seen.emplace(value.numerator(), value.denominator()).second) {
      item.refuse(fmt::format("{} is repeated", quote(value.to_string())));
    }
    if (value.is_word() && std::ranges::any_of(value.text(), [](unsigned char c) { return c < ' '; })) {
      item.refuse("a word cannot hold a line break or another control character");
    }
  }
  return values;
}

std::vector<JsonPlace> named_members(const JsonPlace& parent, std::string_view key) {
  auto members = parent.members(key);
  std::erase_if(members,
                [](const JsonPlace& member) { return member.key() == "description" && member.is_text(); });
  return members;
}

std::string ExpressionReader::new_name(std::string_view name, const JsonPlace& place) {
  constexpr std::array<std::string_view, 8> keywords{"and", "or", "not", "in", "if", "else", "True", "False"};
  if (!is_identifier(name) || std::ranges::count(keywords, name) > 0) {
    place.refuse(fmt::format("{} is not a name: use letters, digits and _, and no keyword", quote(name)));
  }
  const auto* const fact = std::ranges::find(fact_names, name);
  if (fact != fact_names.end() && std::ranges::count(hidden_facts_, name) == 0) {
    hidden_facts_.push_back(*fact);
  } else if (scope_.has(name)) {
    place.refuse(fmt::format("the name {} is already taken", quote(name)));
  }
  return std::string(name);
}

Expression ExpressionReader::read(const JsonPlace& json, Arithmetic arithmetic) const {
  return scope_.parse(json.spelling(), json.place(), arithmetic);
}

MaybeExpression ExpressionReader::read(const JsonPlace& parent, std::string_view key,
                                       Arithmetic arithmetic) const {
  const auto json = parent.find(key);
  return json ? MaybeExpression(read(*json, arithmetic)) : std::nullopt;
}

std::vector<Expression> ExpressionReader::read_list(const JsonPlace& json, std::size_t least,
                                                    std::size_t most) const {
  std::vector<Expression> list;
  for (const JsonPlace& item : bounded_items(json, least, most)) list.push_back(read(item));
  return list;
}

Expression ExpressionReader::read_type(const JsonPlace& json) const {
  const std::string& text = json.text();
  if (parse_data_type(text)) return scope_.parse("'" + text + "'", json.place());
  if (is_identifier(text) && !scope_.has(text)) {
    std::vector<std::string> known(data_type_count);
    for (std::size_t i = 0; i < known.size(); ++i) known[i] = name_of(static_cast<DataType>(i));
    if (const auto meant = translate_type_name(text)) known = {std::string(*meant)};
    json.refuse(unknown_name("type", text, known));
  }
  return read(json);
}

std::vector<Requirement> ExpressionReader::read_requirements(const JsonPlace& parent) const {
  const auto named = named_members(parent, "requirements");
  for (const JsonPlace& each : named) {  // one that is not required may use names that this variant lacks
    if (!is_identifier(each.key()) || scope_.has(each.key())) each.refuse("needs a name that is not taken");
    (void)requirement_parts(each);
  }
  std::vector<Requirement> requirements;
  const auto list = parent.find("require");
  if (!list) return requirements;
  for (const JsonPlace& item : bounded_items(*list, 0, max_list_entries)) {
    const auto shared = item.is_text() ? std::ranges::find(named, item.text(), &JsonPlace::key) : named.end();
    const auto [that, why] = requirement_parts(shared == named.end() ? item : *shared);
    requirements.push_back({read(that), why});
  }
  return requirements;
}

std::vector<MacroRules> ExpressionReader::read_derived(const JsonPlace& parent) {
  std::vector<MacroRules> macros;
  for (const JsonPlace& member : named_members(parent, "derived")) {
    const std::string name = new_name(member.key(), member);
    scope_.add_derived(name, read(member), Arithmetic::exact);
    if (name == upper_case(name)) macros.push_back({name, scope_.parse(name, member.place())});
  }
  return macros;
}

}  // namespace tb
