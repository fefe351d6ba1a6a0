#include "spaces/definition/shape.hpp"

#include <algorithm>
#include <charconv>

#include "spaces/definition/rules.hpp"
#include "spaces/expression/evaluator.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

const Value* find_setting(const Settings& settings, std::string_view name) {
  const auto found = std::ranges::find(settings, name, &Settings::value_type::first);
  return found == settings.end() ? nullptr : &found->second;
}

std::string spell(const Option& option, const Value& value) {
  if (option.is_flag) return value.truth() ? "true" : "false";
  return value.to_string();
}

void append_setting(std::string& key, std::string_view name, std::string_view value) {
  key.append(key.empty() ? "" : " ").append(name).append("=").append(value);
}

void check_names(const Definition& definition, const Settings& settings) {
  for (const auto& [name, value] : settings) {
    if (!find_named(definition.dims, name) && !find_named(definition.options, name)) {
      reject("{} has an {}", definition.name,
             unknown_name("dim or option", name, names_of(definition.options, names_of(definition.dims))));
    }
    if (*find_setting(settings, name) != value) reject("{} is given twice", quote(name));
  }
}

// The option's own value for one that may be spelled another way.
Value resolve(const Option& option, const Value& given, std::string_view fp8) {
  const auto has = [&](const Value& value) { return std::ranges::count(option.values, value) > 0; };
  if (has(given)) return given;
  if (given.is_word()) {
    const auto type = translate_type_name(given.text());
    const Value meant =
        type ? Value::word(*type == "fp8" ? fp8 : *type) : parse_value(lower_case(trim(given.text())));
    if (has(meant)) return meant;
  }
  std::vector<std::string> known;
  known.reserve(option.values.size());
  for (const Value& value : option.values) known.push_back(spell(option, value));
  reject("{} cannot be {}; it is {}", option.name, quote(given.to_string()), join_words(known, "or"));
}

[[noreturn]] void reject_missing_dim(const Definition& definition, const Dim& missing) {
  std::vector<std::string> needed;
  for (const Dim& dim : definition.dims) {
    if (!dim.fallback) needed.push_back(dim.name);
  }
  reject("{} is missing; {} needs {}", quote(missing.name), definition.name, join_words(needed));
}

}  // namespace

Settings parse_settings(std::string_view text) {
  Settings settings;
  for (const std::string_view item : split(text, " ,\t\r\n")) {
    const auto mark = item.find('=');
    if (mark == std::string_view::npos || mark == 0 || mark + 1 == item.size()) {
      reject("{} is not of the form name=value", quote(item));
    }
    settings.emplace_back(item.substr(0, mark), parse_value(item.substr(mark + 1)));
  }
  return settings;
}

std::vector<Value> make_options(const Definition& definition, const Settings& settings,
                                std::string_view fp8) {
  check_names(definition, settings);
  const Rules& rules = *definition.rules;
  std::vector<Value> options(definition.options.size());
  Evaluator earlier(rules.program, options.data(), nullptr);
  for (std::size_t i = 0; i < options.size(); ++i) {
    const Option& option = definition.options[i];
    const Value* given = find_setting(settings, option.name);
    if (given == nullptr && !rules.options[i].fallback) {
      reject("{} is missing; {} has no default for it", quote(option.name), definition.name);
    }
    options[i] = resolve(option, given != nullptr ? *given : earlier.value(*rules.options[i].fallback), fp8);
  }
  for (std::size_t i = 0; i < options.size(); ++i) {
    if (const auto target = rules.options[i].shorthand_for) options[i] = options[*target];
  }
  return options;
}

Shape make_shape(const Definition& definition, const Settings& settings, std::string_view fp8) {
  return canonical(definition, shape_as_given(definition, settings, fp8));
}

Shape canonical(const Definition& definition, Shape shape) {
  const Rules& rules = *definition.rules;
  // Problem refuses these, with a better message than failing arithmetic gives.
  if (rules.canonical.empty() || shape.dims.size() != definition.dims.size() ||
      std::ranges::min(shape.dims) < 0)
    return shape;
  const std::vector<Value> given(shape.dims.begin(), shape.dims.end());
  Evaluator values(rules.program, given.data(), nullptr);
  for (const auto& [dim, rule] : rules.canonical) shape.dims[dim] = values.integer(rule);
  return shape;
}

std::vector<std::int64_t> with_capacities(const Definition& definition, std::vector<std::int64_t> dims) {
  const Rules& rules = *definition.rules;
  const std::vector<Value> given(dims.begin(), dims.end());
  Evaluator values(rules.program, given.data(), nullptr);
  for (const auto& [dim, rule] : rules.capacities) dims[dim] = values.integer(rule);
  return dims;
}

bool counts_tokens(const Definition& definition) {
  const std::string first = definition.dims.empty() ? "" : lower_case(definition.dims.front().name);
  return first == "m" || first == "tokens" || first == "rows";
}

Shape shape_as_given(const Definition& definition, const Settings& settings, std::string_view fp8) {
  Shape shape{.options = make_options(definition, settings, fp8)};
  shape.dims.reserve(definition.dims.size());
  for (const Dim& dim : definition.dims) {
    const Value* given = find_setting(settings, dim.name);
    if (given == nullptr && !dim.fallback) reject_missing_dim(definition, dim);
    const Value size = given != nullptr ? *given : *dim.fallback;
    if (!size.is_integer() || size.integer() < 0) {
      reject("{} is {}; a size is a whole number from 0 to 2^63 - 1", dim.name,
             size.is_word() ? quote(size.text()) : size.to_string());
    }
    shape.dims.push_back(size.integer());
  }
  return shape;
}

std::string dims_key(const Definition& definition, const std::vector<std::int64_t>& dims) {
  std::string key;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const Dim& dim = definition.dims[i];
    if (dim.fallback != dims[i]) append_setting(key, dim.name, std::to_string(dims[i]));
  }
  return key;
}

std::string options_key(const Definition& definition, const std::vector<Value>& options) {
  Evaluator values(definition.rules->program, options.data(), nullptr);
  std::string key;
  for (std::size_t i = 0; i < options.size(); ++i) {
    const OptionRules& rules = definition.rules->options[i];
    if (rules.shorthand_for || !rules.fallback || values.value(*rules.fallback) != options[i]) {
      append_setting(key, definition.options[i].name, spell(definition.options[i], options[i]));
    }
  }
  return key;
}

std::string shape_key(const Definition& definition, const Shape& shape) {
  const std::string dims = dims_key(definition, shape.dims);
  const std::string options = options_key(definition, shape.options);
  return dims + (dims.empty() || options.empty() ? "" : " ") + options;
}

std::vector<std::int64_t> parse_dims_key(const Definition& definition, std::string_view key) {
  std::vector<std::int64_t> dims(definition.dims.size());
  std::string_view rest = key;
  bool sound = true;
  for (std::size_t i = 0; i < dims.size() && sound; ++i) {
    const Dim& dim = definition.dims[i];
    if (rest.starts_with(dim.name) && rest.substr(dim.name.size()).starts_with('=')) {
      const auto [end, error] =
          std::from_chars(rest.data() + dim.name.size() + 1, rest.data() + rest.size(), dims[i]);
      rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
      if (rest.starts_with(' ')) rest.remove_prefix(1);
      sound = error == std::errc{} && dims[i] >= 0;
    } else {
      sound = dim.fallback.has_value();
      dims[i] = dim.fallback.value_or(0);
    }
  }
  if (!sound || !rest.empty()) reject("{} does not give the dims of {}", quote(key), definition.name);
  return dims;
}

std::int64_t dim_of(const Definition& definition, const Shape& shape, std::string_view name) {
  if (const auto index = find_named(definition.dims, name)) return shape.dims[*index];
  reject("{} has no dim {}", definition.name, quote(name));
}

Value option_of(const Definition& definition, const Shape& shape, std::string_view name) {
  if (const auto index = find_named(definition.options, name)) return shape.options[*index];
  reject("{} has no option {}", definition.name, quote(name));
}

}  // namespace tb
