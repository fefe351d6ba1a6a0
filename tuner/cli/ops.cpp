// `tune ops`
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "spaces/support/text.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/import/operator_source.hpp"
#include "tuner/results/text_table.hpp"

namespace tb {
namespace {

std::vector<std::string> callers_arguments(const Definition& definition) {
  std::vector<std::string> names;
  for (const Argument& argument : definition.args) {
    if (argument.from_caller) names.push_back(argument.name);
  }
  return names;
}

std::vector<std::string> variants_of(const Definition& definition) {
  std::vector<std::string> names = names_of(definition.variants);
  if (definition.prepare) names.erase(names.begin() + static_cast<std::ptrdiff_t>(*definition.prepare));
  return names;
}

std::string spell(const Json& value) {
  return value.is_string()   ? value.get<std::string>()
         : value.is_object() ? spell(value.at("expr"))
                             : value.dump();
}

void print_operator(const Definition& definition, const Json& options) {
  std::vector<std::string> dims;
  for (const Dim& dim : definition.dims)
    dims.push_back(dim.fallback ? fmt::format("{} (default {})", dim.name, *dim.fallback) : dim.name);
  fmt::print("{}{}{}\n", definition.name, definition.description.empty() ? "" : ": ", definition.description);
  const auto print_list = [](std::string_view heading, const std::vector<std::string>& names) {
    if (!names.empty()) fmt::print("  {:11}{}\n", heading, fmt::join(names, ", "));
  };
  print_list("dims:", dims);
  print_list("arguments:", callers_arguments(definition));
  print_list("strides:", definition.strides);
  print_list("variants:", variants_of(definition));
  TextTable table{{"  option", "values", "default"}};
  for (const auto& [name, option] : options.items()) {
    std::vector<std::string> values;
    for (const Json& value : option.at("values")) values.push_back(spell(value));
    if (std::ranges::count(values, "e4m3fn") > 0 && std::ranges::count(values, "e4m3fnuz") > 0)
      values.emplace_back("fp8");
    table.add({"  " + name, fmt::format("{}", fmt::join(values, " ")),
               option.contains("default") ? spell(option.at("default")) : "(required)"});
  }
  if (!options.empty()) table.print();
}

struct OpsFlags {
  std::vector<std::string> operators;
  bool json = false;
};

Exit list_operators(const OpsFlags& flags) {
  Json all = Json::array();
  for (const std::string& name : flags.operators.empty() ? built_in_operators() : flags.operators) {
    const DefinitionPtr definition = load_operator(name).definition;
    const Json options = Json::parse(definition->text).value("options", Json::object());
    if (!flags.json) print_operator(*definition, options);
    all.push_back({{"name", definition->name},
                   {"description", definition->description},
                   {"dims", names_of(definition->dims)},
                   {"options", options},
                   {"args", callers_arguments(*definition)},
                   {"strides", definition->strides},
                   {"variants", variants_of(*definition)}});
  }
  if (flags.json) fmt::print("{}\n", dump_json(all, 2));
  return Exit::success;
}

}  // namespace

void add_ops(Command& root) {
  Command command = root.subcommand("ops", "The built-in operators, with their dims and options");
  auto& flags = command.flags<OpsFlags>();
  command.option("operator", flags.operators, "Only these: names, or definition files");
  command.flag("--json", flags.json, "Print JSON");
  command.on_run([&flags] { return list_operators(flags); });
}

}  // namespace tb
