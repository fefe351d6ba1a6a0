// `tune baseline DB FILE --engine NAME`
#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>

#include "runtime/driver/chips.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/files.hpp"
#include "tuner/results/results.hpp"
#include "tuner/session/shared_database.hpp"

namespace tb {
namespace {

struct BaselineFlags {
  std::string database, file, engine;
};

Exit store_baselines(const BaselineFlags& flags) {
  const Json list = parse_json(read_file(flags.file), flags.file);
  std::map<nlohmann::json, Result> winners;  // by what `tune --json` says of them, in any order of keys
  const auto identity = [](const Json& op, const Json& shape, const Json& device) {
    return nlohmann::json::parse(Json::array({op, shape, device}).dump());
  };
  for (const Result& winner : read_winners(*open_for_reading(flags.database))) {
    const Json json = to_json(winner);
    winners.emplace(identity(json["op"], json["shape"], json["device"]), winner);
  }
  std::vector<BaselineRow> rows;
  for (const JsonPlace& row : JsonPlace{list, flags.file}.items()) {
    const auto found =
        winners.find(identity(row.at("op").json(), row.at("shape").json(), row.at("device").json()));
    if (found == winners.end()) row.refuse(flags.database + " has no winner with this op, shape and device");
    const Json& speed = row.at("speed").json();
    if (!speed.is_number() || speed.get<double>() <= 0) row.at("speed").refuse("expected a number above 0");
    const Result& winner = found->second;
    rows.push_back({winner.device_id, winner.definition->name, winner.key, winner.kernel_id, flags.engine,
                    speed.get<double>(), timestamp()});
  }
  Database database{flags.database, Database::Access::write};
  Transaction transaction = database.transaction(Database::Access::write);
  for (const BaselineRow& row : rows) database.put(row);
  transaction.commit();
  fmt::print(stderr, "Timed against {}: ours is faster on {} of {} shapes.\n", flags.engine,
             std::ranges::count_if(rows, [](const BaselineRow& row) { return row.speed > 1; }), rows.size());
  return Exit::success;
}

}  // namespace

void add_baseline(Command& root) {
  Command command =
      root.subcommand("baseline", "Stores how the winners fared against an engine's own kernels");
  auto& flags = command.flags<BaselineFlags>();
  command.option("database", flags.database, "The database", Command::Need::required);
  command.option("file", flags.file, "A JSON array of op, shape, device and speed", Command::Need::required);
  command.option("--engine", flags.engine, "Its name and version", Command::Need::required);
  command.on_run([&flags] { return store_baselines(flags); });
}

}  // namespace tb
