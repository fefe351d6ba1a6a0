#include "spaces/problem/launch.hpp"

#include <limits>

#include "spaces/definition/rules.hpp"
#include "spaces/problem/problem.hpp"
#include "spaces/support/error.hpp"

namespace tb {
namespace {

constexpr std::int64_t largest_extent = std::numeric_limits<std::int32_t>::max();
constexpr std::int64_t largest_size = std::int64_t{1} << 56;  // so that the parts' sum cannot overflow
constexpr std::size_t workspace_alignment = 256;

std::uint32_t scalar_bytes(DataType type) { return static_cast<std::uint32_t>(bits_of(type) + 7) / 8; }

std::string spell(const KernelArgument& argument) {
  return fmt::format(" {}{}:{}", "cpwm"[static_cast<int>(argument.source)], argument.bytes, argument.value);
}

template <class Numbers>
std::string spell(std::string_view label, const Numbers& numbers) {
  std::string text(label);
  for (const auto number : numbers) text += ' ' + std::to_string(number);
  return text;
}

}  // namespace

class LaunchBuilder {
 public:
  LaunchBuilder(const Problem& problem, const Config& config)
      : problem_(problem),
        rules_(problem.definition().rules->variants[config.variant]),
        values_(problem.evaluator(config.params.data())) {}

  Launch build() {
    for (const WorkspaceRules& part : rules_.workspace) add_workspace(part);
    for (const TensorMapRules& map : rules_.tensor_maps) launch_.tensor_maps.push_back(tensor_map(map));
    for (const StepRules& step : rules_.steps) add_step(step);
    for (const Reference& tensor : rules_.constants)
      launch_.constants.push_back({resolve(tensor), problem_.placed_[tensor.index].bytes});
    return std::move(launch_);
  }

 private:
  bool holds(const MaybeExpression& condition, bool fallback) {
    return condition ? values_.value(*condition).truth() : fallback;
  }

  std::uint32_t amount(const MaybeExpression& expression) {
    return expression ? static_cast<std::uint32_t>(values_.bounded(*expression, 0, largest_extent)) : 0;
  }

  template <class Number, std::size_t size>
  void fill(std::array<Number, size>& numbers, const std::vector<Expression>& expressions,
            std::int64_t least) {
    const std::int64_t most = sizeof(Number) == 4 ? largest_extent : largest_size;
    for (std::size_t i = 0; i < expressions.size(); ++i) {
      numbers[i] = static_cast<Number>(values_.bounded(expressions[i], least, most));
    }
  }

  void add_workspace(const WorkspaceRules& part) {
    const auto bytes = static_cast<std::size_t>(values_.bounded(part.bytes, 0, largest_size));
    const std::size_t offset = launch_.workspace_bytes;
    parts_.push_back(bytes == 0 ? KernelArgument{}
                                : KernelArgument{KernelArgument::Source::workspace, 8, offset});
    if (bytes > 0 && holds(part.zeroed, false)) launch_.zeroed.push_back({offset, bytes});
    launch_.workspace_bytes += (bytes + workspace_alignment - 1) / workspace_alignment * workspace_alignment;
  }

  KernelArgument scalar(const Expression& value, DataType type) {
    return {KernelArgument::Source::constant, scalar_bytes(type), values_.scalar_bits(value, type)};
  }

  KernelArgument resolve(const Reference& reference) {
    const std::size_t i = reference.index;
    switch (reference.kind) {
      case Reference::Kind::workspace:
        return parts_[i];
      case Reference::Kind::tensor_map:
        return {KernelArgument::Source::tensor_map, 128, i};
      case Reference::Kind::computed:
        return scalar(rules_.computed[i].value, values_.type(rules_.computed[i].type));
      case Reference::Kind::argument:
        break;
    }
    const Argument& argument = problem_.definition().args[i];
    const ArgumentRules& rules = problem_.definition().rules->args[i];
    const Problem::Placed& placed = problem_.placed_[i];
    if (!argument.from_caller) return scalar(*rules.value, placed.type);
    const std::uint32_t bytes = argument.is_tensor ? 8 : scalar_bytes(placed.type);
    if (!placed.present) return {KernelArgument::Source::constant, bytes, placed.fallback};
    return {KernelArgument::Source::caller, bytes, rules.position, placed.fallback};
  }

  TensorMap tensor_map(const TensorMapRules& rules) {
    TensorMap map{.tensor = resolve(rules.tensor)};
    if (map.tensor.source == KernelArgument::Source::constant || !holds(rules.when, true)) return {};
    map.present = true;
    map.type = rules.type ? values_.type(*rules.type) : problem_.placed_[rules.tensor.index].type;
    map.rank = static_cast<std::uint32_t>(rules.dims.size());
    fill(map.dims, rules.dims, 0);
    fill(map.strides, rules.strides, 0);
    fill(map.box, rules.box, 1);
    map.swizzle = amount(rules.swizzle);
    map.l2_promotion = amount(rules.l2_promotion);
    return map;
  }

  void add_step(const StepRules& rules) {
    if (!holds(rules.when, true)) return;
    Step step{rules.kernel};
    fill(step.grid, rules.grid, 0);
    if (step.grid[0] == 0 || step.grid[1] == 0 || step.grid[2] == 0) return;
    fill(step.block, rules.block, 1);
    fill(step.cluster, rules.cluster, 1);
    step.shared_bytes = amount(rules.shared);
    step.overlap = holds(rules.overlap, false);
    step.offsets = rules.offsets;
    step.args.reserve(rules.args.size());
    for (const Reference& reference : rules.args) step.args.push_back(resolve(reference));
    launch_.steps.push_back(std::move(step));
  }

  const Problem& problem_;
  const VariantRules& rules_;
  Evaluator values_;
  std::vector<KernelArgument> parts_;
  Launch launch_;
};

Launch Problem::launch(const Config& config) const { return LaunchBuilder(*this, config).build(); }

std::string to_string(const Launch& launch) {
  std::string text = fmt::format("workspace {}", launch.workspace_bytes);
  for (const ByteRange& range : launch.zeroed)
    text += fmt::format(" zeroed {}+{}", range.offset, range.bytes);
  for (const ConstantCopy& copy : launch.constants)
    text += fmt::format(" constant{} {}", spell(copy.tensor), copy.bytes);
  for (const TensorMap& map : launch.tensor_maps) {
    text += "\nmap";
    if (!map.present) continue;
    text += fmt::format("{} {} rank {} {} {} {} swizzle {} l2 {}", spell(map.tensor), name_of(map.type),
                        map.rank, spell("dims", map.dims), spell("strides", map.strides),
                        spell("box", map.box), map.swizzle, map.l2_promotion);
  }
  for (const Step& step : launch.steps) {
    text += fmt::format("\nkernel {} {} {} {} shared {} overlap {} args", step.kernel,
                        spell("grid", step.grid), spell("block", step.block), spell("cluster", step.cluster),
                        step.shared_bytes, step.overlap);
    for (const KernelArgument& argument : step.args) text += spell(argument);
    if (!step.offsets.empty()) text += spell(" at", step.offsets);
  }
  return text;
}

}  // namespace tb
