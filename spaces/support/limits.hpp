// Bounds on what a file may ask for, far above real use, so that a wrong or hostile one is refused
// quickly and in little memory. docs/limits.md lists them.
#pragma once

#include <cstddef>

namespace tb {

constexpr std::size_t max_definition_bytes = std::size_t{4} << 20;
constexpr std::size_t max_expression_depth = 200;    // through the derived values that it uses
constexpr std::size_t max_expression_size = 10'000;  // operations
constexpr std::size_t max_derived_values = 256;      // that one variant sees, with the steps of its cost
constexpr std::size_t max_params = 64;
constexpr std::size_t max_param_values = 65'535;
constexpr double max_combinations = 1e18;  // of one variant's parameters
constexpr std::size_t max_rank = 8;
constexpr std::size_t max_list_entries = 1024;  // dims, arguments, requirements, steps

constexpr std::size_t max_json_depth = 64;
constexpr std::size_t max_json_keys = 1024;  // in one object
constexpr std::size_t max_json_values = 5'000'000;

constexpr std::size_t max_line_bytes = 64 << 10;  // in a table or a log
constexpr std::size_t max_shapes = 500'000;
constexpr std::size_t max_shape_rows = 5'000'000;       // before duplicates are joined
constexpr std::size_t max_listed_configs = 10'000'000;  // the other strategies sample a larger space
constexpr std::size_t max_data_sets = 8;                // the configs of `prepare`

}  // namespace tb
