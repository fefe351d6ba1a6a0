// `tune ban DB CONFIG [SHAPE]` and `tune pin DB CONFIG [SHAPE]`
#include <fmt/format.h>

#include "spaces/definition/json.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/results/text_table.hpp"
#include "tuner/session/shared_database.hpp"
#include "tuner/ship/overruling.hpp"

namespace tb {
namespace {

struct RuleFlags {
  std::string database;
  std::string config;
  std::string op;
  std::vector<std::string> words;
  bool undo = false;
};

// The key that the words stand for, which must be one of the file's shapes.
std::string stored_shape(const Database& database, const std::string& op,
                         const std::vector<std::string>& words) {
  if (words.empty()) return {};
  const std::string text = fmt::format("{}", fmt::join(words, " "));
  std::optional<Error> refusal;
  for (const DefinitionRow& row : database.all<DefinitionRow>("WHERE op = ?", op)) {
    const DefinitionPtr definition = parse_definition(row.json, database.name());
    for (const DeviceRow& device : database.all<DeviceRow>()) {
      try {
        std::string key = shape_key(*definition, make_shape(*definition, parse_settings(text),
                                                            parse_device_json(device.facts).fp8()));
        if (database.find<ShapeRow>(op, key)) return key;
      } catch (const Error& error) {
        refusal = error;
      }
    }
  }
  if (refusal) throw Error{*refusal};
  reject("{}: has no {} shape {}; see `tune show`", database.name(), op, quote(text));
}

Exit rule(const RuleFlags& flags, std::string_view ruling) {
  RuleRow row{.config = flags.config, .ruling = std::string{flags.undo ? ruling::lifted : ruling}};
  std::string name;
  {
    const auto database = open_for_reading(flags.database);
    const auto config = database->find<ConfigRow>(flags.config);
    if (!config || (!flags.op.empty() && flags.op != config->op)) {
      reject("{}: has no config {}; `tune show --trials` lists their ids", flags.database,
             quote(flags.config));
    }
    row.op = config->op;
    row.shape = stored_shape(*database, row.op, flags.words);
    name = describe(*config);
    // Another machine's clock may be ahead, and the new rule must still be the latest.
    row.at = timestamp();
    database->scan<RuleRow>([&](const RuleRow& other) { row.at = std::max(row.at, other.at + 1); });
  }
  const auto database = open_for_writing(flags.database);
  Transaction transaction = database->transaction(Database::Access::write);
  const Overruled overruled = add_rule(*database, row);
  transaction.commit();
  fmt::print("{} ({}) is {} for {}. Winners replaced: {}.\n", row.config, name,
             flags.undo              ? "neither banned nor pinned"
             : ruling == ruling::ban ? "banned"
                                     : "pinned",
             row.shape.empty() ? "every shape" : row.shape, overruled.replaced);
  if (overruled.removed > 0) fmt::print("Shapes left without a winner: {}.\n", overruled.removed);
  if (overruled.waiting > 0)
    fmt::print("Shapes that keep their winner, as the pinned config has not passed a trial there: {}.\n",
               overruled.waiting);
  if (overruled.replaced + overruled.removed + overruled.waiting > 0)
    fmt::print("Tune again to time them beside the vendor library and check them on other shapes.\n");
  return Exit::success;
}

void add_ruling(Command& root, std::string_view ruling, const std::string& help) {
  Command command = root.subcommand(std::string{ruling}, help);
  auto& flags = command.flags<RuleFlags>();
  command.option("database", flags.database, "The database", Command::Need::required);
  command.option("config", flags.config, "The config's id, as `tune show` gives it", Command::Need::required);
  command.option("shape", flags.words, "Only for this shape, as in m=1 n=8192 k=8192; default: every shape");
  command.option("--op", flags.op, "The config's operator, as a check");
  command.flag("--undo", flags.undo, "Lift the rule");
  command.on_run([&flags, ruling] { return rule(flags, ruling); });
}

}  // namespace

void add_ban(Command& root) {
  add_ruling(root, ruling::ban, "Rules a config out, also through later tuning and merging");
}

void add_pin(Command& root) {
  add_ruling(root, ruling::pin, "Makes a config the winner wherever it passes its check");
}

}  // namespace tb
