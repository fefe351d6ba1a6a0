// JSON in and out. Reading is strict where the library is lax (repeated keys, unbounded nesting), and
// JsonPlace carries a value's place so that every complaint about it says where it stands.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spaces/definition/config.hpp"
#include "spaces/definition/device_info.hpp"
#include "spaces/definition/shape.hpp"

namespace tb {

using Json = nlohmann::ordered_json;

// Python's json module also takes NaN and Infinity, which become null here, and any number of keys, of which
// the last of each name counts.
enum class JsonDialect : bool { strict, python };

// `origin` opens each error message.
Json parse_json(std::string_view text, std::string_view origin, JsonDialect dialect = JsonDialect::strict);

Json to_json(const Value& value);
Json to_json(const Definition& definition, const Shape& shape);  // every dim and option
std::string device_json(const DeviceInfo& device);
DeviceInfo parse_device_json(std::string_view text);

// The accessors reject a value of another kind: `scale.json: variants.plain.source: expected text`.
class JsonPlace {
 public:
  JsonPlace(const Json& json, std::string_view origin) : json_(&json), place_(origin) {}

  [[nodiscard]] const Json& json() const { return *json_; }
  [[nodiscard]] const std::string& place() const { return place_; }
  [[nodiscard]] std::string_view key() const { return key_; }  // in its parent
  [[noreturn]] void refuse(std::string_view cause) const;

  [[nodiscard]] bool is_text() const;
  [[nodiscard]] bool is_flag() const;
  [[nodiscard]] bool is_list() const;
  [[nodiscard]] bool is_object() const;

  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] std::string spelling() const;  // text as it is, and a number or boolean as Python writes it
  [[nodiscard]] Value value() const;           // a number, a word, or a boolean as 0 or 1
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] std::vector<JsonPlace> items() const;
  [[nodiscard]] std::vector<JsonPlace> members() const;
  [[nodiscard]] std::optional<JsonPlace> find(std::string_view key) const;  // null counts as absent
  [[nodiscard]] JsonPlace at(std::string_view key) const;
  // The items or members under a key; none if it is absent.
  [[nodiscard]] std::vector<JsonPlace> items(std::string_view key) const;
  [[nodiscard]] std::vector<JsonPlace> members(std::string_view key) const;
  // Rejects any other key but "description", and names the nearest of these.
  void allow(std::initializer_list<std::string_view> keys) const;

 private:
  [[nodiscard]] JsonPlace member(const std::string& key, const Json& json) const;
  void expect(bool fits, std::string_view kind) const;

  const Json* json_;
  std::string place_;
  std::string_view key_;
  bool is_root_ = true;
};

}  // namespace tb
