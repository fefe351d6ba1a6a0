// The final round, in which the finalists are timed in turns with each other and the vendor's library.
#include <algorithm>

#include "db/schema.hpp"
#include "tuner/session/batch_run.hpp"

namespace tb {
namespace {

template <class Choose>
TrialList checked(BatchRun& run, const Choose& choose) {
  while (true) {
    TrialList chosen = choose();
    if (std::ranges::all_of(chosen, [&](const TrialRow* trial) { return still_passes(run, *trial); }))
      return chosen;
  }
}

FinalsRequest request_for(const BatchRun& run, const TrialList& ours, const TrialList& algorithms) {
  FinalsRequest request;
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
    if (!library || !library->winner) return;
    library->find(library->winner_config_id)->candidate.store(database);
    database.put(LibraryWinnerRow{*library->winner});
  });
}

}  // namespace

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
  const TrialList round = checked(run, [&] { return finalists(history.standings()); });
  if (round.empty()) return nullptr;
  if (round != TrialList{history.standings().incumbent()} ||
      library_needs_round(history.standings(), run.library_standings(), run.batch.is_last)) {
    if (!run_final_round(run, round)) return nullptr;
    store_winners(run);
  } else {
    const bool library_changed =
        run.batch.library_history && bring_up_to_date(run, *run.batch.library_history);
    if (bring_up_to_date(run, history) || library_changed) store_winners(run);
  }
  return &history.find(history.winner_config_id)->candidate;
}

}  // namespace tb
