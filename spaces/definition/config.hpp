// A config: a variant with a value for each parameter.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spaces/definition/definition.hpp"

namespace tb {

struct Config {
  std::size_t variant = 0;
  std::vector<Value> params;  // in the variant's order

  friend bool operator==(const Config&, const Config&) = default;
};

// For hash tables. It differs from one process to the next, so nothing may store it or sort by it.
std::uint64_t fingerprint(const Config& config);

// A compact JSON object with sorted keys: {"BLOCK":64,"UNROLL":2}.
std::string params_json(const Definition& definition, const Config& config);

// Twelve hex digits from the operator's name, the variant's name and params_json.
std::string config_id(const Definition& definition, const Config& config);

// "unrolled BLOCK=64 UNROLL=2"
std::string describe(const Definition& definition, const Config& config);

// Replaces each {NAME} that `values` has.
std::string fill_placeholders(std::string text,
                              const std::vector<std::pair<std::string, std::string>>& values);

// The functions that its steps launch, by their names in its code.
std::vector<std::string> kernel_names(const Definition& definition, const Config& config);

// The inverse of params_json. Empty if the definition has no such variant, parameter or value (any more).
std::optional<Config> find_config(const Definition& definition, std::string_view variant,
                                  std::string_view params);

}  // namespace tb
