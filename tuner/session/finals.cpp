// The final round, in which the finalists are timed in turns with each other and the vendor's library.
#include <algorithm>

#include "db/schema.hpp"
#include "tuner/session/batch_run.hpp"

namespace tb {
namespace {

TrialList checked_finalists(BatchRun& run) {
  while (true) {
    TrialList chosen = finalists(run.history.standings());
    if (std::ranges::all_of(chosen, [&](const TrialRow* trial) { return still_passes(run, *trial); }))
      return chosen;
  }
}

const Candidate* run_final_round(BatchRun& run, TrialList round) {
  History& history = run.history;
  const std::size_t finalist_count = round.size();
  const History::Entry* entry = history.find(run.batch.default_config);
  const TrialRow* untuned = entry != nullptr && entry->row.status == status::ok ? &entry->row : nullptr;
  if (untuned != nullptr && std::ranges::count(round, untuned) == 0 && still_passes(run, *untuned))
    round.push_back(untuned);
  FinalsRequest request;
  for (const TrialRow* trial : round)
    request.candidates.push_back(history.candidate_of(*trial).code(run.context.shared_database));
  const auto reply = run.device.ask(std::move(request));
  if (!reply) return nullptr;

  WinnerRow figures{.at = timestamp()};
  if (reply->vendor_us > 0) figures.vendor_us = reply->vendor_us;
  std::vector<double> us;
  for (std::size_t index = 0; index < round.size(); ++index) {
    us.push_back(reply->times[index].us);
    if (round[index] == untuned) figures.default_us = us.back();
  }
  const std::size_t best = winner_of_round(history.standings(), us, finalist_count);
  figures.us = us[best];
  figures.spread = reply->times[best].spread;
  const Candidate& winner = history.candidate_of(*round[best]);
  history.set_winner(winner, winner_row(run, winner, std::move(figures)));
  return &winner;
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
  const TrialList round = checked_finalists(run);
  if (round.empty()) return nullptr;
  const Candidate* winner = &history.candidate_of(*round.front());
  if (round != TrialList{history.standings().incumbent()}) {
    winner = run_final_round(run, round);
  } else if (history.winner->kernel !=
             winner->kernel.id) {  // the same code and launch, in an edited definition
    history.set_winner(*winner, winner_row(run, *winner, *history.winner));
  } else {
    return winner;
  }
  if (winner == nullptr) return nullptr;
  run.context.shared_database.write([&](Database& database) {
    winner->store(database);
    database.put(*history.winner);
  });
  return winner;
}

}  // namespace tb
