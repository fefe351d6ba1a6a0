// `tune run --op FILE --config CONFIG n=1000`: one config in this very process, for a debugger or a profiler.
#include <algorithm>

#include "runtime/driver/chips.hpp"
#include "spaces/problem/space.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/results/text_table.hpp"
#include "tuner/session/candidate.hpp"
#include "tuner/support/process.hpp"
#include "tuner/trial/user_data.hpp"

namespace tb {
namespace {

struct RunFlags {
  ShapeFlags shapes;
  std::string config;
  std::string device;
  std::optional<std::int64_t> launches;
  bool debug = false;
  bool no_check = false;
};

Config config_with_id(const Problem& problem, std::string_view id) {
  const Definition& definition = problem.definition();
  std::optional<Config> found;
  for (std::size_t variant = 0; variant < definition.variants.size() && !found; ++variant) {
    Space{problem, variant}.for_each([&](const Config& config) {
      if (config_id(definition, config) == id) found = config;
      return !found;
    });
  }
  if (!found) reject("--config: no config with the id {} admits this shape on this device", id);
  return *found;
}

// An id, or a variant's name followed by its parameters, as `tune show` prints them.
Config parse_config(const Problem& problem, std::string_view text) {
  const Definition& definition = problem.definition();
  const std::string_view name = text.substr(0, text.find(' '));
  const auto variant = definition.find_variant(name);
  if (!variant && name.size() == 12 && name.find_first_not_of("0123456789abcdef") == name.npos)
    return config_with_id(problem, name);
  if (!variant) reject("--config: {}", unknown_name("variant", name, names_of(definition.variants)));
  const std::vector<Param>& params = definition.variants[*variant].params;
  const Settings given = parse_settings(text.substr(name.size()));
  for (const auto& [key, value] : given) {
    if (!find_named(params, key)) reject("--config: {}", unknown_name("parameter", key, names_of(params)));
  }
  Config config{*variant, {}};
  for (const Param& param : params) {
    const auto setting = std::ranges::find(given, param.name, &Settings::value_type::first);
    if (setting == given.end() && param.values.size() != 1)
      reject("--config: {} needs a value for {}", name, param.name);
    config.params.push_back(setting == given.end() ? param.values.front() : setting->second);
    if (!param.values.empty() && std::ranges::count(param.values, config.params.back()) == 0) {
      reject("--config: the definition does not list {} for {}", config.params.back().to_string(),
             param.name);
    }
  }
  if (const auto objection = problem.objection(config))
    reject("--config: it cannot run this shape here: {}", *objection);
  return config;
}

class Runner {
 public:
  Runner(const Task& task, const Fleet::Member& member, const Stop& stop)
      : task_(task),
        problem_(task.problem()),
        compiler_(member.host, stop),
        device_(open_device(task.model->info.backend, member.index)) {}

  void run(const RunFlags& flags) {
    const Definition& definition = task_.definition();
    const Config config = parse_config(problem_, trim(flags.config));
    const Plan plan = plan_for(config, flags.debug);
    fmt::print("{} on {}\n{} {}\n", task_.label(), describe(device_.info()), config_id(definition, config),
               describe(definition, config));
    std::fflush(stdout);
    Harness harness{device_, compile(harness_source().unit(device_.info(), {}))};
    if (!definition.prepare) return run_on(harness, nullptr, plan, flags);
    const std::vector<Config> sets = data_sets(problem_, *definition.prepare);
    for (const Config& data : sets) {
      if (sets.size() > 1) fmt::print("With the data of {}:\n", describe(definition, data));
      const Plan prepare = plan_for(data, false);
      run_on(harness, &prepare, plan, flags);
    }
  }

 private:
  void run_on(Harness& harness, const Plan* prepare, const Plan& plan, const RunFlags& flags) {
    const Definition& definition = task_.definition();
    UserData user_data;
    Bench bench{harness, problem_, prepare, false, user_data.inputs(problem_, task_.op->folder)};
    if (!flags.no_check) {
      const Expected expected =
          definition.python_reference.empty()
              ? bench.run_reference(plan_for(first_config(problem_, definition.reference), false))
              : user_data.expected(problem_, bench, task_.op->folder);
      if (const auto fault = bench.check(plan, expected, true).fault)
        fail(ErrorKind::wrong_result, "wrong_result: {}", *fault);
      fmt::print("It passes the check.\n");
    }
    const Buffer workspace{device_, plan.workspace_bytes()};
    const Work launch = [&] { plan.launch(bench.arguments(), workspace.data(), harness.stream()); };
    const auto launches = static_cast<std::size_t>(flags.launches.value_or(1));
    fmt::print("A launch takes {} µs (the median of {}, on the same buffers).\n",
               format_figure(summarize(device_.time(std::vector(launches, launch), harness.stream())).us),
               launches);
  }

  std::string compile(Unit unit) {
    try {
      Compiled compiled = compiler_.ask(CompileRequest{std::move(unit)}, Worker::no_timeout);
      if (!compiled.over_limits.empty())
        fail(ErrorKind::over_limits, "over_limits: {}", compiled.over_limits);
      if (compiled.object.empty()) fail(ErrorKind::failure, "compile_error:\n{}", compiled.log);
      return std::move(compiled.object);
    } catch (const WorkerLost& lost) {
      fail(ErrorKind::failure, "the compiler failed: {}", lost.message);
    }
  }

  Plan plan_for(const Config& config, bool debug) {
    const Variant& variant = task_.definition().variants[config.variant];
    if (variant.is_library())
      return library_plan(device_, problem_, variant, config,
                          vendor_library(variant.library, device_).version(), problem_.launch(config));
    auto code = task_.op->sources[config.variant]->code(device_.info(), problem_.macros(config));
    if (Unit* unit = std::get_if<Unit>(&code)) {
      if (debug) unit->flags.emplace_back(unit->backend == Backend::cuda ? "-lineinfo" : "-g");
      code = compile(std::move(*unit));
    }
    return {std::make_shared<Program>(device_, std::get<std::string>(code), task_.definition(), config),
            problem_.launch(config)};
  }

  const Task& task_;
  Problem problem_;
  Worker compiler_;
  Device& device_;
};

Exit run(const RunFlags& flags) {
  Console console;
  const Workload workload{flags.shapes.op, flags.shapes.query, flags.shapes.words, console};
  const Stop stop;
  const Fleet fleet =
      assemble_fleet({local_host(this_program())}, parse_device_choice(flags.device), stop, console);
  const std::vector<Task> tasks = workload.tasks_for(fleet.models.front(), console).tasks;
  if (tasks.empty()) reject("the shape computes nothing");
  for (const Task& task : tasks) Runner{task, fleet.members.front(), stop}.run(flags);
  return Exit::success;
}

}  // namespace

void add_run(Command& root) {
  Command command =
      root.subcommand("run", "Checks and launches one config in this process, for a debugger or a profiler");
  auto& flags = command.flags<RunFlags>();
  flags.shapes.add_to(command);
  command.option("--config", flags.config, "An id, or as in \"unrolled BLOCK=64 UNROLL=2\"",
                 Command::Need::required);
  command.option("--device", flags.device, "cpu, hip:1 or cuda:0");
  command.option("--launches", flags.launches, "How often to launch it after the check; default 1");
  command.flag("--debug", flags.debug, "Compile it with source lines");
  command.flag("--no-check", flags.no_check, "Launch only the config, and not the reference");
  command.on_run([&flags] { return run(flags); });
}

}  // namespace tb
