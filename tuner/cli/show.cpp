// `tune show DB`
#include <filesystem>
#include <nlohmann/json.hpp>

#include "db/contents.hpp"
#include "spaces/support/error.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/files.hpp"
#include "tuner/import/t4.hpp"
#include "tuner/results/csv_table.hpp"
#include "tuner/results/text_table.hpp"
#include "tuner/session/compile_pool.hpp"

namespace tb {
namespace {

struct ShowFlags {
  std::string database;
  std::string code_folder;
  bool trials = false;
  bool json = false;
  bool csv = false;
  bool t4 = false;
};

// Names come from the file, and must not lead out of the folder.
std::string file_name_part(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
  return text;
}

void dump_code(const Database& database, const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) reject("{}: cannot be made: {}", folder.string(), error.message());
  const Contents contents = read_contents(database, /*self_contained=*/true);
  for (const auto& [id, kernel] : contents.kernels) {
    const CodeRow& code = contents.code.at(kernel.code);
    const ConfigRow& config = contents.configs.at(kernel.config);
    const char* extension = code.target.starts_with("gfx")   ? ".hsaco"
                            : code.target.starts_with("sm_") ? ".cubin"
                                                             : ".so";
    const auto name = fmt::format("{}-{}-{}-{}-{}", config.op, config.variant, config.id, code.target,
                                  code.id.substr(0, 6));
    write_file(folder / (file_name_part(name) + extension), code.object.bytes);
  }
}

void print_trials(const Database& database, bool as_json) {
  if (as_json) {
    JsonArrayPrinter printer;
    for_each_trial(database, [&](const Result& trial) { printer.add(to_json(trial)); });
    return printer.finish();
  }
  std::optional<TextTable> table;
  std::string heading;
  for_each_trial(database, [&](const Result& trial) {
    auto own = fmt::format("{} {} on {}", trial.definition->name, trial.key, trial.device.name);
    if (own != heading) {
      if (table) table->print();
      fmt::print("{}{}\n", table ? "\n" : "", heading = std::move(own));
      table.emplace(std::vector<std::string>{"config", ">µs", "status", "variant", "message"});
    }
    table->add({trial.config.id, format_figure(trial.us), trial.status, describe(trial.config),
                first_error(trial.message)});
  });
  if (table) table->print();
}

void print_t4(const Database& database) {
  Json trials = Json::array();
  for_each_trial(database, [&](const Result& trial) { trials.push_back(to_json(trial)); });
  fmt::print("{}\n", dump_json(to_t4(trials), 1));
}

Exit show(const ShowFlags& flags) {
  if (int{flags.json} + int{flags.csv} + int{flags.t4} > 1) reject("give only one of --json, --csv and --t4");
  const auto database = open_for_reading(flags.database);
  if (!flags.code_folder.empty()) dump_code(*database, flags.code_folder);
  if (flags.t4 || flags.csv) {
    (flags.t4 ? print_t4 : flags.trials ? print_trials_csv : print_winners_csv)(*database);
    return Exit::success;
  }
  if (flags.trials) {
    print_trials(*database, flags.json);
    return Exit::success;
  }
  const std::vector<Result> winners = read_winners(*database);
  if (winners.empty() && !flags.json) fmt::print("{} has no winners yet.\n", flags.database);
  (flags.json ? print_winners_json : print_winners)(winners);
  std::fflush(stdout);
  if (const std::string stale = stale_warning(winners, flags.database); !stale.empty())
    fmt::print(stderr, "{}\n", stale);
  return Exit::success;
}

}  // namespace

void add_show(Command& root) {
  Command command = root.subcommand("show", "A database's winners");
  auto& flags = command.flags<ShowFlags>();
  command.option("database", flags.database, "The database", Command::Need::required);
  command.flag("--trials", flags.trials, "List every trial");
  command.option("--dump-code", flags.code_folder,
                 "Write the winners' and fallbacks' code objects to this folder");
  command.flag("--json", flags.json, "Print JSON");
  command.flag("--csv", flags.csv, "Print CSV, for a spreadsheet");
  command.flag("--t4", flags.t4, "Print the trials as T4, the autotuning community's format");
  command.on_run([&flags] { return show(flags); });
}

}  // namespace tb
