// The expressions of a definition, in lists that run parallel to those of Definition. Only spaces/ looks
// inside; other code asks a Problem.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spaces/definition/shape.hpp"
#include "spaces/expression/expression.hpp"

namespace tb {

// The first slots of a problem's globals. The first three are words.
constexpr std::array<std::string_view, 12> fact_names{
    "backend", "arch",          "fp8",         "sm",           "compute_units", "wave_size",
    "dies",    "shared_memory", "cache_bytes", "vector_bytes", "bytes_per_us",  "flops_per_us"};

using MaybeExpression = std::optional<Expression>;

struct Requirement {
  Expression that;
  std::string why;
};

// For one that fails: its `why`, and its expression.
std::string explain(const Requirement& requirement);

struct OptionRules {
  std::string macro;
  MaybeExpression fallback;  // its global slots count from the first option
  std::optional<std::size_t> shorthand_for;
};

struct ArgumentRules {
  Expression type;
  std::vector<Expression> shape;
  MaybeExpression when;
  MaybeExpression value;     // every scalar has one
  MaybeExpression fallback;  // a scalar's "default"
  MaybeExpression fill_min, fill_max;
  MaybeExpression relative, absolute, of_rms;
  std::size_t position = 0;  // among the arguments that are from_caller
  bool exact_value = true;
  bool is_restrict = false;
};

struct WorkspaceRules {
  std::string name;
  Expression bytes;
  MaybeExpression zeroed;
  MaybeExpression type;  // of its elements, for parameters by name
};

// What a step passes to its kernel, or a tensor map points into.
struct Reference {
  enum class Kind : std::uint8_t { argument, workspace, tensor_map, computed };
  Kind kind = Kind::argument;
  std::size_t index = 0;  // into the list that the kind names
};

struct ComputedArgument {
  std::string name;  // may be empty
  Expression type;
  Expression value;
};

struct TensorMapRules {
  std::string name;
  Reference tensor;
  MaybeExpression type;
  std::vector<Expression> dims, strides, box;
  MaybeExpression swizzle, l2_promotion, when;
};

struct StepRules {
  std::size_t kernel = 0;
  std::vector<Expression> grid, block, cluster;
  MaybeExpression shared, overlap, when;
  std::vector<Reference> args;
  std::vector<std::uint32_t> offsets;  // of each of `args`, if they are packed
};

struct MacroRules {
  std::string name;
  Expression value;
};

struct VariantRules {
  std::vector<std::string> targets;
  std::int64_t align = 1;
  std::vector<Requirement> require;  // `align` among them
  std::vector<MacroRules> macros;    // parameters, then derived values
  MaybeExpression cost;
  std::vector<WorkspaceRules> workspace;
  std::vector<TensorMapRules> tensor_maps;
  std::vector<ComputedArgument> computed;
  std::vector<Reference> args;  // of a step that lists none
  std::vector<StepRules> steps;
  std::vector<Reference> constants;  // the tensor of each of Variant::constants
  // For Triton: whether the code may assume what it finds of a shape, and the arguments for which it may not.
  bool specializes = false;
  std::vector<std::string> not_specialized;
};

struct Rules {
  NodePool program;
  // Globals: facts | options | dims | strides | an alignment for each argument | the least of those.
  static constexpr std::size_t first_option = fact_names.size();
  std::size_t first_dim = 0;
  std::size_t first_stride = 0;
  std::size_t first_align = 0;
  std::size_t least_align = 0;

  std::vector<OptionRules> options;
  // By dim. Their global slots count from the first dim.
  std::vector<std::pair<std::size_t, Expression>> canonical, capacities;
  std::vector<Requirement> require;
  std::vector<MacroRules> macros;  // the operator's derived values in capitals
  std::vector<ArgumentRules> args;
  MaybeExpression flops, bytes;
  std::vector<VariantRules> variants;
};

// With every stride 0, and every address aligned.
std::vector<Value> globals_of(const Rules& rules, const DeviceInfo& device, const Shape& shape);

}  // namespace tb
