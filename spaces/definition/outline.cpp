#include "spaces/definition/outline.hpp"

#include <algorithm>

#include "spaces/definition/rules.hpp"
#include "spaces/expression/evaluator.hpp"
#include "spaces/support/error.hpp"

namespace tb {

std::vector<Outline> outline(const Definition& definition, const DeviceInfo& device,
                             const std::vector<Value>& options) {
  // Each dim gets a large odd number of its own, and is recognized by it in an extent.
  std::vector<std::int64_t> marks(definition.dims.size());
  std::ranges::generate(marks, [mark = std::int64_t{1'000'003}]() mutable { return mark += 7'918; });
  const Rules& rules = *definition.rules;
  const std::vector<Value> globals = globals_of(rules, device, {marks, options});
  Evaluator values{rules.program, globals.data(), nullptr};

  std::vector<Outline> outlines;
  for (std::size_t index = 0; index < definition.args.size(); ++index) {
    if (!definition.args[index].from_caller) continue;
    Outline& found = outlines.emplace_back(Outline{.argument = &definition.args[index]});
    const ArgumentRules& argument = rules.args[index];
    if (argument.when && !values.holds(*argument.when)) continue;
    found.type = values.type(argument.type);
    for (const Expression& extent : argument.shape) {
      std::optional<std::size_t>& dim = found.dims.emplace_back();
      try {
        const auto mark = std::ranges::find(marks, values.integer(extent));
        if (mark != marks.end()) dim = static_cast<std::size_t>(mark - marks.begin());
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): such as n / 2, which is no dim
      }
    }
  }
  return outlines;
}

}  // namespace tb
