// The final round, in which the finalists are timed in turns with each other and the vendor's library.
// It runs back to back, and when the search ends, once more with a foreign kernel between the launches.
#include <algorithm>
#include <bit>

#include "db/contents.hpp"
#include "db/schema.hpp"
#include "tuner/session/batch_run.hpp"

namespace tb {
namespace {

FinalsRequest request_for(const BatchRun& run, const TrialList& ours, const TrialList& algorithms) {
  FinalsRequest request{.effort = run.batch.is_close_final ? close_finals_effort : finals_effort};
  for (const TrialList* list : {&ours, &algorithms}) {
    for (const TrialRow* trial : *list)
      request.candidates.push_back(run.candidate_of(*trial).code(run.context.shared_database));
  }
  return request;
}

std::vector<double> medians(std::span<const Measurement> times) {
  std::vector<double> us(times.size());
  std::ranges::transform(times, us.begin(), &Measurement::us);
  return us;
}

// A library's kernel stands in for a call among other people's kernels, where ours cannot overlap each other.
// So that is how the two are compared, but for an engine, where the neighbours are ours too; `times` are
// those that are stored, from the round before.
void settle_library_winner(BatchRun& run, const TrialRow& ours, const TrialList& algorithms,
                           std::span<const Measurement> times) {
  if (!run.batch.library_history) return;
  History& library = *run.batch.library_history;
  FinalsRequest request = request_for(run, {&ours}, algorithms);
  request.with_vendor = false;
  request.apart = !run.context.settings.is_for_engine;
  const auto reply = algorithms.empty() ? std::nullopt : run.device.ask(std::move(request));
  const std::vector<double> us = reply ? medians(reply->times) : std::vector{0.0};
  const auto best = library_winner_of_round(library.standings(), algorithms, us.front(),
                                            std::span{us}.subspan(1), medians(times));
  if (!best) return library.winner.reset();
  WinnerRow figures = run.history.winner.value();
  figures.us = times[*best].us;
  figures.spread = times[*best].spread;
  const Candidate& winner = library.candidate_of(*algorithms[*best]);
  library.set_winner(winner, winner_row(run, winner, std::move(figures)));
}

bool run_final_round(BatchRun& run, TrialList round) {
  History& history = run.history;
  const std::size_t finalist_count = round.size();
  const History::Entry* entry = history.find(run.batch.default_config);
  const TrialRow* untuned = entry != nullptr && entry->row.status == status::ok ? &entry->row : nullptr;
  if (untuned != nullptr && std::ranges::count(round, untuned) == 0 && still_passes(run, *untuned))
    round.push_back(untuned);
  TrialList algorithms =
      checked(run, [&] { return library_finalists(history.standings(), run.library_standings()); });
  auto reply = run.device.ask(request_for(run, round, algorithms));
  if (!reply && !std::exchange(algorithms, {}).empty()) reply = run.device.ask(request_for(run, round, {}));
  if (!reply) return false;

  WinnerRow figures{.at = timestamp()};
  if (reply->vendor_us > 0) figures.vendor_us = reply->vendor_us;
  const std::vector<double> us = medians(reply->times);
  if (const auto place = std::ranges::find(round, untuned); place != round.end())
    figures.default_us = us[place - round.begin()];
  const std::size_t best =
      winner_of_round(history.standings(), std::span{us}.first(round.size()), finalist_count);
  figures.us = us[best];
  figures.spread = reply->times[best].spread;
  const Candidate& winner = history.candidate_of(*round[best]);
  history.set_winner(winner, winner_row(run, winner, std::move(figures)));
  settle_library_winner(run, *round[best], algorithms, std::span{reply->times}.subspan(round.size()));
  return true;
}

// A winner may stand with the same code and launch in an edited definition, or have left the standings, as an
// algorithm does with its library. Returns whether its row changed.
bool bring_up_to_date(const BatchRun& run, History& history) {
  if (!history.winner) return false;
  const TrialRow* incumbent = history.standings().incumbent();
  if (incumbent == nullptr) return std::exchange(history.winner, std::nullopt).has_value();
  const Candidate& candidate = history.candidate_of(*incumbent);
  if (history.winner->kernel == candidate.kernel.id) return false;
  history.set_winner(candidate, winner_row(run, candidate, *history.winner));
  return true;
}

void store_winners(const BatchRun& run) {
  const std::optional<History>& library = run.batch.library_history;
  run.context.shared_database.write([&](Database& database) {
    run.history.find(run.history.winner_config_id)->candidate.store(database);
    database.put(run.history.winner.value());
    database.erase<LibraryWinnerRow>(run.task.model->row.id, run.task.op->row.op, run.task.key);
    if (!run.history.winner->lone_us)
      database.erase<LoneWinnerRow>(run.task.model->row.id, run.task.op->row.op, run.task.key);
    if (!library || !library->winner) return;
    library->find(library->winner_config_id)->candidate.store(database);
    database.put(LibraryWinnerRow{*library->winner});
  });
}

// Whether the winners have their times beside a foreign kernel, and the lone one is of today's source.
bool has_lone_times(const BatchRun& run) {
  const WinnerRow& winner = run.history.winner.value();
  const WinnerRow* algorithm = run.library_standings().winner;
  if (!winner.lone_us || (algorithm != nullptr && !algorithm->lone_us)) return false;
  const auto lone = run.context.shared_database.read(
      [&](const Database& database) { return lone_winner(database, winner, run.context.bans_and_pins); });
  return !lone || std::ranges::any_of(run.history.trials, [&](const History::Entry& entry) {
    return entry.candidate.kernel.id == lone->kernel && entry.row.status == status::ok;
  });
}

}  // namespace

std::string kind_of(const BatchRun& run, const TrialRow& trial) {
  const Candidate& candidate = run.candidate_of(trial);
  const DeviceInfo& device = run.task.model->info;
  std::string kind = candidate.config_row.variant;
  for (const Step& step : run.batch.problem.launch(candidate.config).steps) {
    const std::int64_t half_waves = std::min<std::int64_t>(2 * (step.blocks() - 1) / device.compute_units, 4);
    const std::int64_t quarters_of_memory = 4 * std::int64_t{step.shared_bytes} / (device.shared_memory + 1);
    kind += fmt::format(" {} {} {} {}", step.overlap, step.cluster != Step{}.cluster,
                        std::bit_width(static_cast<std::uint64_t>(half_waves)), quarters_of_memory);
  }
  return kind;
}

WinnerRow winner_row(const BatchRun& run, const Candidate& candidate, WinnerRow figures) {
  figures.device = run.task.model->row.id;
  figures.op = run.task.op->row.op;
  figures.shape = run.task.key;
  figures.kernel = candidate.kernel.id;
  figures.fingerprint = run.history.with_reference(candidate);
  figures.written_by = tunebook_version();
  if (figures.driver == 0) figures.driver = run.device.driver();
  return figures;
}

const Candidate* settle_winner(BatchRun& run) {
  History& history = run.history;
  const bool is_close = run.batch.is_close_final && history.standings().incumbent() != nullptr;
  const TrialList round =
      checked(run, [&] { return (is_close ? close_finalists : finalists)(history.standings()); });
  if (round.empty()) return nullptr;
  if (round != TrialList{history.standings().incumbent()} ||
      library_needs_round(history.standings(), run.library_standings(), run.batch.is_last)) {
    const std::string holder = history.winner_config_id;
    if (!run_final_round(run, round)) return nullptr;
    store_winners(run);
    if (is_close) ++run.context.close_finals;
    if (is_close && history.winner_config_id != holder) ++run.context.close_finals_lost;
  } else {
    const bool library_changed =
        run.batch.library_history && bring_up_to_date(run, *run.batch.library_history);
    if (bring_up_to_date(run, history) || library_changed) store_winners(run);
  }
  return &history.find(history.winner_config_id)->candidate;
}

const Candidate* replace_winner(BatchRun& run, const TrialRow& trial) {
  const auto reply = run.device.ask(request_for(run, {&trial}, {}));
  if (!reply) return nullptr;
  WinnerRow figures = run.history.winner.value();
  figures.us = reply->times[0].us;
  figures.spread = reply->times[0].spread;
  figures.vendor_us = reply->vendor_us > 0 ? std::optional{reply->vendor_us} : std::nullopt;
  figures.lone_us = figures.vendor_lone_us = std::nullopt;
  figures.at = timestamp();
  const Candidate& winner = run.candidate_of(trial);
  run.history.set_winner(winner, winner_row(run, winner, std::move(figures)));
  if (run.batch.library_history) run.batch.library_history->winner.reset();
  store_winners(run);
  return &winner;
}

void time_lone_calls(BatchRun& run) {
  if (run.task.model->info.backend == Backend::cpu || has_lone_times(run)) return;
  History& history = run.history;
  const TrialList round = checked(run, [&] {
    return lone_finalists(history.standings(), [&](const TrialRow& trial) { return kind_of(run, trial); });
  });
  if (round.empty()) return;
  const TrialRow* algorithm = run.library_standings().incumbent();
  FinalsRequest request = request_for(run, round, algorithm != nullptr ? TrialList{algorithm} : TrialList{});
  request.with_vendor = history.winner->vendor_us.has_value();
  request.apart = true;
  if (!run.batch.is_close_final) request.effort = lone_effort;
  const auto reply = run.device.ask(std::move(request));
  if (!reply) return;

  const std::vector<double> us = medians(reply->times);
  const auto note = [&](WinnerRow& row, double lone_us) {
    row.lone_us = lone_us;
    row.vendor_lone_us = reply->vendor_us > 0 ? std::optional{reply->vendor_us} : std::nullopt;
  };
  note(*history.winner, us.front());
  if (algorithm != nullptr) note(*run.batch.library_history->winner, us.back());
  const std::size_t best = lone_winner_of_round(std::span{us}.first(round.size()));
  const Candidate& candidate = history.candidate_of(*round[best]);
  LoneWinnerRow lone{winner_row(run, candidate, *history.winner)};
  std::tie(lone.us, lone.spread, lone.lone_us) =
      std::tuple{round[best]->us, reply->times[best].spread, us[best]};
  run.context.shared_database.write([&](Database& database) {
    database.put(*history.winner);
    if (algorithm != nullptr) database.put(LibraryWinnerRow{*run.batch.library_history->winner});
    if (best == 0) return database.erase<LoneWinnerRow>(lone.device, lone.op, lone.shape);
    candidate.store(database);
    database.put(lone);
  });
}

}  // namespace tb
