// An operator definition (docs/definitions.md), parsed and checked. It is immutable, and safe to share
// among threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spaces/definition/device_info.hpp"
#include "spaces/expression/value.hpp"

namespace tb {

struct Dim {
  std::string name;
  std::optional<std::int64_t> fallback;  // the "default"
  bool capacity = false;                 // room that does not change which config wins
};

struct Option {
  std::string name;
  std::vector<Value> values;
  bool is_flag = false;  // its values were written as false and true
};

enum class Use : std::uint8_t { in, out, inout };

struct Argument {
  std::string name;
  bool is_tensor = false;
  bool from_caller = false;  // tensors, and scalars that are not named after a dim, stride or derived value
  bool has_default = false;  // a scalar that callers may leave out
  Use use = Use::in;
  bool in_place = true;  // it may be a tensor of the other use that has its dims, strides and size of element
  std::size_t rank = 0;
  // Its strides are Layout::strides[first_stride ...], one for each axis but the last; dense if unset.
  std::optional<std::size_t> first_stride;
  std::string fill;  // in place of random test data: FILE.npy, or FILE.py:FUNCTION
};

struct Param {
  std::string name;
  std::vector<Value> values;
};

struct Variant {
  std::string name;
  std::string source;  // relative to the definition's own file, as are the folders
  std::vector<std::string> include;
  std::map<Backend, std::vector<std::string>> flags;
  std::vector<std::string> kernels;    // every function that a step names, once; Triton's, once for each step
  std::vector<std::string> constants;  // the __constant__ arrays that tensors are copied to
  std::vector<Param> params;
  // In place of a source: the vendor's library whose algorithms are the configs. Only it knows the values of
  // the two parameters, ALGORITHM and WORKSPACE, so the variant's own space is empty.
  std::string library;
  std::string
      object;  // in place of a source: prebuilt code. In it and in `kernels`, {NAME} is a parameter's value
  std::vector<std::string> fitted_targets;  // for which every coefficient of its cost has a value of its own

  [[nodiscard]] bool is_library() const { return !library.empty(); }
  [[nodiscard]] bool is_triton() const { return source.ends_with(".py"); }
};

struct Rules;  // the definition's expressions, compiled

struct Definition {
  std::string name;
  std::string description;
  // Compact JSON with every variant inlined and keys in their written order: what a database stores.
  std::string text;
  std::vector<Dim> dims;
  std::vector<Option> options;
  std::vector<std::string> strides;
  std::vector<Argument> args;
  std::vector<Variant> variants;  // `prepare`, if any, is the last, under that name
  std::size_t plain = 0;
  std::size_t reference = 0;
  std::string python_reference;  // FILE.py:FUNCTION, which tuning asks in place of that variant
  std::optional<std::size_t> prepare;
  std::shared_ptr<const Rules> rules;

  [[nodiscard]] std::optional<std::size_t> find_variant(std::string_view variant_name) const;
};

inline bool is_python_function(std::string_view name) { return name.find(".py:") != std::string_view::npos; }

using DefinitionPtr = std::shared_ptr<const Definition>;

// `text` has its variants inlined. `origin` opens each error message.
DefinitionPtr parse_definition(std::string_view text, std::string_view origin);

// Whether a call written for `older` means the same to `newer`: its dims, strides and caller's arguments
// are the first of `newer`'s.
bool extends(const Definition& newer, const Definition& older);

}  // namespace tb
