// `tune compile --arch gfx942 --op NAME --shapes FILE --db DB`
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/results/text_table.hpp"
#include "tuner/session/untimed.hpp"
#include "tuner/support/process.hpp"

namespace tb {
namespace {

struct CompileFlags {
  ShapeFlags shapes;
  std::string targets;
  std::string database = "tunebook.db";
  bool json = false;
};

Exit compile(const CompileFlags& flags) {
  Console console;
  const Workload workload{flags.shapes.op, flags.shapes.query, flags.shapes.words, console};
  std::deque<std::pair<Fleet, std::vector<Task>>> jobs;
  for (const auto target : split(flags.targets, ", ")) {
    auto& [fleet, tasks] =
        jobs.emplace_back(fleet_for_target(local_host(this_program()), target, Stop{}), std::vector<Task>{});
    tasks = workload.tasks_for(fleet.models.front(), console).tasks;
  }
  if (jobs.empty()) reject("--arch names no target");
  console.release_held_notes();

  const auto database = open_for_writing(flags.database);
  std::set<std::string> devices;
  for (const auto& [fleet, tasks] : jobs) {
    const DeviceModel& model = fleet.models.front();
    console.note(fmt::format("Compiling for {} with {}", model.info.target, model.compiler));
    Stop stop;
    const StopOnSignal on_signal{stop};
    compile_untimed(workload, tasks, fleet, *database, stop, console);
    devices.insert(model.row.id);
  }
  std::vector<Result> winners = read_winners(*database);
  std::erase_if(winners, [&](const Result& winner) { return !devices.contains(winner.device_id); });
  console.erase_progress();
  (flags.json ? print_winners_json : print_winners)(winners);
  return Exit::success;
}

}  // namespace

void add_compile(Command& root) {
  Command command =
      root.subcommand("compile", "With no device: adds each shape's most promising config, marked untimed");
  auto& flags = command.flags<CompileFlags>();
  command.option("--arch", flags.targets, "Targets, such as gfx942 or gfx90a,sm_90a",
                 Command::Need::required);
  flags.shapes.add_to(command);
  command.option("--db", flags.database, "The database to add to");
  command.flag("--json", flags.json, "Print the configs as JSON");
  command.on_run([&flags] { return compile(flags); });
}

}  // namespace tb
