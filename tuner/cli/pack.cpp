// `tune pack DB -o OUT` and `tune merge DB... -o OUT`
#include <fmt/core.h>

#include "spaces/support/error.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/results/results.hpp"
#include "tuner/session/shared_database.hpp"
#include "tuner/ship/packing.hpp"

namespace tb {
namespace {

struct PackFlags {
  std::string input;
  std::vector<std::string> inputs;
  std::string output;
  bool self_contained = false;
  bool require_fresh = false;
};

Exit save(const std::string& path, const std::string& image, FileMode mode) {
  write_database(path, image, mode);
  std::size_t winners = 0;
  Database{Database::Image{image}}.scan<WinnerRow>([&](const WinnerRow&) { ++winners; });
  fmt::print("{}: {} winners, {} bytes\n", path, winners, image.size());
  return Exit::success;
}

Exit pack_file(const PackFlags& flags) {
  const auto database = open_for_reading(flags.input);
  if (const std::string stale = stale_warning(read_winners(*database), flags.input); !stale.empty()) {
    if (flags.require_fresh) fail(ErrorKind::failure, "{}", stale);
    fmt::print(stderr, "warning: {}\n", stale);
  }
  return save(flags.output, pack(*database, flags.self_contained), FileMode::read_only);
}

}  // namespace

void add_pack(Command& root) {
  Command command = root.subcommand("pack", "Writes the file to ship: winners and fallbacks only");
  auto& flags = command.flags<PackFlags>();
  command.option("database", flags.input, "The tuned database", Command::Need::required);
  command.option("-o,--output", flags.output, "The file to write", Command::Need::required);
  command.flag("--self-contained", flags.self_contained,
               "Leave out the winners that need a vendor's library");
  command.flag("--require-fresh", flags.require_fresh, "Fail if a winner is stale");
  command.on_run([&flags] { return pack_file(flags); });
}

void add_merge(Command& root) {
  Command command =
      root.subcommand("merge", "Joins databases from other runs and GPUs into one that serves them all");
  auto& flags = command.flags<PackFlags>();
  command.option("databases", flags.inputs, "The databases, in any order", Command::Need::required);
  command.option("-o,--output", flags.output, "The file to write", Command::Need::required);
  command.on_run([&flags] { return save(flags.output, merge(flags.inputs), FileMode::writable); });
}

}  // namespace tb
