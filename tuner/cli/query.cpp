// `tune query DB --op gemm m=7 n=8192 k=8192`
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/driver/chips.hpp"
#include "runtime/launch/manifest.hpp"
#include "runtime/launch/switches.hpp"
#include "runtime/select/selector.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/import/operator_source.hpp"
#include "tuner/results/text_table.hpp"
#include "tuner/session/fleet.hpp"
#include "tuner/session/shared_database.hpp"
#include "tuner/support/process.hpp"

namespace tb {
namespace {

struct QueryFlags {
  std::string database;
  std::string op;
  std::vector<std::string> words;
  std::string device;
  std::string target;
  bool no_workspace = false;
  bool lone = false;
  bool json = false;
};

// The first stored device of a target, timed ones before untimed.
std::optional<DeviceInfo> stored_device(const Catalog& catalog, const std::string& target) {
  std::optional<DeviceInfo> found;
  for (const auto& [id, row] : catalog.contents().devices) {
    if ((target.empty() || row.target == target) && (!found || (found->name.empty() && !row.name.empty())))
      found = catalog.device(id);
  }
  return found;
}

// This machine's device if the file has anything for it; otherwise one of the file's own.
DeviceInfo device_to_ask_for(const Catalog& catalog, const QueryFlags& flags) {
  if (!flags.target.empty()) {
    const DeviceInfo typical = typical_device(flags.target);
    return stored_device(catalog, typical.target).value_or(typical);
  }
  const DeviceChoice choice = parse_device_choice(flags.device);
  const auto index = static_cast<std::size_t>(choice.indices.empty() ? 0 : choice.indices.front());
  const auto& stored = catalog.contents().devices;
  const Stop stop;
  for (const Backend backend : {Backend::hip, Backend::cuda, Backend::cpu}) {
    const auto is_of_backend = [&](const auto& each) {
      return catalog.device(each.first).backend == backend;
    };
    if (choice.backend ? *choice.backend != backend : std::ranges::none_of(stored, is_of_backend)) continue;
    const Offer offer = survey(local_host(this_program()), backend, stop);
    if (index < offer.devices.size()) return offer.devices[index].info;
    if (choice.backend) reject("--device: there is no {}; see `tune devices`", flags.device);
  }
  const auto own = stored_device(catalog, "");
  if (!own) fail(ErrorKind::not_found, "{} has no winners yet", flags.database);
  fmt::print(stderr, "This machine has none of the file's devices, so the answer is for {}\n",
             describe(*own));
  return *own;
}

std::string operator_name(const Catalog& catalog, const std::string& flag) {
  if (flag.ends_with(".json") || flag.find('/') != std::string::npos)
    return load_operator(flag).definition->name;
  std::set<std::string> stored;
  for (const auto& [id, row] : catalog.contents().definitions) stored.insert(row.op);
  if (flag.empty() && stored.size() != 1)
    reject("give --op; {} has {} operators", catalog.contents().name, stored.size());
  if (!flag.empty() && !stored.contains(flag))
    load_operator(flag);  // rejects a name that is not built in either
  return flag.empty() ? *stored.begin() : flag;
}

void print_choice(const Problem& problem, const std::optional<Choice>& choice, bool as_json) {
  const Definition& definition = problem.definition();
  Result result{.definition = {DefinitionPtr{}, &definition},
                .shape = problem.shape(),
                .device = problem.device(),
                .config = {.params = "{}"}};
  if (choice) result.config = *choice->kernel->config_row;
  const Match match = choice ? choice->match : Match::fallback;
  if (match == Match::exact) {
    const WinnerRow& winner = *choice->winner;
    std::tie(result.us, result.spread, result.vendor_us, result.default_us) =
        std::tie(winner.us, winner.spread, winner.vendor_us, winner.default_us);
    std::tie(result.lone_us, result.vendor_lone_us) = std::tie(winner.lone_us, winner.vendor_lone_us);
  }
  const std::string reason = choice ? choice->reason() : "there is nothing to compute";
  const auto names =
      choice ? kernel_names(*choice->kernel->definition, choice->kernel->config) : std::vector<std::string>{};
  const Launch launch =
      choice ? Manifest{choice->kernel->code->object.bytes, names}.complete(choice->launch) : Launch{};
  const std::size_t workspace = launch.workspace_bytes;
  if (as_json) {
    Json json = to_json(result);
    json.erase("name");
    json.erase("calls");
    json.update({{"match", name_of(match)}, {"reason", reason}, {"workspace_bytes", workspace}});
    return fmt::print("{}\n", dump_json(json, 2));
  }
  fmt::print("{} {} on {}\n  match:  {}: {}\n", definition.name, shape_key(definition, problem.shape()),
             describe(problem.device()), name_of(match), reason);
  if (!choice) return;
  fmt::print("  config: {} {}\n", result.config.id, describe(result.config));
  if (result.us)
    fmt::print("  time:   {} µs; the vendor library: {}\n", format_figure(result.us),
               format_figure(result.vendor_us));
  if (result.lone_us)
    fmt::print("  lone:   {} µs; the vendor library: {}\n", format_figure(result.lone_us),
               format_figure(result.vendor_lone_us));
  for (const Step& step : launch.steps) {
    fmt::print("  launch: {}, grid {}, block {}, {} bytes of dynamic shared memory\n", names[step.kernel],
               fmt::join(step.grid, "x"), fmt::join(step.block, "x"), step.shared_bytes);
  }
  fmt::print("  workspace: {} bytes\n", workspace);
}

Exit query(const QueryFlags& flags) {
  const Catalog catalog{read_contents(*open_for_reading(flags.database))};
  const std::string op = operator_name(catalog, flags.op);
  const Definition& definition = catalog.interface(op);
  Settings settings = parse_settings(fmt::format("{}", fmt::join(flags.words, " ")));
  const DeviceInfo device = device_to_ask_for(catalog, flags);
  const Shape shape = make_shape(definition, settings, device.fp8());
  const Selector selector{catalog,
                          op,
                          parse_settings(options_key(definition, shape.options)),
                          device,
                          Switches::from_environment().disabled,
                          flags.lone};
  const Problem problem = selector.problem(shape.dims);
  std::optional<Choice> chosen;
  if (!problem.is_empty()) {
    selector.choose(problem, {}, [&](Choice& choice) {
      if (!flags.no_workspace || choice.launch.workspace_bytes == 0) chosen = std::move(choice);
      return chosen.has_value();
    });
  }
  print_choice(problem, chosen, flags.json);
  if (const auto cliff = chosen ? selector.cliff(problem, *chosen) : std::nullopt)
    fmt::print(stderr, "warning: this call will be slow: {}\n", *cliff);
  return Exit::success;
}

}  // namespace

void add_query(Command& root) {
  Command command = root.subcommand("query", "What the runtime would launch for a shape, and why");
  auto& flags = command.flags<QueryFlags>();
  command.option("database", flags.database, "The database", Command::Need::required);
  command.option("shape", flags.words, "The shape, as in m=7 n=8192 k=8192");
  command.option("--op", flags.op, "The operator; needed if the database has several");
  command.option("--device", flags.device, "One of this machine's devices, such as hip:1");
  command.option("--arch", flags.target, "A target that this machine need not have, such as gfx942");
  command.flag("--no-workspace", flags.no_workspace, "As for a caller that gives no workspace");
  command.flag("--lone", flags.lone, "As for a call among other people's kernels");
  command.flag("--json", flags.json, "Print JSON");
  command.on_run([&flags] { return query(flags); });
}

}  // namespace tb
