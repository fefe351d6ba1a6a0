// `tune verify DB`
#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "runtime/driver/chips.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/results/text_table.hpp"
#include "tuner/session/compile_pool.hpp"
#include "tuner/session/tuning.hpp"
#include "tuner/ship/verification.hpp"
#include "tuner/support/process.hpp"

namespace tb {
namespace {

struct VerifyFlags {
  std::string database;
  std::string device;
  std::string data_folder;
  std::string timeout = "30s";
  bool time_again = false;
  bool nondeterministic = false;
  bool json = false;
};

// Runs the winners of one back end that this machine has a device for.
void verify_on(Backend backend, const Catalog& catalog, const VerifyFlags& flags, const DeviceChoice& choice,
               std::vector<Verdict>& verdicts, Console& console) {
  Stop stop;
  const StopOnSignal on_signal{stop};
  const Host host = local_host(this_program());
  if (!choice.backend && survey(host, backend, stop).devices.empty()) return;
  const Fleet fleet = assemble_fleet({host}, {backend, choice.indices}, stop, console);
  const Fleet::Member& member = fleet.members.front();
  Database scratch;
  SharedDatabase shared_database{scratch};
  CompilePool compilers{fleet, shared_database, stop, Seconds{120}};
  DeviceWorker device{member, [&] { return compilers.harness(*member.model); }, stop, console,
                      parse_duration(flags.timeout, "--timeout")};
  const std::filesystem::path folder = flags.data_folder.empty()
                                           ? std::filesystem::absolute(flags.database).parent_path()
                                           : std::filesystem::absolute(flags.data_folder);
  const VerifySettings settings{folder, !flags.nondeterministic, flags.time_again};
  for (std::size_t index = 0; index < verdicts.size(); ++index) {
    const WinnerRow& winner = *verdicts[index].winner;
    if (verdicts[index].status != skipped) continue;
    if (!runs_on(catalog.contents().devices.at(winner.device).target, member.model->info)) continue;
    console.progress(fmt::format("{}/{} winners are checked", index, verdicts.size()));
    try {
      verdicts[index] = verify_winner(catalog, winner, member.model->info, device, settings);
    } catch (const DeviceFailed& failed) {
      fail(ErrorKind::device, "{} cannot be used: {}", member.label, failed.message);
    }
  }
}

void print_verdicts(const Database& database, const Catalog& catalog, const std::vector<Verdict>& verdicts,
                    bool as_json) {
  JsonArrayPrinter printer;
  TextTable table{
      {"op", "shape", "target", "config", "status", ">stored µs", ">µs now", ">vendor µs now", "message"}};
  const auto if_timed = [](std::optional<double> us) { return us ? format_figure(us) : ""; };
  for (const auto& [winner, status, message, us, vendor_us] : verdicts) {
    const KernelRow& kernel = catalog.contents().kernels.at(winner->kernel);
    const Definition& definition = catalog.definition(kernel.definition);
    const DeviceInfo device = catalog.device(winner->device);
    table.add({winner->op, winner->shape, device.target, kernel.config, status,
               if_timed(us ? winner->us : std::nullopt), if_timed(us), if_timed(vendor_us),
               first_error(message)});
    if (!as_json) continue;
    const ShapeRow label = database.find<ShapeRow>(winner->op, winner->shape).value_or(ShapeRow{});
    Json json = to_json(Result{.definition = {DefinitionPtr{}, &definition},
                               .shape = make_shape(definition, parse_settings(winner->shape), device.fp8()),
                               .name = label.name,
                               .calls = label.calls,
                               .device = device,
                               .config = catalog.contents().configs.at(kernel.config),
                               .us = us,
                               .vendor_us = vendor_us,
                               .status = status,
                               .message = message,
                               .is_stale = winner->is_stale(),
                               .written_by = winner->written_by});
    json["stored_us"] = winner->us ? Json(*winner->us) : Json{};
    printer.add(json);
  }
  if (as_json) return printer.finish();
  if (!verdicts.empty()) table.print();
}

Exit verify(const VerifyFlags& flags) {
  const DeviceChoice choice = parse_device_choice(flags.device);
  if (std::error_code error;
      !flags.data_folder.empty() && !std::filesystem::is_directory(flags.data_folder, error))
    reject("--data: {} is not a folder", flags.data_folder);
  const auto database = open_for_reading(flags.database);
  const Catalog catalog{read_contents(*database)};
  Console console;
  console.release_held_notes();
  std::vector<Verdict> verdicts;
  std::set<Backend> backends;
  for (const auto& [id, row] : catalog.contents().devices) backends.insert(catalog.device(id).backend);
  const auto enlist = [&](const WinnerRow& winner) {
    verdicts.push_back({&winner, std::string{skipped},
                        "no device here runs " + catalog.contents().devices.at(winner.device).target});
  };
  std::ranges::for_each(catalog.contents().winners, enlist);
  std::ranges::for_each(catalog.contents().library_winners, enlist);
  std::ranges::for_each(catalog.contents().lone_winners, enlist);
  check_launch_steps(catalog, verdicts);
  for (const auto& [id, row] : catalog.contents().definitions) {
    if (const auto warning = self_check_warning(catalog.definition(id))) console.note_once(*warning);
  }
  for (const Backend backend : backends) {
    if (choice.backend.value_or(backend) == backend)
      verify_on(backend, catalog, flags, choice, verdicts, console);
  }
  console.erase_progress();
  print_verdicts(*database, catalog, verdicts, flags.json);
  std::fflush(stdout);
  const auto passed = std::ranges::count(verdicts, status::ok, &Verdict::status);
  const auto not_run = std::ranges::count(verdicts, skipped, &Verdict::status);
  const auto failed = std::ssize(verdicts) - passed - not_run;
  console.note(fmt::format("{} {}. Of its {} winners, {} passed, {} failed and {} were not run.",
                           flags.database, failed > 0 ? "must not be shipped" : "is intact", verdicts.size(),
                           passed, failed, not_run));
  return failed > 0 ? Exit::failure : Exit::success;
}

}  // namespace

void add_verify(Command& root) {
  Command command =
      root.subcommand("verify", "Checks the file, then runs every winner against the reference");
  auto& flags = command.flags<VerifyFlags>();
  command.option("database", flags.database, "The database, whose code is run", Command::Need::required);
  command.option("--device", flags.device, "Only on this device, such as hip:1");
  command.option("--data", flags.data_folder,
                 "The folder of a definition whose test data is in files; default: the database's");
  command.option("--timeout", flags.timeout, "The longest that a winner's check may take");
  command.flag("--time", flags.time_again, "Time the winners again, beside the vendor library");
  command.flag("--allow-nondeterministic", flags.nondeterministic,
               "Accept kernels whose bits differ from launch to launch");
  command.flag("--json", flags.json, "Print JSON");
  command.on_run([&flags] { return verify(flags); });
}

}  // namespace tb
