// `tune fit DB -o FOLDER`
#include <filesystem>
#include <nlohmann/json.hpp>

#include "spaces/support/error.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/files.hpp"
#include "tuner/results/text_table.hpp"
#include "tuner/session/shared_database.hpp"
#include "tuner/ship/cost_fit.hpp"

namespace tb {
namespace {

struct FitFlags {
  std::string database;
  std::string folder = "spaces/costs";
  bool json = false;
};

// The file keeps its other variants.
std::string save_fit(const CostFit& fit, const std::filesystem::path& folder) {
  const std::string name = fmt::format("{}.{}.json", fit.op, fit.target);
  if (name.find('/') != std::string::npos) reject("{} cannot be the name of a file", name);
  const std::string path = folder / name;
  Json file = std::filesystem::exists(path) ? parse_json(read_file(path), path) : Json::object();
  if (!file.is_object()) reject("{}: expected an object of variants", path);
  file[fit.variant] = fit.coefficients;
  write_file(path, dump_json(file, 2) + '\n');
  return path;
}

Exit fit_and_save(const FitFlags& flags) {
  const std::vector<CostFit> fits = fit_costs(*open_for_reading(flags.database));
  if (fits.empty()) reject("{}: has no timed trial of a variant whose cost has coefficients", flags.database);
  std::error_code error;
  std::filesystem::create_directories(flags.folder, error);  // also if no fit is kept, for TUNEBOOK_COSTS
  if (error) reject("{}: cannot make this folder: {}", flags.folder, error.message());
  TextTable table{{"op", "target", "variant", ">trials", ">error before", ">after", "result"}};
  JsonArrayPrinter printer;
  const auto percent = [](std::optional<double> share) {
    return share ? fmt::format("{:.1f}%", 100 * *share) : "-";
  };
  const auto number = [](std::optional<double> share) { return share ? Json(*share) : Json{}; };
  bool saved = false;
  for (const CostFit& fit : fits) {
    const std::string path = fit.coefficients.empty() ? "" : save_fit(fit, flags.folder);
    saved = saved || !path.empty();
    table.add({fit.op, fit.target, fit.variant, std::to_string(fit.trials), percent(fit.error_before),
               percent(fit.error_after),
               !path.empty()      ? path
               : fit.error_before ? "kept: the fit is no better"
                                  : "kept: too few trials"});
    if (!flags.json) continue;
    printer.add({{"op", fit.op},
                 {"target", fit.target},
                 {"variant", fit.variant},
                 {"trials", fit.trials},
                 {"error_before", number(fit.error_before)},
                 {"error_after", number(fit.error_after)},
                 {"coefficients", fit.coefficients}});
  }
  flags.json ? printer.finish() : table.print();
  std::fflush(stdout);
  if (saved) fmt::print(stderr, "To use them, tune again with TUNEBOOK_COSTS={}\n", flags.folder);
  return Exit::success;
}

}  // namespace

void add_fit(Command& root) {
  Command command = root.subcommand("fit", "Fits the cost formulas' coefficients to a database's trials");
  auto& flags = command.flags<FitFlags>();
  command.option("database", flags.database, "The database to read", Command::Need::required);
  command.option("-o,--output", flags.folder, "The folder whose files to add to");
  command.flag("--json", flags.json, "Print JSON");
  command.on_run([&flags] { return fit_and_save(flags); });
}

}  // namespace tb
