// `tune shapes FILE`
#include <nlohmann/json.hpp>

#include "spaces/support/error.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/import/flat_shapes.hpp"
#include "tuner/import/operator_source.hpp"
#include "tuner/results/text_table.hpp"

namespace tb {
namespace {

struct ShapesFlags {
  std::string op;
  ShapeQuery query{.read_database = read_stored_shapes};
  bool json = false;
};

Exit print_shapes(ShapesFlags flags) {
  if (!flags.op.empty()) {
    flags.query.definition = load_operator(flags.op).definition;
    flags.query.op = flags.query.definition->name;
  }
  const ShapeList list = respell_shapes(read_shapes(flags.query), flags.query.definition);
  for (const std::string& note : list.notes) fmt::print(stderr, "{}\n", note);
  JsonArrayPrinter printer;
  std::size_t unsupported = 0;
  for (const ShapeEntry& entry : list.entries) {
    printer.add(to_json(entry));
    unsupported += entry.unsupported.empty() ? 0 : 1;
  }
  printer.finish();
  if (unsupported > 0) {
    fmt::print(stderr, "{} of the {} shapes cannot be tuned; \"unsupported\" says why\n", unsupported,
               list.entries.size());
  }
  return Exit::success;
}

}  // namespace

void add_shapes(Command& root) {
  Command command = root.subcommand("shapes", "Any shape source as a flat JSON array");
  auto& flags = command.flags<ShapesFlags>();
  command.option("files,--shapes", flags.query.files,
                 "Shape files, tables, logs, models, databases or bundled lists", Command::Need::required);
  command.option("--op", flags.op, "A built-in operator's name, or a definition file");
  add_model_flags(command, flags.query);
  command.flag("--json", flags.json, "Changes nothing: the output is always JSON");
  command.on_run([&flags] { return print_shapes(flags); });
}

}  // namespace tb
