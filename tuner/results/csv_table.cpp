#include "tuner/results/csv_table.hpp"

#include <nlohmann/json.hpp>

#include "runtime/driver/chips.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/import/csv.hpp"
#include "tuner/results/text_table.hpp"

namespace tb {
namespace {

using Cells = std::vector<std::string>;

std::string cell_of(std::optional<double> number) { return number ? fmt::format("{:.6g}", *number) : ""; }

// Every dim and option has a column, so that the table can be pivoted, and read again as shapes.
class CsvPrinter {
 public:
  CsvPrinter(const Database& database, const Cells& last_headings) {
    for (const DefinitionRow& row : database.all<DefinitionRow>("ORDER BY op, id")) {
      const DefinitionPtr definition = parse_definition(row.json, database.name());
      for (const std::string& name : names_of(definition->options, names_of(definition->dims))) {
        if (std::ranges::count(settings_, name) == 0) settings_.push_back(name);
      }
    }
    Cells cells{"op", "name"};
    cells.insert(cells.end(), settings_.begin(), settings_.end());
    cells.insert(cells.end(), {"calls", "device", "config", "variant", "params", "us", "spread",
                               "tflop_per_s", "gb_per_s"});
    finish_line(std::move(cells), last_headings);
  }

  void add(const Result& result, const Cells& last_cells) const {
    const auto rate = [&](double amount) {
      return result.us && amount > 0 ? cell_of(amount / *result.us) : "";
    };
    const Json shape = to_json(*result.definition, result.shape);
    Cells cells{result.definition->name, result.name};
    for (const std::string& name : settings_)
      cells.push_back(shape.contains(name) ? JsonPlace{shape[name], name}.spelling() : "");
    cells.insert(
        cells.end(),
        {fmt::format("{}", result.calls), describe(result.device), result.config.id, result.config.variant,
         std::string{trim(describe(result.config).substr(result.config.variant.size()))}, cell_of(result.us),
         cell_of(result.spread), rate(result.flops / 1e6), rate(result.bytes / 1e3)});
    finish_line(std::move(cells), last_cells);
  }

 private:
  static void finish_line(Cells cells, const Cells& last) {
    cells.insert(cells.end(), last.begin(), last.end());
    fmt::print("{}", csv_line(cells));
  }

  Cells settings_;
};

}  // namespace

void print_winners_csv(const Database& database) {
  const std::vector<Result> winners = read_winners(database);
  const CsvPrinter printer{database,
                           {"vendor_us", "default_us", "stale", "written_by", "lone_us", "vendor_lone_us",
                            "lone_config", "lone_config_us"}};
  for (const Result& winner : winners)
    printer.add(winner, {cell_of(winner.vendor_us), cell_of(winner.default_us),
                         winner.is_stale ? "true" : "false", winner.written_by, cell_of(winner.lone_us),
                         cell_of(winner.vendor_lone_us), winner.lone_config ? winner.lone_config->id : "",
                         winner.lone_config ? cell_of(winner.lone_call_us) : ""});
}

void print_trials_csv(const Database& database) {
  const CsvPrinter printer{database, {"status", "message"}};
  for_each_trial(database, [&](const Result& trial) { printer.add(trial, {trial.status, trial.message}); });
}

}  // namespace tb
