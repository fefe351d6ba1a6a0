#include "spaces/problem/triton_signatures.hpp"

#include <algorithm>
#include <limits>

#include "spaces/support/error.hpp"

namespace tb {

TritonSignatures::TritonSignatures(const Problem& problem, const Config& config)
    : problem_(problem),
      rules_(problem.definition().rules->variants[config.variant]),
      values_(problem.evaluator(config.params.data())) {
  for (const StepRules& step : rules_.steps) {
    Evaluator apart = problem.evaluator(config.params.data());
    if (step.when && !apart.holds(*step.when) && !apart.has_read_shape()) continue;
    std::string text;
    for (const Reference& reference : step.args) text += (text.empty() ? "" : ",") + describe(reference);
    signatures_.emplace_back(fmt::format("step.{}", step.kernel), std::move(text));
  }
}

bool TritonSignatures::may_specialize(const std::string& name) const {
  return rules_.specializes && std::ranges::count(rules_.not_specialized, name) == 0;
}

std::string TritonSignatures::describe(const Reference& reference) {
  const std::size_t index = reference.index;
  if (reference.kind == Reference::Kind::workspace) {
    const MaybeExpression& type = rules_.workspace[index].type;
    return fmt::format("*{}:16", type ? name_of(values_.type(*type)) : "u8");
  }
  if (reference.kind == Reference::Kind::computed) {
    const ComputedArgument& computed = rules_.computed[index];
    return describe_scalar(computed.name, computed.type, &computed.value);
  }
  const Argument& argument = problem_.definition().args[index];
  const ArgumentRules& rules = problem_.definition().rules->args[index];
  if (argument.is_tensor) return describe_tensor(index);
  return describe_scalar(argument.name, rules.type, argument.from_caller ? nullptr : &*rules.value);
}

std::string TritonSignatures::describe_tensor(std::size_t index) {
  const Rules& all = *problem_.definition().rules;
  const ArgumentRules& rules = all.args[index];
  if (rules.when && !values_.holds(*rules.when)) return "none";
  std::string text = fmt::format("*{}", name_of(values_.type(rules.type)));
  if (!may_specialize(problem_.definition().args[index].name)) return text;
  if (problem_.globals_[all.first_align + index] == Layout::full_alignment) text += ":16";
  const bool on_amd = problem_.device().backend == Backend::hip;
  if (on_amd && problem_.placed_[index].bytes <= std::numeric_limits<std::int32_t>::max()) text += ":near";
  bakes_layout_ = bakes_layout_ || on_amd || rules_.align < Layout::full_alignment;
  return text;
}

std::string TritonSignatures::describe_scalar(const std::string& name, const Expression& type,
                                              const Expression* value) {
  const DataType known = values_.type(type);
  std::string text{name_of(known)};
  if (value == nullptr || !is_integer(known) || known == DataType::boolean) return text;
  const bool is_literal = problem_.definition().rules->program.nodes[value->node].op == Op::constant;
  if (!is_literal && !may_specialize(name)) return text;
  const std::int64_t number = values_.integer(*value);
  return text + (number == 1 ? ":1" : number % 16 == 0 ? ":16" : "");
}

}  // namespace tb
