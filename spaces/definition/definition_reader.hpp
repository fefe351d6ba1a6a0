// What the readers of an operator and of its variants share.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "spaces/definition/definition.hpp"
#include "spaces/definition/json.hpp"
#include "spaces/definition/rules.hpp"

namespace tb {

// As parse_definition. Errors in a variant that was inlined from a file name that file.
DefinitionPtr read_definition(const Json& json, std::string_view origin,
                              const std::map<std::string, std::string>& variant_files = {});

// Reads expressions and the names that they may use. A copy is an inner scope.
class ExpressionReader {
 public:
  explicit ExpressionReader(NodePool& program) : scope_(program) {}

  [[nodiscard]] Scope& scope() { return scope_; }
  // Rejects a name that is malformed or taken. It may hide a device fact, so new facts break no definition.
  std::string new_name(std::string_view name, const JsonPlace& place);

  [[nodiscard]] Expression read(const JsonPlace& json, Arithmetic arithmetic = Arithmetic::exact) const;
  [[nodiscard]] MaybeExpression read(const JsonPlace& parent, std::string_view key,
                                     Arithmetic arithmetic = Arithmetic::exact) const;
  [[nodiscard]] std::vector<Expression> read_list(const JsonPlace& json, std::size_t least,
                                                  std::size_t most) const;
  [[nodiscard]] Expression read_type(const JsonPlace& json) const;
  [[nodiscard]] std::vector<Requirement> read_requirements(const JsonPlace& parent) const;
  // Adds the parent's `derived` to the scope, and returns those that are macros.
  std::vector<MacroRules> read_derived(const JsonPlace& parent);

 private:
  Scope scope_;
  std::vector<std::string_view> hidden_facts_;
};

const std::string& read_identifier(const JsonPlace& json);
std::vector<JsonPlace> bounded_items(const JsonPlace& json, std::size_t least, std::size_t most);
std::vector<Value> read_distinct_values(const JsonPlace& json);
// The members of a name-to-thing object, without its "description".
std::vector<JsonPlace> named_members(const JsonPlace& parent, std::string_view key);

// Appends to definition.variants and rules.variants.
void read_variant(const JsonPlace& json, std::string_view name, ExpressionReader expressions,
                  Definition& definition, Rules& rules);

}  // namespace tb
