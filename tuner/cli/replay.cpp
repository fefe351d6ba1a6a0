// `tune replay FILE.csv`
#include "tuner/search/replay.hpp"

#include <nlohmann/json.hpp>

#include "spaces/support/error.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/files.hpp"
#include "tuner/import/recorded_space.hpp"
#include "tuner/results/text_table.hpp"
#include "tuner/search/strategy_name.hpp"

namespace tb {
namespace {

struct ReplayFlags {
  std::string file;
  std::vector<std::string> warm;
  std::string strategy = "guided";
  std::optional<std::int64_t> evals, seeds, seed, batch;
  bool json = false;
};

void print_curve(const ReplayResult& result) {
  TextTable table{{">evaluations", ">fraction of best"}};
  for (std::size_t decade = 1; decade < result.curve.size(); decade *= 10) {
    for (const std::size_t evals : {decade, 2 * decade, 5 * decade}) {
      if (evals < result.curve.size())
        table.add({std::to_string(evals), format_figure(result.curve[evals - 1])});
    }
  }
  table.add({std::to_string(result.curve.size()), format_figure(result.curve.back())});
  table.print();
}

Exit run_replay(const ReplayFlags& flags) {
  const ReplaySettings settings{.strategy = parse_strategy(flags.strategy),
                                .evals = static_cast<std::size_t>(flags.evals.value_or(200)),
                                .seeds = static_cast<std::size_t>(flags.seeds.value_or(20)),
                                .first_seed = static_cast<std::uint64_t>(flags.seed.value_or(0)),
                                .batch = static_cast<std::size_t>(flags.batch.value_or(1)),
                                .stop_when_converged = !flags.evals};
  const RecordedSpace space = read_recorded_space(read_file(flags.file), flags.file);
  std::vector<std::vector<Observation>> warm;
  warm.reserve(flags.warm.size());
  for (const std::string& file : flags.warm) {
    warm.push_back(translate_trials(read_recorded_space(read_file(file), file), space, file));
  }
  const ReplayResult result = replay(space, warm, settings);
  if (flags.json) {
    fmt::print("{}\n", dump_json({{"fraction_of_best", result.curve.back()},
                                  {"configs", space.trials.size()},
                                  {"evals", result.mean_evals},
                                  {"seeds", settings.seeds},
                                  {"by_seed", result.by_seed},
                                  {"curve", result.curve}}));
    return Exit::success;
  }
  print_curve(result);
  fmt::print(
      "The mean of {} seeds, which tried {:.0f} of the {} configs on average; the worst reached {:.3f}.\n",
      settings.seeds, result.mean_evals, space.trials.size(), std::ranges::min(result.by_seed));
  return Exit::success;
}

}  // namespace

void add_replay(Command& root) {
  Command command = root.subcommand("replay", "Searches a space whose configs have all been timed");
  auto& flags = command.flags<ReplayFlags>();
  command.option("file", flags.file, "CSV with a column for each parameter and time_ms, or T4",
                 Command::Need::required);
  command.option("--evals", flags.evals, "Configs to try; default: until more are unlikely to pay, or 200");
  command.option("--seeds", flags.seeds, "Runs to average; default 20");
  command.option("--seed", flags.seed, "The first run's seed", 0);
  command.option("--warm", flags.warm, "The same kernel's results on other devices, to start from");
  command.option("--strategy", flags.strategy, "guided, exhaustive or random");
  command.option("--batch", flags.batch, "Configs to propose at a time; default 1");
  command.flag("--json", flags.json, "Print JSON");
  command.on_run([&flags] { return run_replay(flags); });
}

}  // namespace tb
