// `tune space FILE`
#include "spaces/problem/space.hpp"

#include <nlohmann/json.hpp>

#include "spaces/support/error.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/files.hpp"
#include "tuner/import/t1.hpp"
#include "tuner/results/text_table.hpp"

namespace tb {
namespace {

struct SpaceFlags {
  std::string file;
  bool json = false;
};

Exit describe_space(const SpaceFlags& flags) {
  const std::string text = read_file(flags.file, max_definition_bytes);
  const Json file = is_gzipped(text) ? Json{} : parse_json(text, flags.file);
  if (!is_t1(file))
    reject(R"({}: has no "ConfigurationSpace"; `tune space` reads an uncompressed T1 file)", flags.file);
  Json json = read_t1_space(file, flags.file);
  const DefinitionPtr definition = definition_of_space(json, flags.file);
  const Problem problem(*definition, {}, {});
  const Space space(problem, definition->plain);
  const auto configs = static_cast<std::int64_t>(space.size());
  const auto combinations = static_cast<std::int64_t>(space.combinations());
  const bool exact = space.for_each([](const Config&) { return true; }, Space::counting_effort);
  if (flags.json) {
    json.update({{"combinations", combinations}, {"configs", configs}, {"exact", exact}});
    fmt::print("{}\n", dump_json(json));
    return Exit::success;
  }
  TextTable table{{"parameter", "values"}};
  for (const auto& [name, values] : json["params"].items()) table.add({name, dump_json(values)});
  for (const Json& condition : json["require"]) table.add({"(condition)", condition.get<std::string>()});
  table.print();
  fmt::print("{}{} configs, of {} combinations\n", exact ? "" : "About ", configs, combinations);
  return Exit::success;
}

}  // namespace

void add_space(Command& root) {
  Command command = root.subcommand("space", "The parameters and the size of a T1 file's search space");
  auto& flags = command.flags<SpaceFlags>();
  command.option("file", flags.file, "A T1 file", Command::Need::required);
  command.flag("--json", flags.json, "Print JSON");
  command.on_run([&flags] { return describe_space(flags); });
}

}  // namespace tb
