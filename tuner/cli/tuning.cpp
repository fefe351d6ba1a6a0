// `tune --op gemm --shapes FILE`
#include "tuner/session/tuning.hpp"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "runtime/driver/chips.hpp"
#include "spaces/problem/space.hpp"
#include "spaces/support/text.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/cluster/ranks.hpp"
#include "tuner/results/text_table.hpp"
#include "tuner/search/strategy_name.hpp"

namespace tb {
namespace {

struct TuningFlags {
  ShapeFlags shapes;
  std::string database = "tunebook.db";
  std::string device;
  std::string strategy = "guided";
  std::string budget;
  std::string timeout = "30s";
  std::optional<std::int64_t> evals;
  std::optional<std::int64_t> seed;
  bool nondeterministic = false;
  bool no_pretuned = false;
  bool no_library = false;
  bool require_complete = false;
  bool dry_run = false;
  bool json = false;
};

TuneSettings settings_of(const TuningFlags& flags) {
  TuneSettings settings{.strategy = parse_strategy(flags.strategy),
                        .seed = static_cast<std::uint64_t>(flags.seed.value_or(0)),
                        .evals = flags.evals,
                        .timeout = parse_duration(flags.timeout, "--timeout"),
                        .must_repeat = !flags.nondeterministic,
                        .is_for_engine = !flags.shapes.query.engine.empty(),
                        .ignore_pretuned = flags.no_pretuned};
  if (!flags.budget.empty()) settings.budget = parse_duration(flags.budget, "--budget");
  return settings;
}

void print_estimate(const Fleet& fleet, const std::vector<Workload::Tasks>& work,
                    const TuneSettings& settings, bool as_json) {
  JsonArrayPrinter rows;
  Seconds longest{0};
  for (std::size_t index = 0; index < work.size(); ++index) {
    const DeviceModel& model = fleet.models[index];
    TextTable table{{"op", "name", "shape", ">calls", ">configs", ">trials", ">time"}};
    Seconds total{0};
    std::map<std::string, double> compiled;  // shapes with the same options share their configs' code
    for (const Task& task : work[index].tasks) {
      const double configs = count_configs(task.problem());
      const double usual = settings.strategy == Strategy::guided ? usual_trials : configs;
      const double trials = std::min(configs, settings.evals ? static_cast<double>(*settings.evals) : usual);
      double& known =
          compiled[task.definition().name + " " + options_key(task.definition(), task.shape.options)];
      const double fresh = std::clamp(configs - known, 0.0, trials);
      known += fresh;
      const Seconds time =
          fresh * trial_time(task) + (trials - fresh) * trial_time(task, /*is_compiled=*/true);
      total += time;
      if (as_json) {
        rows.add({{"op", task.definition().name},
                  {"shape", to_json(task.definition(), task.problem().shape())},
                  {"name", task.name},
                  {"calls", task.calls},
                  {"device", describe(model.info)},
                  {"configs", std::llround(configs)},
                  {"trials", std::llround(trials)},
                  {"seconds", time.count()}});
      }
      table.add({task.definition().name, task.name, task.key, fmt::format("{:g}", task.calls),
                 fmt::format("{:.0f}", configs), fmt::format("{:.0f}", trials), format_duration(time)});
    }
    if (!as_json) {
      fmt::print("{} shapes on {}\n", work[index].tasks.size(), describe(model.info));
      table.print();
    }
    longest = std::max(longest, total / std::ranges::count(fleet.members, &model, &Fleet::Member::model));
  }
  if (as_json) rows.finish();
  fmt::print(as_json ? stderr : stdout, "Tuning from nothing would take about {}.\n",
             format_duration(std::min(longest, settings.budget.value_or(longest))));
}

void note_new_shapes(const std::vector<Task>& tasks, const Database& database, Console& console) {
  constexpr std::size_t most_named = 10;
  std::size_t count = 0;
  for (const Task& task : tasks) {
    if (!database.find<WinnerRow>(task.model->row.id, task.definition().name, task.key) &&
        ++count <= most_named)
      console.note("New: " + task.label());
  }
  console.note(
      fmt::format("{} of the {} recorded shapes are new to {}", count, tasks.size(), database.name()));
}

void note_spare_time(const TuningOutcome& outcome, Console& console) {
  std::vector<std::string> uses;
  if (outcome.gaps_tuned > 0)
    uses.push_back(counted(outcome.gaps_tuned, "token count") + " between those asked for");
  if (outcome.close_finals > 0) {
    uses.push_back(counted(outcome.close_finals, "closer final") + ", which changed " +
                   counted(outcome.close_finals_lost, "winner"));
  }
  if (!uses.empty()) console.note(fmt::format("Spare time went to {}.", join_words(uses)));
}

void note_chains(const std::vector<ChainOutcome>& chains, Console& console) {
  if (chains.empty()) return;
  std::size_t changed = 0;
  double saved = 0;
  for (const ChainOutcome& chain : chains) {
    changed += chain.changed;
    saved += (1 - chain.after_us / chain.before_us) / static_cast<double>(chains.size());
  }
  console.note(
      fmt::format("Timing whole layers at {} changed {}, and shortened a layer by {:.1f}% on average.",
                  counted(chains.size(), "token count"), counted(changed, "winner"), 100 * saved));
}

Exit report(const TuningFlags& flags, const Workload& workload, const TuningOutcome& outcome,
            const Database& database, Console& console) {
  using Key = std::tuple<std::string, std::string, std::string>;
  std::map<Key, const TuningOutcome::Row*> without_winner;
  for (const auto& row : outcome.rows)
    without_winner[{row.task.model->row.id, row.task.op->row.op, row.task.key}] = &row;
  std::vector<Result> winners = read_winners(database);
  const std::string stale = stale_warning(winners, flags.database);
  std::erase_if(winners, [&](const Result& winner) {
    return without_winner.erase({winner.device_id, winner.definition->name, winner.key}) == 0;
  });
  console.erase_progress();
  (flags.json ? print_winners_json : print_winners)(winners);
  std::fflush(stdout);

  std::map<std::string_view, std::vector<std::string>> lacking;  // the shapes without a winner, by the reason
  std::size_t unreached = 0;
  std::size_t too_large = 0;
  bool failed = false;
  for (const auto& row : outcome.rows) {
    failed = failed || (!row.failure.empty() && row.failure_kind != ErrorKind::out_of_memory);
    if (!without_winner.contains({row.task.model->row.id, row.task.op->row.op, row.task.key})) continue;
    too_large += row.failure_kind == ErrorKind::out_of_memory ? 1 : 0;
    unreached += row.finished ? 0 : 1;
    if (!row.failure.empty()) continue;  // it was named when it was skipped
    lacking[row.finished ? "No config passed" : "Not reached"].push_back(row.task.label());
  }
  for (auto& [reason, labels] : lacking) {
    if (constexpr std::size_t most_named = 3; labels.size() > most_named) {
      labels[most_named - 1] = fmt::format("{} more", labels.size() - most_named + 1);
      labels.resize(most_named);
    }
    console.note(fmt::format("{}: {}", reason, join_words(labels)));
  }
  if (!stale.empty()) console.note("warning: " + stale);
  note_spare_time(outcome, console);
  note_chains(outcome.chains, console);
  const auto unfinished =
      static_cast<std::size_t>(std::ranges::count(outcome.rows, false, &TuningOutcome::Row::finished));
  if (unfinished > 0) {
    console.note(
        fmt::format("{} with {} of {} shapes left: {} not reached, and {} that more trials may improve. The "
                    "same command goes on from here.",
                    StopOnSignal::interrupted() ? "Interrupted" : "The budget ended", unfinished,
                    outcome.rows.size(), unreached, unfinished - unreached));
  }
  if (StopOnSignal::interrupted()) return Exit::interrupted;
  if (flags.require_complete && (!without_winner.empty() || workload.unsupported_rows() > 0))
    return Exit::incomplete;
  if (too_large > 0 && too_large == outcome.rows.size()) return Exit::bad_input;
  return failed || (winners.empty() && unfinished == 0 && !outcome.rows.empty()) ? Exit::failure
                                                                                 : Exit::success;
}

Exit run_tuning(const TuningFlags& flags) {
  const auto started = Clock::now();
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file size is then a write that fails, as a full disk is
  const TuneSettings settings = settings_of(flags);
  const std::vector<Host> hosts = hosts_of_this_job();
  const DeviceChoice choice =
      parse_device_choice(flags.device.empty() && hosts.size() > 1 ? "all" : flags.device);
  Console console;
  const Workload workload{flags.shapes.op, flags.shapes.query, flags.shapes.words, console};
  if (std::error_code error; std::filesystem::file_size(flags.database, error) > 0 && !error) {
    const Database is_ours{flags.database, Database::Access::read};
  }

  Stop stop;
  const StopOnSignal on_signal{stop};
  Fleet fleet = assemble_fleet(hosts, choice, stop, console);
  std::vector<Workload::Tasks> work;
  for (const DeviceModel& model : fleet.models) work.push_back(workload.tasks_for(model, console));
  console.release_held_notes();
  if (flags.dry_run) {
    print_estimate(fleet, work, settings, flags.json);
    return Exit::success;
  }
  const auto database = open_for_writing(flags.database);
  use_stored_names(fleet, database->all<DeviceRow>());
  if (workload.is_recording()) note_new_shapes(work.front().tasks, *database, console);
  for (std::size_t index = 0; index < work.size() && !flags.no_library; ++index)
    find_libraries(libraries_for(work[index].tasks), fleet, fleet.models[index], stop, console);
  const TuningOutcome outcome =
      tune(workload, std::move(work), fleet, settings, *database, stop, console, started);
  const Exit status = report(flags, workload, outcome, *database, console);
  console.note(fmt::format("{} new trials ({} failed) in {}; the results are in {}", outcome.trials,
                           outcome.failed_trials, format_duration(Clock::now() - started), flags.database));
  return status;
}

}  // namespace

void add_tuning(Command& root) {
  auto& flags = root.flags<TuningFlags>();
  flags.shapes.add_to(root);
  root.option("--db", flags.database, "The database to fill or resume");
  root.option("--device", flags.device,
              "cpu, hip:4-7, cuda:0,2 or all; default: the first GPU, or else the CPU");
  root.option(
      "--budget", flags.budget,
      "Stop after this long, such as 8h. Spare time goes to more token counts and longer final rounds");
  root.option("--evals", flags.evals,
              "Trials for each shape, counting earlier runs'; default: until more are unlikely to pay");
  root.option("--strategy", flags.strategy, "guided, exhaustive or random");
  root.option("--timeout", flags.timeout, "The longest that a trial may take");
  root.option("--seed", flags.seed, "Seeds the search", 0);
  root.flag("--allow-nondeterministic", flags.nondeterministic,
            "Accept kernels whose bits differ from launch to launch");
  root.flag("--no-pretuned", flags.no_pretuned, "Do not start from the built-in winners of similar devices");
  root.flag("--no-library", flags.no_library, "Do not let the algorithms of the vendor's library compete");
  root.flag("--require-complete", flags.require_complete, "Exit with 3 if a shape has no winner");
  root.flag("--dry-run", flags.dry_run,
            "Print the shapes, their spaces' sizes and a time estimate, and tune nothing");
  root.flag("--json", flags.json, "Print the winners, or the rows of --dry-run, as JSON");
  root.on_run([&flags] { return run_tuning(flags); });
}

}  // namespace tb
