// A Hugging Face config.json, read through its family's entry in spaces/models/families.json. The entry says
// how each trait of a layer, such as KV_HEADS, follows from the config's keys; docs/model_shapes.md has the
// notation.
#pragma once

#include <map>
#include <set>
#include <stdexcept>

#include "spaces/definition/json.hpp"

namespace tb {

// The config does not say what a trait is. The message completes "it is not listed: ".
struct Underivable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class ModelConfig {
 public:
  explicit ModelConfig(const Json& json);

  [[nodiscard]] const std::string& family() const { return family_; }  // empty if the config names none
  [[nodiscard]] bool is_known() const { return is_known_; }
  [[nodiscard]] bool is_nested() const { return text_ != outer_; }  // in the config of a larger model
  // A key of the language model's section, or else of the whole config.
  [[nodiscard]] const Json* find_key(std::string_view key) const;

  // Traits are those of this layer from now on.
  void select(std::int64_t layer);
  [[nodiscard]] std::int64_t layer() const { return layer_; }

  [[nodiscard]] std::optional<Value> find(std::string_view trait);
  // These throw Underivable.
  [[nodiscard]] std::int64_t size(std::string_view trait, std::int64_t least = 1);
  [[nodiscard]] std::string word(std::string_view trait);
  [[nodiscard]] bool flag(std::string_view trait);

  // What the layer has that no operator computes.
  [[nodiscard]] std::vector<std::string> omissions();
  // The keys that a nested config left out, and for which the family's defaults have stood in.
  [[nodiscard]] const std::set<std::string>& defaulted() const { return defaulted_; }

 private:
  Value get(std::string_view trait);
  std::optional<Value> first_that_applies(const Json& rules);
  std::optional<Value> evaluate(std::string_view rule);
  const Json* follow(std::string_view path, Json& scratch);
  std::optional<Value> value_at(std::string_view path);

  const Json* outer_;
  const Json* text_;
  std::string family_;
  bool is_known_ = false;
  std::map<std::string, const Json*, std::less<>> rules_, omissions_;
  const Json* defaults_ = nullptr;
  std::int64_t layer_ = 0;
  std::map<std::string, std::optional<Value>, std::less<>> traits_;  // of this layer, so far
  std::map<std::string, std::string, std::less<>> lacking_;          // the key that each absent trait needs
  std::string lacks_;
  std::set<std::string> defaulted_;
};

}  // namespace tb
