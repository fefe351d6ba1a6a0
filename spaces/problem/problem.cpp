#include "spaces/problem/problem.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "spaces/definition/rules.hpp"
#include "spaces/problem/triton_signatures.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

Tolerance default_tolerance(DataType type) {
  switch (type) {
    case DataType::f32:
      return {.relative = 0x1p-16, .of_rms = 0x1p-14};
    case DataType::f16:
      return {.relative = 0x1p-10, .of_rms = 0x1p-12};
    case DataType::bf16:
      return {.relative = 0x1p-7, .of_rms = 0x1p-10};
    case DataType::e4m3fn:
    case DataType::e4m3fnuz:
      return {.relative = 0x1p-3, .of_rms = 0x1p-9};
    case DataType::e5m2:
      return {.relative = 0x1p-2, .of_rms = 0x1p-9};
    case DataType::f64:
      return {.relative = 0x1p-44, .of_rms = 0x1p-42};
    case DataType::boolean:
      return {};
    default:
      return {.absolute = bits_of(type) <= 8 ? 1.0 : 0.0};
  }
}

TestData default_test_data(DataType type) {
  if (!is_integer(type)) return {-1, 1, default_tolerance(type)};
  if (bits_of(type) > 8) return {0, 100, default_tolerance(type)};
  const auto [least, most] = range_of(type);
  return {static_cast<double>(least), static_cast<double>(most), default_tolerance(type)};
}

std::uint64_t bits_of_scalar(Evaluator& values, const ArgumentRules& rules, const Expression& scalar,
                             DataType type) {
  return rules.exact_value ? values.scalar_bits(scalar, type) : encode(type, values.real(scalar));
}

// Whether two indices can reach one element. Axes may lie in any order, but each must step over the whole
// of those with smaller strides.
bool overlaps(std::span<const std::int64_t> extents, std::span<const std::int64_t> strides) {
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    std::int64_t inner_reach = 0;
    for (std::size_t other = 0; other < extents.size(); ++other) {
      if (other != axis && strides[other] <= strides[axis])
        inner_reach += (extents[other] - 1) * strides[other];
    }
    if (extents[axis] > 1 && strides[axis] <= inner_reach) return true;
  }
  return false;
}

// Making a word takes a lock, and a thread's device is nearly always the one before.
std::array<Value, 3> words_of(const DeviceInfo& device) {
  const std::array<std::string_view, 3> texts{name_of(device.backend), device.target, device.fp8()};
  thread_local std::array<Value, 3> words{Value::word(""), Value::word(""), Value::word("")};
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i].text() != texts[i]) words[i] = Value::word(texts[i]);
  }
  return words;
}

}  // namespace

std::string explain(const Requirement& requirement) {
  const std::string rule = fmt::format("{} does not hold", quote(requirement.that.text));
  return requirement.why.empty() ? rule : fmt::format("{} ({})", requirement.why, rule);
}

std::vector<Value> globals_of(const Rules& rules, const DeviceInfo& device, const Shape& shape) {
  std::vector<Value> globals;
  globals.reserve(rules.least_align + 1);
  const auto [backend, target, fp8] = words_of(device);
  globals.assign({backend, target, fp8, device.sm, device.compute_units, device.wave_size, device.dies,
                  device.shared_memory, device.cache_bytes, device.vector_bytes, device.bytes_per_us,
                  device.flops_per_us});
  globals.insert(globals.end(), shape.options.begin(), shape.options.end());
  globals.insert(globals.end(), shape.dims.begin(), shape.dims.end());
  globals.resize(rules.first_align, 0);
  globals.resize(rules.least_align + 1, Layout::full_alignment);
  return globals;
}

Problem::Problem(const Definition& definition, const DeviceInfo& device, Shape shape, const Layout& layout)
    : definition_(&definition), device_(device), shape_(std::move(shape)), placed_(definition.args.size()) {
  const Rules& rules = *definition.rules;
  const auto callers =
      static_cast<std::size_t>(std::ranges::count_if(definition.args, &Argument::from_caller));
  if (shape_.dims.size() != definition.dims.size() || shape_.options.size() != definition.options.size() ||
      (!layout.strides.empty() && layout.strides.size() != definition.strides.size()) ||
      (!layout.aligns.empty() && layout.aligns.size() != callers)) {
    reject("{} takes {} dims, {} options, {} strides and {} arguments", definition.name,
           definition.dims.size(), definition.options.size(), definition.strides.size(), callers);
  }
  for (std::size_t i = 0; i < shape_.dims.size(); ++i) {
    if (shape_.dims[i] < 0)
      reject("{} is {}; a size cannot be negative", definition.dims[i].name, shape_.dims[i]);
  }
  globals_ = globals_of(rules, device, shape_);

  check_requirements(/*on_layout=*/false);
  Evaluator values = evaluator();
  for (std::size_t i = 0; i < placed_.size(); ++i) {
    const ArgumentRules& argument = rules.args[i];
    placed_[i].present = !argument.when || values.value(*argument.when).truth();
    if (!placed_[i].present && definition.args[i].is_tensor) continue;
    placed_[i].type = values.type(argument.type);
    if (argument.fallback)
      placed_[i].fallback = bits_of_scalar(values, argument, *argument.fallback, placed_[i].type);
    if (definition.args[i].is_tensor) place_tensor(i, layout, values);
  }
  check_requirements(/*on_layout=*/true);
}

void Problem::check_requirements(bool on_layout) const {
  Evaluator values = evaluator();
  for (const Requirement& requirement : definition_->rules->require) {
    if (requirement.that.on_layout == on_layout && !values.holds(requirement.that)) {
      reject("{} cannot run {}: {}", definition_->name, shape_key(*definition_, shape_),
             explain(requirement));
    }
  }
}

void Problem::place_tensor(std::size_t index, const Layout& layout, Evaluator& values) {
  const Rules& rules = *definition_->rules;
  const Argument& argument = definition_->args[index];
  Placed& tensor = placed_[index];
  const auto refuse = [&](std::string_view cause) {
    reject("{} cannot run {}: {} {}", definition_->name, shape_key(*definition_, shape_),
           quote(argument.name), cause);
  };
  bool overflow = false;
  const auto times = [&](std::int64_t a, std::int64_t b) {
    overflow |= __builtin_mul_overflow(a, b, &a);
    return a;
  };
  std::int64_t elements = 1;
  std::int64_t reach = 1;
  std::int64_t dense_stride = 1;
  for (std::size_t axis = argument.rank; axis-- > 0;) {
    const std::int64_t extent = tensor.extents[axis] = values.integer(rules.args[index].shape[axis]);
    if (extent < 0) refuse("has a negative extent");
    std::int64_t& stride = tensor.strides[axis] = dense_stride;
    if (argument.first_stride && axis + 1 < argument.rank) {
      const std::size_t named = *argument.first_stride + axis;
      if (!layout.strides.empty() && layout.strides[named] != Layout::dense) stride = layout.strides[named];
      if (stride < 0 && !overflow) refuse("has a negative stride");
      globals_[rules.first_stride + named] = stride;
    }
    if (axis > 0) dense_stride = times(stride, extent);
    elements = times(elements, extent);
    overflow |= __builtin_add_overflow(reach, times(std::max<std::int64_t>(extent - 1, 0), stride), &reach);
  }
  const std::int64_t bits = times(elements == 0 ? 0 : reach, bits_of(tensor.type));
  if (overflow) refuse("is too large: its size does not fit in 64 bits");
  tensor.bytes = (static_cast<std::size_t>(bits) + 7) / 8;
  if (argument.use != Use::in && elements > 0 &&
      overlaps(std::span(tensor.extents).first(argument.rank), tensor.strides)) {
    refuse("is written, and its strides make its rows overlap");
  }
  if (!layout.aligns.empty()) {
    const std::int64_t align = layout.aligns[rules.args[index].position];
    globals_[rules.first_align + index] = align;
    globals_[rules.least_align] = std::min(globals_[rules.least_align].integer(), align);
  }
}

Evaluator Problem::evaluator(const Value* params) const {
  return {definition_->rules->program, globals_.data(), params};
}

std::vector<Operand> Problem::operands() const {
  std::vector<Operand> operands;
  for (std::size_t i = 0; i < placed_.size(); ++i) {
    const Argument& argument = definition_->args[i];
    if (!argument.from_caller) continue;
    const Placed& placed = placed_[i];
    const std::size_t rank = placed.present ? argument.rank : 0;
    operands.push_back({&argument,
                        placed.present,
                        placed.type,
                        {placed.extents.data(), placed.extents.data() + rank},
                        {placed.strides.data(), placed.strides.data() + rank},
                        placed.bytes});
  }
  return operands;
}

std::vector<TestData> Problem::test_data() const {
  std::vector<TestData> all;
  Evaluator values = evaluator();
  const auto apply = [&](const MaybeExpression& written, double& field) {
    if (written) field = values.real(*written);
  };
  for (std::size_t i = 0; i < placed_.size(); ++i) {
    if (!definition_->args[i].from_caller) continue;
    const ArgumentRules& rules = definition_->rules->args[i];
    const DataType type = placed_[i].type;
    TestData& data = all.emplace_back(default_test_data(type));
    data.scalar_bits = placed_[i].fallback;
    if (!placed_[i].present) continue;
    apply(rules.fill_min, data.min);
    apply(rules.fill_max, data.max);
    if (data.min > data.max) {
      reject("{}: the fill's min, {}, is above its max, {}",
             (rules.fill_min ? rules.fill_min : rules.fill_max)->place, data.min, data.max);
    }
    apply(rules.relative, data.tolerance.relative);
    apply(rules.absolute, data.tolerance.absolute);
    apply(rules.of_rms, data.tolerance.of_rms);
    if (rules.value) data.scalar_bits = bits_of_scalar(values, rules, *rules.value, type);
  }
  return all;
}

bool Problem::is_empty() const {
  for (std::size_t i = 0; i < placed_.size(); ++i) {
    if (definition_->args[i].use != Use::in && placed_[i].bytes > 0) return false;
  }
  return true;
}

double Problem::flops() const {
  const auto& flops = definition_->rules->flops;
  return flops ? evaluator().real(*flops) : 0;
}

double Problem::bytes() const {
  if (const auto& bytes = definition_->rules->bytes) return evaluator().real(*bytes);
  double total = 0;
  for (const Placed& placed : placed_) total += static_cast<double>(placed.bytes);
  return total;
}

bool Problem::is_target_of(std::size_t variant) const {
  const auto& targets = definition_->rules->variants[variant].targets;
  return targets.empty() || std::ranges::any_of(targets, [&](const std::string& target) {
           const bool plain_sm = device_.backend == Backend::cuda && device_.target.starts_with(target) &&
                                 std::string_view(device_.target).substr(target.size()) == "a";
           return target == name_of(device_.backend) || target == device_.target || plain_sm;
         });
}

bool Problem::admits(const Config& config) const {
  if (!is_target_of(config.variant)) return false;
  Evaluator values = evaluator(config.params.data());
  return std::ranges::all_of(definition_->rules->variants[config.variant].require,
                             [&](const Requirement& requirement) { return values.holds(requirement.that); });
}

std::optional<std::string> Problem::objection(const Config& config) const {
  const VariantRules& rules = definition_->rules->variants[config.variant];
  if (!is_target_of(config.variant)) {
    return fmt::format("it is for {}, not {}", join_words(rules.targets), device_.target);
  }
  Evaluator values = evaluator(config.params.data());
  for (const Requirement& requirement : rules.require) {
    if (!values.holds(requirement.that)) return explain(requirement);
  }
  return std::nullopt;
}

std::optional<double> Problem::cost(const Config& config) const {
  const auto& cost = definition_->rules->variants[config.variant].cost;
  if (!cost) return std::nullopt;
  const double us = evaluator(config.params.data()).estimate(*cost);
  return std::isfinite(us) && us > 0 ? std::optional(us) : std::nullopt;
}

Macros Problem::macros(const Config& config) const {
  const Rules& rules = *definition_->rules;
  const VariantRules& variant = rules.variants[config.variant];
  Macros macros;
  macros.reserve(rules.options.size() + rules.macros.size() + variant.macros.size());
  for (std::size_t i = 0; i < rules.options.size(); ++i) {
    macros.emplace_back(rules.options[i].macro, shape_.options[i].to_string());
  }
  Evaluator values = evaluator(config.params.data());
  for (const auto* list : {&rules.macros, &variant.macros}) {
    for (const MacroRules& macro : *list)
      macros.emplace_back(macro.name, values.value(macro.value).to_string());
  }
  if (definition_->variants[config.variant].is_triton()) TritonSignatures{*this, config}.add_to(macros);
  return macros;
}

bool Problem::bakes_shape(const Config& config) const {
  const Rules& rules = *definition_->rules;
  Evaluator values = evaluator(config.params.data());
  for (const auto* list : {&rules.macros, &rules.variants[config.variant].macros}) {
    for (const MacroRules& macro : *list) values.value(macro.value);
  }
  return values.has_read_shape() ||
         (definition_->variants[config.variant].is_triton() && TritonSignatures{*this, config}.bakes_shape());
}

}  // namespace tb
