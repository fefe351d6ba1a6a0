// `tune report DB -o FILE.html`
#include <fmt/core.h>

#include "tuner/cli/commands.hpp"
#include "tuner/files.hpp"
#include "tuner/report/page.hpp"
#include "tuner/session/shared_database.hpp"

namespace tb {
namespace {

struct ReportFlags {
  std::string database;
  std::string output = "report.html";
};

Exit write_report(const ReportFlags& flags) {
  write_file(flags.output, report_page(*open_for_reading(flags.database)));
  fmt::print(stderr, "The report is in {}\n", flags.output);
  return Exit::success;
}

}  // namespace

void add_report(Command& root) {
  Command command = root.subcommand("report", "A database's results as one HTML page");
  auto& flags = command.flags<ReportFlags>();
  command.option("database", flags.database, "The database", Command::Need::required);
  command.option("-o,--output", flags.output, "The page to write");
  command.on_run([&flags] { return write_report(flags); });
}

}  // namespace tb
