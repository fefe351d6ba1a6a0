#include "spaces/definition/json.hpp"

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "spaces/support/error.hpp"
#include "spaces/support/limits.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

// Receives the library's parse events, and builds the value within the limits.
class StrictBuilder {
 public:
  StrictBuilder(Json& root, std::string_view origin, JsonDialect dialect)
      : root_(root), origin_(origin), dialect_(dialect) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(Json::value_t::object); }
  bool start_array(std::size_t /*size*/) { return open(Json::value_t::array); }
  bool end_object() { return end_array(); }

  // Members wait in a list of their own, because an ordered object copies all of them when it grows.
  bool end_array() {
    Open closed = std::move(open_.back());
    open_.pop_back();
    if (closed.kind == Json::value_t::array) return add(std::move(closed.values));
    Json::object_t object;
    object.reserve(closed.keys.size());
    std::unordered_map<std::string, std::size_t> last;
    for (std::size_t i = 0; dialect_ == JsonDialect::python && i < closed.keys.size(); ++i)
      last[closed.keys[i]] = i;
    for (std::size_t i = 0; i < closed.keys.size(); ++i) {
      if (!last.empty() && last[closed.keys[i]] != i) continue;
      object.emplace_back(std::move(closed.keys[i]), std::move(closed.values[i]));
    }
    return add(std::move(object));
  }

  bool key(std::string& name) {
    auto& keys = open_.back().keys;
    const bool strict = dialect_ == JsonDialect::strict;
    if (strict && std::ranges::find(keys, name) != keys.end())
      refuse(fmt::format("the key {} is repeated", quote(name)));
    if (strict && keys.size() == max_json_keys)
      refuse(fmt::format("more than the limit of {} keys", max_json_keys));
    keys.push_back(std::move(name));
    return true;
  }

  bool parse_error(std::size_t /*offset*/, const std::string& /*token*/, const Json::exception& error) {
    std::string cause = error.what();
    cause.erase(0, cause.find("] ") + 2);
    if (cause.starts_with("parse error at ")) cause.erase(0, cause.find("line"));
    reject("{}: is not valid JSON: {}", origin_,
           cause.substr(0, std::min(cause.find("; last read"), max_cause)));
  }

 private:
  static constexpr std::size_t max_cause = 200;

  struct Open {
    Json::value_t kind;
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    if (++count_ > max_json_values)
      reject("{}: has more than the limit of {} values", origin_, max_json_values);
    (open_.empty() ? root_ : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  bool open(Json::value_t kind) {
    if (open_.size() == max_json_depth)
      reject("{}: nests deeper than the limit of {}", origin_, max_json_depth);
    open_.push_back({kind});
    return true;
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    std::string path;
    for (std::size_t i = 0; i + 1 < open_.size(); ++i) {
      const Open& outer = open_[i];
      path += outer.keys.empty()
                  ? fmt::format("[{}]", outer.values.size())
                  : (i > 0 ? "." : "") +
                        (is_identifier(outer.keys.back()) ? outer.keys.back() : quote(outer.keys.back()));
    }
    reject("{}: {}{}{}", origin_, path, path.empty() ? "" : ": ", cause);
  }

  Json& root_;
  std::string_view origin_;
  JsonDialect dialect_;
  std::vector<Open> open_;
  std::size_t count_ = 0;
};

std::string with_null_for_non_finite(std::string_view text) {
  std::string plain;
  for (bool in_text = false; !text.empty();) {
    const std::size_t word = in_text                         ? 0
                             : text.starts_with("NaN")       ? 3
                             : text.starts_with("Infinity")  ? 8
                             : text.starts_with("-Infinity") ? 9
                                                             : 0;
    const std::string_view next = text.substr(0, word > 0 ? word : in_text && text[0] == '\\' ? 2 : 1);
    in_text ^= next == "\"";
    plain += word > 0 ? "null" : next;
    text.remove_prefix(next.size());
  }
  return plain;
}

constexpr std::array<std::pair<const char*, std::int64_t DeviceInfo::*>, 9> device_numbers{{
    {"compute_units", &DeviceInfo::compute_units},
    {"wave_size", &DeviceInfo::wave_size},
    {"dies", &DeviceInfo::dies},
    {"sm", &DeviceInfo::sm},
    {"shared_memory", &DeviceInfo::shared_memory},
    {"cache_bytes", &DeviceInfo::cache_bytes},
    {"vector_bytes", &DeviceInfo::vector_bytes},
    {"bytes_per_us", &DeviceInfo::bytes_per_us},
    {"flops_per_us", &DeviceInfo::flops_per_us},
}};

}  // namespace

Json parse_json(std::string_view text, std::string_view origin, JsonDialect dialect) {
  std::string plain;
  if (dialect == JsonDialect::python) text = plain = with_null_for_non_finite(text);
  Json root;
  StrictBuilder builder(root, origin, dialect);
  Json::sax_parse(text.data(), text.data() + text.size(), &builder, Json::input_format_t::json,
                  /*strict=*/true,
                  /*ignore_comments=*/true);
  return root;
}

Json to_json(const Value& value) {
  return value.is_word()      ? Json(value.text())
         : value.is_integer() ? Json(value.integer())
                              : Json(value.real());
}

Json to_json(const Definition& definition, const Shape& shape) {
  Json json = Json::object();
  for (std::size_t i = 0; i < shape.dims.size(); ++i) json[definition.dims[i].name] = shape.dims[i];
  for (std::size_t i = 0; i < shape.options.size(); ++i) {
    const Option& option = definition.options[i];
    json[option.name] = option.is_flag ? Json(shape.options[i].truth()) : to_json(shape.options[i]);
  }
  return json;
}

std::string device_json(const DeviceInfo& device) {
  Json json{{"backend", name_of(device.backend)}, {"target", device.target}, {"name", device.name}};
  for (const auto& [key, number] : device_numbers) json[key] = device.*number;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

DeviceInfo parse_device_json(std::string_view text) {
  constexpr std::string_view origin = "a device's description";
  const Json json = parse_json(text, origin);
  const JsonPlace root(json, origin);
  const auto backend = parse_backend(root.at("backend").text());
  if (!backend) root.at("backend").refuse("expected cpu, cuda or hip");
  DeviceInfo device{*backend, root.at("target").text(), root.at("name").text()};
  for (const auto& [key, number] : device_numbers) {
    if (const auto found = root.find(key)) device.*number = found->integer();
  }
  return device;
}

std::string params_json(const Definition& definition, const Config& config) {
  const auto& params = definition.variants[config.variant].params;
  std::vector<std::pair<std::string_view, Value>> sorted;
  sorted.reserve(params.size());
  for (std::size_t i = 0; i < params.size(); ++i) sorted.emplace_back(params[i].name, config.params[i]);
  std::ranges::sort(sorted, {}, &std::pair<std::string_view, Value>::first);
  std::string text = "{";
  for (const auto& [name, value] : sorted) {
    text += fmt::format("{}\"{}\":{}", text.size() > 1 ? "," : "", name,
                        value.is_word() ? to_json(value).dump() : value.to_string());
  }
  return text + '}';
}

std::optional<Config> find_config(const Definition& definition, std::string_view variant,
                                  std::string_view params) {
  const auto index = definition.find_variant(variant);
  if (!index) return std::nullopt;
  constexpr std::string_view origin = "a config's parameters";
  const Json json = parse_json(params, origin);
  const auto& known = definition.variants[*index].params;
  if (!json.is_object() || json.size() != known.size()) return std::nullopt;
  Config config{*index};
  for (const Param& param : known) {
    const auto found = json.find(param.name);
    if (found == json.end()) return std::nullopt;
    config.params.push_back(found->is_number_integer() ? found->get<std::int64_t>()
                                                       : JsonPlace(*found, origin).value());
    if (!param.values.empty() && std::ranges::count(param.values, config.params.back()) == 0)
      return std::nullopt;
  }
  return config;
}

void JsonPlace::refuse(std::string_view cause) const { reject("{}: {}", place_, cause); }

void JsonPlace::expect(bool fits, std::string_view kind) const {
  if (fits) return;
  refuse(fmt::format("expected {}, not {}", kind,
                     is_object() ? "an object"
                     : is_list() ? "a list"
                     : is_text() ? quote(text())
                                 : json_->dump()));
}

bool JsonPlace::is_text() const { return json_->is_string(); }
bool JsonPlace::is_flag() const { return json_->is_boolean(); }
bool JsonPlace::is_list() const { return json_->is_array(); }
bool JsonPlace::is_object() const { return json_->is_object(); }

const std::string& JsonPlace::text() const {
  if (!is_text()) expect(false, "text");
  return json_->get_ref<const std::string&>();
}

std::string JsonPlace::spelling() const {
  if (is_text()) return text();
  if (is_flag()) return json_->get<bool>() ? "True" : "False";
  expect(json_->is_number(), "text, a number or a boolean");
  return json_->is_number_unsigned() ? std::to_string(json_->get<std::uint64_t>()) : json_->dump();
}

Value JsonPlace::value() const {
  if (is_text()) return Value::word(text());
  const Value value = parse_value(spelling());
  if (value.is_word()) refuse(fmt::format("{} does not fit in 64 bits", spelling()));
  return value;
}

std::int64_t JsonPlace::integer() const {
  expect(json_->is_number() && value().is_integer(), "a whole number");
  return value().integer();
}

std::vector<JsonPlace> JsonPlace::items() const {
  expect(is_list(), "a list");
  if (json_->size() > max_param_values)
    refuse(fmt::format("more than the limit of {} entries", max_param_values));
  std::vector<JsonPlace> items;
  items.reserve(json_->size());
  for (const Json& item : *json_) {
    items.emplace_back(item, place_ + (is_root_ ? ": [" : "[") + std::to_string(items.size()) + ']')
        .is_root_ = false;
  }
  return items;
}

JsonPlace JsonPlace::member(const std::string& key, const Json& json) const {
  JsonPlace child(json, "");
  child.place_.reserve(place_.size() + key.size() + 2);
  child.place_.append(place_).append(is_root_ ? ": " : ".").append(is_identifier(key) ? key : quote(key));
  child.key_ = key;
  child.is_root_ = false;
  return child;
}

std::vector<JsonPlace> JsonPlace::members() const {
  expect(is_object(), "an object");
  std::vector<JsonPlace> members;
  members.reserve(json_->size());
  for (const auto& [key, json] : json_->get_ref<const Json::object_t&>())
    members.push_back(member(key, json));
  return members;
}

std::optional<JsonPlace> JsonPlace::find(std::string_view key) const {
  expect(is_object(), "an object");
  for (const auto& [name, json] : json_->get_ref<const Json::object_t&>()) {
    if (name == key && !json.is_null()) return member(name, json);
  }
  return std::nullopt;
}

JsonPlace JsonPlace::at(std::string_view key) const {
  auto found = find(key);
  if (!found) refuse(fmt::format("has no {}", quote(key)));
  return std::move(*found);
}

std::vector<JsonPlace> JsonPlace::items(std::string_view key) const {
  const auto found = find(key);
  return found ? found->items() : std::vector<JsonPlace>{};
}

std::vector<JsonPlace> JsonPlace::members(std::string_view key) const {
  const auto found = find(key);
  return found ? found->members() : std::vector<JsonPlace>{};
}

void JsonPlace::allow(std::initializer_list<std::string_view> keys) const {
  expect(is_object(), "an object");
  for (const auto& [name, json] : json_->get_ref<const Json::object_t&>()) {
    if (name == "description") {
      member(name, json).expect(json.is_string(), "text");
    } else if (std::ranges::find(keys, name) == keys.end()) {
      std::vector<std::string> known(keys.begin(), keys.end());
      known.emplace_back("description");
      refuse(unknown_name("key", name, known));
    }
  }
}

}  // namespace tb
