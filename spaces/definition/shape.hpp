// A shape: values for an operator's dims and options. The tuner and the runtime both get their keys from
// here, so whatever was tuned is found again.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spaces/definition/definition.hpp"

namespace tb {

// Names and values as a user gave them, in any order, with defaults left out.
using Settings = std::vector<std::pair<std::string, Value>>;

struct Shape {
  std::vector<std::int64_t> dims;  // in the definition's order, as are the options
  std::vector<Value> options;

  friend bool operator==(const Shape&, const Shape&) = default;
};

// Reads "m=7 n=8192 dtype=bf16 bias=true"; spaces or commas separate.
Settings parse_settings(std::string_view text);

// Applies defaults, shorthands and `canonical`; `fp8` is what the word fp8 stands for. Rejects unknown names
// (with the nearest known one), missing or negative dims, and values that an option does not have.
Shape make_shape(const Definition& definition, const Settings& settings, std::string_view fp8);
// The same before `canonical`, for a shape whose dims will still change.
Shape shape_as_given(const Definition& definition, const Settings& settings, std::string_view fp8);
// Of the dims that describe one computation, those that it is stored under.
Shape canonical(const Definition& definition, Shape shape);
// The dims with each capacity at the size that the definition names for tuning.
std::vector<std::int64_t> with_capacities(const Definition& definition, std::vector<std::int64_t> dims);
std::vector<Value> make_options(const Definition& definition, const Settings& settings, std::string_view fp8);

// The canonical spellings, which parse_settings reads and databases store: "m=7 n=8192 k=8192" and
// "dtype=bf16". They leave out what is at its default, except shorthands, so an operator can gain dims
// and options and keep its keys.
std::string dims_key(const Definition& definition, const std::vector<std::int64_t>& dims);
std::string options_key(const Definition& definition, const std::vector<Value>& options);
std::string shape_key(const Definition& definition, const Shape& shape);  // the two, joined

// The inverse of dims_key, quick enough to read ten thousand keys in a millisecond.
std::vector<std::int64_t> parse_dims_key(const Definition& definition, std::string_view key);

// Whether the first dim is a number of tokens, which changes from call to call.
bool counts_tokens(const Definition& definition);

// For code that names an operator. They reject a name that the definition lacks.
std::int64_t dim_of(const Definition& definition, const Shape& shape, std::string_view name);
Value option_of(const Definition& definition, const Shape& shape, std::string_view name);

}  // namespace tb
