#include "spaces/definition/arguments_header.hpp"

#include <algorithm>

#include "spaces/definition/rules.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

struct KernelParameter {
  std::string name;
  std::string type;         // as a kernel takes it
  std::string member_type;  // as Arguments holds it

  friend bool operator==(const KernelParameter&, const KernelParameter&) = default;
};

class HeaderWriter {
 public:
  HeaderWriter(const Definition& definition, std::size_t variant)
      : definition_(definition), variant_(variant), rules_(definition.rules->variants[variant]) {}

  [[nodiscard]] std::string write() const {
    std::string text = "#pragma once\n#include \"primitives/numbers.h\"\n";
    if (!rules_.tensor_maps.empty()) text += "#include \"primitives/hopper/tma.h\"\n";
    for (const Option& option : definition_.options) {  // a keyword cannot follow tb::
      if (std::ranges::count(option.values, Value::word("bool")) > 0)
        text +=
            fmt::format("namespace tb {{ using TYPE_OF_{} = {}; }}\n", option.name, upper_case(option.name));
    }
    std::string members, names;
    for (const KernelParameter& each : parameters(rules_.args)) {
      members += fmt::format("  {} {};\n", each.member_type, each.name);
      names += each.name + ", ";
    }
    text += fmt::format("namespace tb {{\nstruct Arguments {{\n{}}};\n}}\n", members);
    text += fmt::format("#define TB_ARGUMENTS tb::Arguments{{{}}}\n", names);
    text += "#define TB_PARAMETERS(kernel) TB_PARAMETERS_OF_##kernel\n";
    for (const StepRules& step : rules_.steps) text += declare(step);
    return text;
  }

 private:
  [[nodiscard]] std::string declare(const StepRules& step) const {
    const std::string& kernel = definition_.variants[variant_].kernels[step.kernel];
    const auto own = parameters(step.args);
    const StepRules& first = *std::ranges::find(rules_.steps, step.kernel, &StepRules::kernel);
    if (own != parameters(first.args))
      refuse(fmt::format("two steps give {} different names or types", kernel));
    if (&step != &first || !is_identifier(kernel)) return "";
    std::string list;
    for (const KernelParameter& each : own)
      list += fmt::format("{} {} {}", list.empty() ? "" : ",", each.type, each.name);
    return fmt::format("#define TB_PARAMETERS_OF_{}{}\n", kernel, list);
  }

  [[nodiscard]] std::vector<KernelParameter> parameters(const std::vector<Reference>& args) const {
    std::vector<KernelParameter> list;
    for (const Reference& reference : args) {
      KernelParameter each = parameter(reference);
      if (find_named(list, each.name)) refuse(fmt::format("{} is passed twice", quote(each.name)));
      if (each.member_type.empty()) each.member_type = each.type;
      list.push_back(std::move(each));
    }
    return list;
  }

  [[nodiscard]] KernelParameter parameter(const Reference& reference) const {
    const std::size_t i = reference.index;
    if (reference.kind == Reference::Kind::workspace) {
      const WorkspaceRules& part = rules_.workspace[i];
      return {part.name, (part.type ? type_of(*part.type) : "void") + "*"};
    }
    if (reference.kind == Reference::Kind::tensor_map) {
      return {rules_.tensor_maps[i].name, "const __grid_constant__ tb::hopper::TensorMap",
              "const tb::hopper::TensorMap&"};
    }
    if (reference.kind == Reference::Kind::computed) {
      const ComputedArgument& computed = rules_.computed[i];
      if (computed.name.empty())
        refuse(fmt::format("the argument {} needs a \"name\"", quote(computed.value.text)));
      return {computed.name, type_of(computed.type)};
    }
    const Argument& argument = definition_.args[i];
    const ArgumentRules& rules = definition_.rules->args[i];
    if (!argument.is_tensor) return {argument.name, type_of(rules.type)};
    const bool is_const = argument.use == Use::in && variant_ != definition_.prepare;
    const std::string pointer = fmt::format("{}{}*", is_const ? "const " : "", type_of(rules.type));
    return {argument.name, rules.is_restrict ? pointer + " __restrict__" : pointer, pointer};
  }

  [[nodiscard]] std::string type_of(const Expression& type) const {
    const std::string& text = type.text;
    if (text == "'bool'") return "bool";
    if (text.starts_with('\'') && parse_data_type(text.substr(1, text.size() - 2)))
      return "tb::" + text.substr(1, text.size() - 2);
    if (const auto option = find_named(definition_.options, text);
        option && std::ranges::count(definition_.options[*option].values, Value::word("bool")) > 0)
      return "tb::TYPE_OF_" + text;
    if (find_named(definition_.options, text) || find_named(definition_.rules->macros, text) ||
        find_named(rules_.macros, text)) {
      return "tb::" + (find_named(definition_.options, text) ? upper_case(text) : text);
    }
    refuse(fmt::format("the type {} must be an option, or a derived value in capitals", quote(text)));
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    reject("{}: variant {} includes {}, so that its kernels get their parameters by name, and {}",
           definition_.name, definition_.variants[variant_].name, arguments_header_name, cause);
  }

  const Definition& definition_;
  std::size_t variant_;
  const VariantRules& rules_;
};

}  // namespace

std::string arguments_header(const Definition& definition, std::size_t variant) {
  return HeaderWriter(definition, variant).write();
}

}  // namespace tb
