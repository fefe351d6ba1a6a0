// `tune report DB -o FILE.html`
#include <filesystem>

#include "spaces/support/error.hpp"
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
  if (std::error_code missing; std::filesystem::equivalent(flags.database, flags.output, missing)) {
    reject("{}: is the database itself; give -o another name", flags.output);
  }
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
