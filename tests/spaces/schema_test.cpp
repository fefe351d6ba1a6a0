// definition.schema.json and the reader are written apart, so these hold them together.
#include <map>
#include <regex>
#include <set>

#include "spaces/definition/definition_reader.hpp"
#include "tests/spaces/every_key.hpp"
#include "tuner/import/operator_source.hpp"

namespace tb {
namespace {

// The part of JSON Schema that ours uses.
class Validator {
 public:
  bool accepts(const Json& value) { return check(root_, value); }

  // The keys that the schema declares, and that no accepted value has had.
  [[nodiscard]] std::set<std::string> unseen_keys() const {
    std::set<std::string> unseen;
    const std::function<void(const Json&)> walk = [&](const Json& schema) {
      if (schema.contains("properties")) {
        for (const auto& [key, rule] : schema["properties"].items()) {
          if (!seen_.contains(&rule)) unseen.insert(key);
        }
      }
      if (schema.is_structured()) std::ranges::for_each(schema, walk);
    };
    walk(root_);
    return unseen;
  }

 private:
  bool check(const Json& schema, const Json& value) {
    if (schema.is_boolean()) return schema.get<bool>();
    if (schema.contains("$ref"))
      return check(root_.at(Json::json_pointer(schema["$ref"].get<std::string>().substr(1))), value);
    if (schema.contains("anyOf"))
      return std::ranges::any_of(schema["anyOf"], [&](const Json& one) { return check(one, value); });
    if (schema.contains("enum")) return std::ranges::count(schema["enum"], value) > 0;
    const auto is_type = [&](const Json& type) {
      return type == value.type_name() || (type == "integer" && value.is_number_integer());
    };
    if (std::ranges::none_of(schema.at("type"), is_type)) return false;
    if (schema.contains("minimum") && value < schema["minimum"]) return false;
    if (schema.contains("pattern")) {
      const auto& pattern = schema["pattern"].get_ref<const std::string&>();
      return std::regex_match(value.get<std::string>(),
                              patterns_.try_emplace(pattern, pattern).first->second);
    }
    if (value.is_array()) {
      return value.size() >= schema.value("minItems", 0U) && value.size() <= schema.value("maxItems", ~0U) &&
             std::ranges::all_of(value, [&](const Json& item) { return check(schema["items"], item); });
    }
    return !value.is_object() || check_members(schema, value);
  }

  bool check_members(const Json& schema, const Json& value) {
    const bool is_whole = schema.contains("else") && !value.contains("extends") &&
                          !value.contains("library") && !value.contains("object");
    for (const std::string key : (is_whole ? schema["else"] : schema).value("required", Json::array())) {
      if (!value.contains(key)) return false;
    }
    for (const auto& [key, member] : value.items()) {
      const Json& rule =
          schema["properties"].contains(key) ? schema["properties"][key] : schema["additionalProperties"];
      seen_.insert(&rule);
      if (!check(rule, member)) return false;
    }
    return true;
  }

  const Json root_ = Json::parse(read_file("spaces/definition.schema.json"));
  std::set<const Json*> seen_;
  std::map<std::string, std::regex> patterns_;
};

void for_each_place(const Json& json, const Json::json_pointer& at,
                    const std::function<void(const Json::json_pointer&)>& visit) {
  visit(at);
  if (!json.at(at).is_structured()) return;
  for (const auto& member : json.at(at).items()) for_each_place(json, at / member.key(), visit);
}

TEST(Schema, AcceptsWhatTheReaderAcceptsAndDeclaresNothingElse) {
  Validator schema;
  EXPECT_TRUE(schema.accepts(Json::parse(every_key().text)));
  EXPECT_THAT(schema.unseen_keys(), ElementsAre("coefficients", "constants", "description",
                                                "do_not_specialize", "extends", "library", "object",
                                                "space"));  // other files have their own tests
  for (const std::string& name : built_in_operators()) {
    EXPECT_TRUE(schema.accepts(Json::parse(load_operator(name).definition->text))) << name;
  }
}

TEST(Schema, AgreesWithTheReaderOnEveryDamagedCopy) {
  Validator schema;
  const Json sound = Json::parse(every_key_text());
  const auto reader_says = [](const Json& json) {
    return rejection([&] { read_definition(json, "op.json"); });
  };
  int refused = 0;
  for_each_place(sound, Json::json_pointer(), [&](const Json::json_pointer& at) {
    std::vector<Json> copies;
    for (const Json& other : {Json(-1), Json::array(), Json{{"stray", Json::array()}}})
      copies.emplace_back(sound)[at] = other;
    if (sound[at].is_object()) {
      copies.emplace_back(sound)[at / "stray"] = Json::object();
      EXPECT_FALSE(schema.accepts(copies.back())) << at.to_string();
    }
    if (!at.empty() && sound[at.parent_pointer()].is_object())
      copies.emplace_back(sound)[at.parent_pointer()].erase(at.back());
    for (const Json& copy : copies) {
      if (schema.accepts(copy)) continue;
      ++refused;
      EXPECT_NE(reader_says(copy), "(accepted)") << Json::diff(sound, copy).dump();
    }
  });
  EXPECT_GT(refused, 400);
}

}  // namespace
}  // namespace tb
