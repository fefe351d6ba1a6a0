#include "tuner/import/model_config.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "spaces/expression/evaluator.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/files.hpp"
#include "tuner/import/readers.hpp"

namespace tb {
namespace {

constexpr std::int64_t widest = 1 << 24;  // keeps every product of sizes within 64 bits

const Json* member_of(const Json& json, std::string_view key) {
  if (!json.is_object()) return nullptr;
  const auto found = json.find(std::string(key));
  return found == json.end() || found->is_null() ? nullptr : &*found;
}

const Json* language_model_of(const Json& json) {
  for (const char* key : {"text_config", "llm_config", "language_config", "thinker_config"}) {
    if (const Json* inner = member_of(json, key); inner != nullptr && inner->is_object())
      return language_model_of(*inner);
  }
  return &json;
}

const Json* family_named(std::string_view name) {
  static const Json table = parse_json(*find_embedded("spaces/models/families.json"), "families.json");
  for (const auto& [names, entry] : table.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(split(names, " "), name) > 0) return &entry;
  }
  return nullptr;
}

bool is_trait(std::string_view name) { return name[0] >= 'A' && name[0] <= 'Z'; }

// The length of the word in quotes, the number or the path that opens a rule's text, or else 1.
std::size_t token_length(std::string_view text) {
  if (text[0] == '\'') return text.find('\'', 1) + 1;
  const auto in_path = [](char c) {
    return c == '.' || c == '[' || c == ']' || is_identifier(std::string{'_', c});
  };
  return std::max<std::size_t>(1, std::ranges::find_if_not(text, in_path) - text.begin());
}

bool is_path(std::string_view token) {
  static const std::set<std::string_view> syntax{"and", "or", "not", "in", "if", "else", "True", "ceil_div"};
  return is_identifier(token.substr(0, 1)) && !syntax.contains(token);
}

}  // namespace

bool is_model_config(const Json& json) {
  const Json& model = *language_model_of(json);
  return !json.contains("shapes") &&
         (model.contains("hidden_size") || model.contains("num_attention_heads") ||
          model.contains("model_type") || json.contains("model_type") || json.contains("architectures"));
}

ModelConfig::ModelConfig(const Json& json) : outer_(&json), text_(language_model_of(json)) {
  if (const Json* type = find_key("model_type"); type != nullptr && type->is_string())
    family_ = lower_case(trim(type->get_ref<const std::string&>()));
  const Json* entry = family_named(family_);
  if (entry == nullptr) entry = family_named(family_ + "_text");
  is_known_ = entry != nullptr && family_ != "unknown";
  if (!is_known_) entry = family_named("unknown");
  if (is_nested()) defaults_ = member_of(*entry, "defaults");
  for (; entry != nullptr; entry = family_named(entry->value("like", ""))) {
    for (const auto& [name, rules] : entry->get_ref<const Json::object_t&>()) {
      if (is_trait(name)) rules_.try_emplace(name, &rules);
      if (name != "omits") continue;
      for (const auto& [what, when] : rules.get_ref<const Json::object_t&>())
        omissions_.try_emplace(what, &when);
    }
  }
}

const Json* ModelConfig::find_key(std::string_view key) const {
  const Json* found = member_of(*text_, key);
  return found != nullptr ? found : member_of(*outer_, key);
}

void ModelConfig::select(std::int64_t layer) {
  layer_ = layer;
  traits_ = {{"LAYER", layer}};
}

std::optional<Value> ModelConfig::find(std::string_view trait) {
  if (const auto known = traits_.find(trait); known != traits_.end()) return known->second;
  const auto rules = rules_.find(trait);
  if (rules == rules_.end()) return std::nullopt;
  const std::optional<Value> value = first_that_applies(*rules->second);
  if (!value) lacking_[rules->first] = lacks_;
  return traits_[rules->first] = value;
}

Value ModelConfig::get(std::string_view trait) {
  if (const auto value = find(trait)) return *value;
  throw Underivable(fmt::format("the config has no {}", quote(lacking_[std::string(trait)])));
}

std::int64_t ModelConfig::size(std::string_view trait, std::int64_t least) {
  const Value value = get(trait);
  if (value.is_integer() && value.integer() >= least && value.integer() <= widest) return value.integer();
  throw Underivable(fmt::format("the config gives {} for its {}, which is not a size from {} to 2^24",
                                quote(value.to_string()), lower_case(trait), least));
}

std::string ModelConfig::word(std::string_view trait) { return get(trait).to_string(); }
bool ModelConfig::flag(std::string_view trait) { return get(trait).truth(); }

std::vector<std::string> ModelConfig::omissions() {
  std::vector<std::string> found;
  for (const auto& [what, when] : omissions_) {
    if (first_that_applies(*when).value_or(0).truth()) found.push_back(what);
  }
  return found;
}

std::optional<Value> ModelConfig::first_that_applies(const Json& rules) {
  if (rules.is_string()) return evaluate(rules.get_ref<const std::string&>());
  if (!rules.is_array()) return parse_value(rules.dump());
  std::string plainest_lack;
  for (const Json& rule : rules) {
    if (const auto value = first_that_applies(rule)) return value;
    if (plainest_lack.empty() || plainest_lack.ends_with(lacks_)) plainest_lack = lacks_;
  }
  lacks_ = plainest_lack;
  return std::nullopt;
}

// Each path in the rule becomes an input of an ordinary expression, so the config's text is never parsed as
// one.
std::optional<Value> ModelConfig::evaluate(std::string_view rule) {
  if (is_path(rule) && token_length(rule) == rule.size()) return value_at(rule);
  NodePool nodes;
  Scope scope(nodes);
  std::vector<Value> inputs;
  std::string text;
  for (std::string_view rest = rule; !rest.empty();) {
    const std::string_view token = rest.substr(0, token_length(rest));
    rest.remove_prefix(token.size());
    if (!is_path(token)) {
      text += token;
    } else if (text.ends_with(" in ")) {
      Json scratch;
      const Json* list = follow(token, scratch);
      if (list == nullptr || !list->is_array()) return std::nullopt;
      text += "(-1, -1";
      for (const Json& item : *list) text += ", " + (item.is_number_integer() ? item.dump() : "-1");
      text += ')';
    } else {
      const auto value = value_at(token);
      if (!value) return std::nullopt;
      const std::string name = fmt::format("v{}", inputs.size());
      scope.add_input(name, Op::global, inputs.size());
      inputs.push_back(*value);
      text += name;
    }
  }
  try {
    const Expression expression = scope.parse(text, "");
    return Evaluator(nodes, inputs.data(), nullptr).value(expression);
  } catch (const Error&) {
    throw Underivable(fmt::format("the config's values give no result for {}", quote(rule)));
  }
}

// A list on the way stands for its entry for this layer.
const Json* ModelConfig::follow(std::string_view path, Json& scratch) {
  const auto steps = split(path, ".[]");
  const std::string key(steps[0]);
  const Json* json = find_key(key);
  if (json == nullptr && defaults_ != nullptr && !text_->contains(key)) {
    if (json = member_of(*defaults_, key); json != nullptr) defaulted_.insert(key);
  }
  const auto layer = static_cast<std::size_t>(layer_);
  const auto entry_for_layer = [&](const Json& all) -> const Json* {
    if (all.is_object()) {
      const auto& members = all.get_ref<const Json::object_t&>();
      const auto found =
          std::ranges::find(members, Value{layer_}, [](const auto& each) { return parse_value(each.first); });
      return found == members.end() ? nullptr : &found->second;
    }
    const std::size_t count = all.is_string()  ? all.get_ref<const std::string&>().size()
                              : all.is_array() ? all.size()
                                               : 0;
    if (count == 0) return nullptr;
    if (layer >= count) throw Underivable(fmt::format("the config's {} has too few entries", quote(key)));
    return all.is_array() ? &all[layer] : &(scratch = all.get_ref<const std::string&>().substr(layer, 1));
  };
  for (std::size_t i = 1; i < steps.size() && json != nullptr; ++i) {
    if (steps[i] == "length") {
      json = &(scratch = json->size());
    } else if (steps[i] == "LAYER") {
      json = entry_for_layer(*json);
    } else {
      if (json->is_array()) json = entry_for_layer(*json);
      const std::string name =
          is_trait(steps[i]) ? find(steps[i]).value_or(0).to_string() : std::string(steps[i]);
      if (json != nullptr) json = member_of(*json, name);
    }
  }
  lacks_ = path.substr(0, path.find('['));
  return json;
}

std::optional<Value> ModelConfig::value_at(std::string_view path) {
  if (is_trait(path)) {
    const auto value = find(path);
    if (!value) lacks_ = lacking_[std::string(path)];
    return value;
  }
  Json scratch;
  const Json* json = follow(path, scratch);
  if (json != nullptr && json->is_array()) json = follow(std::string(path) + "[LAYER]", scratch);
  if (json == nullptr || json->is_null()) return std::nullopt;
  if (json->is_structured()) return Value::word("a section");
  return parse_value(json->is_string() ? lower_case(trim(json->get_ref<const std::string&>()))
                                       : json->dump());
}

}  // namespace tb
