#include "tuner/session/tuning.hpp"

#include <algorithm>

#include "runtime/driver/chips.hpp"
#include "tuner/session/ranges.hpp"
#include "tuner/session/schedule.hpp"
#include "tuner/session/spares.hpp"
#include "tuner/session/stale.hpp"
#include "tuner/trial/user_data.hpp"

namespace tb {
namespace {

constexpr double share_of_chains = 0.25;  // of a budget

// The devices of one model, each driven by a thread of its own.
struct Team {
  struct Device {
    const Fleet::Member* member = nullptr;
    std::unique_ptr<DeviceWorker> worker;  // null once it has been set aside
  };
  std::vector<Device> devices;
  std::vector<TaskRange> ranges;
  std::vector<Chain> chains;
  std::unique_ptr<Schedule> schedule;
  std::vector<ChainOutcome> timed_chains;
  bool is_in_spare_time = false;
};

void run_device(Context& context, Team& team, std::size_t index) {
  Team::Device& device = team.devices[index];
  Schedule& schedule = *team.schedule;
  while (auto ticket = device.worker ? schedule.next(index) : std::nullopt) {
    Schedule::Standing& standing = *ticket->standing;
    try {
      Batch batch = ticket->batch.get();
      run_batch(context, *device.worker, batch);
      schedule.ran(standing, batch, index);
    } catch (const ShapeFailed& failed) {
      context.console.note(fmt::format("{} is skipped: {}", standing.task.label(), failed.message));
      schedule.skip(standing, failed.kind, failed.message);
    } catch (const DeviceFailed& failed) {
      context.console.note(fmt::format("warning: {} is set aside: {}", device.member->label, failed.message));
      device.worker.reset();
      schedule.put_back(standing);
    } catch (...) {
      context.stop.request();
      schedule.put_back(standing);
      throw;
    }
  }
}

// Waits for all, and throws the first error. Being stopped is none.
void join_all(std::vector<std::future<void>>& threads) {
  for (auto& thread : threads) thread.wait();
  for (auto& thread : threads) {
    try {
      thread.get();
    } catch (const Stopped&) {  // NOLINT(bugprone-empty-catch)
    }
  }
}

std::vector<const Task*> tasks_of(const Schedule& schedule) {
  std::vector<const Task*> tasks;
  for (const auto& standing : schedule.standings()) tasks.push_back(&standing.task);
  return tasks;
}

// Gives each item to a device, until the time is up. `what` says what is missing if one fails.
template <class Items, class Job>
void on_one_device(Context& context, Team& team, const Items& items, std::string_view what, Job job) {
  const auto device =
      std::ranges::find_if(team.devices, [](const auto& each) { return each.worker != nullptr; });
  for (const auto& item : items) {
    if (device == team.devices.end() || context.stop.requested() || context.out_of_time()) return;
    try {
      job(*device->worker, item);
    } catch (const ShapeFailed& failed) {
      context.console.note_once(fmt::format("warning: {}: {}", what, failed.message));
    } catch (const DeviceFailed& failed) {
      device->worker.reset();
      return context.console.note(
          fmt::format("warning: {} is set aside: {}", device->member->label, failed.message));
    }
  }
}

// For each operator and set of options. An engine has its own token counts tuned, so it gets none.
void keep_all_spares(Context& context, Team& team) {
  std::vector<const Task*> tasks = tasks_of(*team.schedule);
  std::set<std::pair<const Operator*, std::string>> seen;
  std::erase_if(tasks, [&](const Task* task) {
    return context.settings.is_for_engine || has_input_files(task->definition()) ||
           !seen.emplace(task->op, options_key(task->definition(), task->shape.options)).second;
  });
  on_one_device(context, team, tasks, "a spare kernel could not be checked",
                [&](DeviceWorker& device, const Task* task) { keep_spares(context, device, *task); });
}

// Finds work for what is left of a budget, once every search has ended. False if nothing more would pay.
bool use_spare_time(Context& context, Team& team) {
  const TuneSettings& settings = context.settings;
  if (!settings.budget || !settings.stops_itself() || context.stop.requested() || context.out_of_time())
    return false;
  context.has_spare_time = true;
  // The budget may end before finish_team chooses them for the narrower gaps.
  if (!std::exchange(team.is_in_spare_time, true)) keep_all_spares(context, team);
  Schedule& schedule = *team.schedule;
  // A plug-in judges a step by all its tuned counts together, so an engine's stay as they were asked for.
  std::vector<Task> midpoints;
  if (!settings.is_for_engine) midpoints = bisect_gaps(tasks_of(schedule), context.shared_database);
  if (midpoints.empty()) return schedule.add_close_finals();
  schedule.add(std::move(midpoints));
  return true;
}

void run_team(Context& context, Team& team) {
  for (bool more = true; more && !context.stop.requested() && !context.out_of_time();) {
    std::vector<std::future<void>> threads;
    threads.reserve(team.devices.size());
    for (std::size_t index = 0; index < team.devices.size(); ++index) {
      threads.push_back(std::async(std::launch::async, run_device, std::ref(context), std::ref(team), index));
    }
    join_all(threads);
    if (std::ranges::none_of(team.devices,
                             [](const Team::Device& device) { return device.worker != nullptr; })) {
      fail(ErrorKind::device, "no {} is left that passes its known-good kernel",
           describe(team.devices[0].member->model->info));
    }
    more = false;
    for (const TaskRange& range : team.ranges) {
      if (context.stop.requested() || context.out_of_time()) break;
      std::vector<Task> midpoints = bisect_range(range, tasks_of(*team.schedule), context.shared_database);
      more = more || !midpoints.empty();
      team.schedule->add(std::move(midpoints));
    }
    if (more) continue;
    team.ranges.clear();  // they are covered
    more = use_spare_time(context, team);
  }
}

void finish_team(Context& context, Team& team) {
  on_one_device(context, team, team.chains, "a layer could not be timed as a whole",
                [&](DeviceWorker& device, const Chain& chain) {
                  if (const auto outcome = run_chain_round(context, device, chain))
                    team.timed_chains.push_back(*outcome);
                });
  keep_all_spares(context, team);
  // A context takes a while to end, so a team's end together.
  std::vector<std::jthread> ending;
  ending.reserve(team.devices.size());
  for (Team::Device& device : team.devices) ending.emplace_back([&device] { device.worker.reset(); });
}

class ProgressLine {
 public:
  std::string text(const Context& context, const std::deque<Team>& teams) {
    Schedule::Tally all;
    for (const Team& team : teams) {
      const Schedule::Tally tally = team.schedule->tally();
      all = {all.shapes + tally.shapes, all.with_winner + tally.with_winner, all.finished + tally.finished,
             all.work + tally.work, all.work_done + tally.work_done};
    }
    if (done_before_ < 0) done_before_ = all.work_done;
    const auto now = Clock::now();
    const double done = all.work_done - done_before_;
    const double trials = static_cast<double>(context.settings.evals.value_or(usual_trials));
    Seconds left = done > 0 ? Seconds{now - started_} * ((all.work - all.work_done) / done)
                            : Seconds{(all.work - all.work_done) * trials};
    if (context.has_spare_time) left = *context.settings.budget;  // its work is found a little at a time
    if (context.settings.budget) left = std::clamp<Seconds>(context.deadline - now, Seconds{0}, left);
    return fmt::format("{}/{} shapes have a winner, {} finished; {} trials; {} {} left", all.with_winner,
                       all.shapes, all.finished, context.trials.load(),
                       context.has_spare_time ? "at most" : "about", format_duration(left));
  }

 private:
  Clock::time_point started_ = Clock::now();
  double done_before_ = -1;  // by earlier runs
};

void watch(Context& context, std::deque<Team>& teams, void (*run)(Context&, Team&), Clock::time_point end) {
  std::vector<std::future<void>> threads;
  threads.reserve(teams.size());
  for (Team& team : teams)
    threads.push_back(std::async(std::launch::async, run, std::ref(context), std::ref(team)));
  // After the deadline no trial starts, and a final round under way has a moment to finish.
  const Seconds grace =
      std::clamp(context.settings.budget.value_or(Seconds{0}) / 20, Seconds{1}, Seconds{30});
  ProgressLine line;
  for (auto& thread : threads) {
    while (thread.wait_for(std::chrono::milliseconds{200}) != std::future_status::ready) {
      if (Clock::now() > end && Clock::now() - end > grace) context.stop.request();
      context.console.progress(line.text(context, teams));
    }
  }
  join_all(threads);
}

}  // namespace

std::set<std::string> libraries_for(const std::vector<Task>& tasks) {
  std::set<std::string> names;
  for (const Task& task : tasks) {
    for (const std::size_t variant : library_variants(task.problem()))
      names.insert(task.definition().variants[variant].library);
  }
  return names;
}

std::optional<std::string> self_check_warning(const Definition& definition) {
  if (definition.variants.size() > (definition.prepare ? 2 : 1) || !definition.python_reference.empty())
    return std::nullopt;
  return fmt::format(
      "warning: {} has only the variant plain, so it is checked only against itself; add an independent one "
      "to check what it computes",
      definition.name);
}

void enrol(const Workload& workload, const Fleet& fleet, SharedDatabase& shared_database, Console& console) {
  shared_database.write([&](Database& database) {
    for (const DeviceModel& model : fleet.models) database.put(model.row);
    for (const Operator& op : workload.operators()) {
      const auto others = database.all<DefinitionRow>(
          "WHERE op = ? AND id != ? AND id IN (SELECT definition FROM kernels WHERE id IN "
          "(SELECT kernel FROM winners UNION SELECT kernel FROM fallbacks))",
          op.row.op, op.row.id);
      database.add(op.row);
      for (const DefinitionRow& row : others) {
        const DefinitionPtr other = parse_definition(row.json, database.name());
        if (extends(*op.definition, *other) || extends(*other, *op.definition)) continue;
        console.note(fmt::format("{}: {} now has other dims or arguments, so its earlier winners are dropped",
                                 database.name(), row.op));
        constexpr std::string_view of_definition =
            "WHERE kernel IN (SELECT id FROM kernels WHERE definition = ?)";
        database.remove<WinnerRow>(of_definition, row.id);
        database.remove<LibraryWinnerRow>(of_definition, row.id);
        database.remove<FallbackRow>(of_definition, row.id);
      }
    }
  });
  for (const Operator& op : workload.operators()) {
    shared_database.change([&](Database& database) { mark_stale_winners(database, op, fleet); });
    if (const auto warning = self_check_warning(*op.definition)) console.note_once(*warning);
  }
}

TuningOutcome tune(const Workload& workload, std::vector<Workload::Tasks> work, const Fleet& fleet,
                   const TuneSettings& settings, Database& database, Stop& stop, Console& console,
                   Clock::time_point started) {
  SharedDatabase shared_database{database};
  enrol(workload, fleet, shared_database, console);
  Precedents precedents{shared_database, workload.operators()};
  CompilePool compilers{fleet, shared_database, stop, compile_timeout(settings)};
  Context context{settings, shared_database, compilers, console, stop, BansAndPins{database.all<RuleRow>()}};

  std::deque<Team> teams;
  for (std::size_t index = 0; index < fleet.models.size(); ++index) {
    const DeviceModel& model = fleet.models[index];
    Team& team = teams.emplace_back(Team{.ranges = std::move(work[index].ranges)});
    // On the CPU nothing overlaps.
    if (model.info.backend != Backend::cpu) team.chains = std::move(work[index].chains);
    const auto harness = [&] { return compilers.harness(model); };
    compilers.submit(harness_source(), model, {});
    for (const Fleet::Member& member : fleet.members) {
      if (member.model != &model) continue;
      team.devices.push_back(
          {&member, std::make_unique<DeviceWorker>(member, harness, stop, console, settings.timeout)});
    }
    team.schedule = std::make_unique<Schedule>(context, precedents, team.devices.size());
    add_stale_shapes(work[index].tasks, workload, model, shared_database, console);
    team.schedule->add(std::move(work[index].tasks));
  }
  const auto after = [&](double share) {
    return settings.budget ? started + std::chrono::duration_cast<Clock::duration>(share * *settings.budget)
                           : Clock::time_point::max();
  };
  const bool has_chains = std::ranges::any_of(teams, [](const Team& team) { return !team.chains.empty(); });
  context.deadline = after(has_chains ? 1 - share_of_chains : 1);
  watch(context, teams, run_team, after(1));
  context.deadline = after(1);
  watch(context, teams, finish_team, after(1));
  shared_database.read([](const Database& file) { file.check_in_place(); });

  TuningOutcome outcome{.trials = context.trials,
                        .failed_trials = context.failed_trials,
                        .close_finals = context.close_finals,
                        .close_finals_lost = context.close_finals_lost};
  for (const Team& team : teams) {
    std::ranges::copy(team.timed_chains, std::back_inserter(outcome.chains));
    for (const Schedule::Standing& standing : team.schedule->standings()) {
      if (!standing.task.gap) {
        outcome.rows.push_back({standing.task, standing.finished, standing.failure, standing.failure_kind});
      } else if (standing.device && standing.has_winner) {
        ++outcome.gaps_tuned;
      }
    }
  }
  return outcome;
}

}  // namespace tb
