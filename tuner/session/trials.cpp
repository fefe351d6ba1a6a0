// A batch's trials: each candidate is checked, timed and stored.
#include <algorithm>

#include "tuner/session/batch_run.hpp"

namespace tb {
namespace {

constexpr std::size_t most_failures_shown = 20;

Outcome try_out(BatchRun& run, const Candidate& candidate, double best_us) {
  const Build& build = candidate.build();
  if (build.status != status::ok) return {std::string{build.status}, build.message, {}};
  run.checked.insert(candidate.config_row.id);
  return run.device.ask(
      TrialRequest{candidate.code(run.context.shared_database), best_us, run.context.settings.must_repeat});
}

// `overrules` is for a config that had passed against an earlier reference.
void record_trial(BatchRun& run, const Candidate& candidate, const Outcome& outcome, bool overrules = false) {
  History& history = candidate.is_of_library() ? run.batch.library_history.value() : run.history;
  const bool passed = outcome.status == status::ok;
  const bool built = candidate.build().status == status::ok;
  const bool by_reference = overrules || outcome.status == status::wrong_result;
  const TrialRow row{.device = run.task.model->row.id,
                     .op = run.task.op->row.op,
                     .shape = run.task.key,
                     .config = candidate.config_row.id,
                     .fingerprint = by_reference ? history.with_reference(candidate) : candidate.fingerprint,
                     .kernel = built ? candidate.kernel.id : "",
                     .status = outcome.status,
                     .us = passed ? std::optional{outcome.time.us} : std::nullopt,
                     .spread = passed ? std::optional{outcome.time.spread} : std::nullopt,
                     .message = outcome.message,
                     .at = timestamp()};
  const bool leads = !candidate.is_of_library() && stands_in(history.standings(), row);
  if (leads) history.set_winner(candidate, winner_row(run, candidate, {.us = row.us, .spread = row.spread}));
  const bool unseats_winner = !passed && row.status != machine_failed && overrules && history.winner &&
                              history.winner_config_id == row.config;
  if (unseats_winner) history.winner.reset();
  if (unseats_winner && run.batch.library_history) run.batch.library_history->winner.reset();
  run.context.shared_database.write([&](Database& database) {
    database.add(candidate.config_row);
    if (built) database.add(candidate.kernel);
    if (row.status == machine_failed) {
      run.context.unstored.push_back(row);
    } else {
      database.add(row);
    }
    if (leads) database.put(*history.winner);
    if (unseats_winner) database.erase<LibraryWinnerRow>(row.device, row.op, row.shape);
    if (unseats_winner && !candidate.is_of_library())
      database.erase<WinnerRow>(row.device, row.op, row.shape);
  });
  history.add(candidate, row);
  ++run.context.trials;
  if (!passed && ++run.context.failed_trials <= most_failures_shown) {
    run.context.console.note(fmt::format("{}: {}: {}: {}", run.task.label(), candidate.name(), row.status,
                                         first_error(row.message)));
  }
}

}  // namespace

void add_algorithms(BatchRun& run) {
  constexpr std::size_t favourites = 4;
  const std::size_t all = run.context.settings.strategy == Strategy::exhaustive ? 8192 : 512;
  const std::optional<History>& history = run.batch.library_history;
  if (!history || !run.task.contest.empty() || !(run.batch.is_last || history->trials.empty())) return;
  for (const std::size_t variant : library_variants(run.batch.problem)) {
    const VariantCode& source = *run.task.op->sources[variant];
    const AlgorithmsRequest request{source.library(), run.task.model->maker_of(source),
                                    run.batch.is_last ? all : favourites};
    if (request.version.empty()) continue;
    for (const auto& [name, workspace_bytes] : run.device.ask(request)) {
      Candidate candidate{run.task,
                          run.batch.problem,
                          {variant, {Value::word(name), static_cast<std::int64_t>(workspace_bytes)}},
                          run.context.settings.must_repeat};
      const std::string& id = candidate.config_row.id;
      if (history->find(id) == nullptr && !run.context.bans_and_pins.bans(run.task.key, id))
        run.batch.candidates.push_back(std::move(candidate.submit(run.context.compilers)));
    }
  }
}

void run_trials(BatchRun& run) {
  std::vector<Candidate>& candidates = run.batch.candidates;
  while (!candidates.empty() && !run.context.out_of_time()) {
    // The first, which is the old winner if there is one, sets the pace that losers are dropped by.
    // A library's first is its default.
    auto next = run.history.trials.empty() || candidates.front().is_of_library()
                    ? candidates.begin()
                    : std::ranges::find_if(candidates, &Candidate::is_built);
    if (next == candidates.end()) next = candidates.begin();
    const TrialList ranked = run.history.standings().ranked();
    record_trial(run, *next, try_out(run, *next, ranked.empty() ? 0 : *ranked.front()->us));
    candidates.erase(next);
  }
}

bool still_passes(BatchRun& run, const TrialRow& trial) {
  if (&trial == run.history_of(trial.config).standings().incumbent() || run.checked.contains(trial.config))
    return true;
  Candidate candidate = run.candidate_of(trial);
  const Outcome outcome = try_out(run, candidate.submit(run.context.compilers), TrialRequest::check_only);
  if (outcome.status != status::ok) record_trial(run, candidate, outcome, true);
  return outcome.status == status::ok;
}

TrialList checked(BatchRun& run, const std::function<TrialList()>& choose) {
  while (true) {
    TrialList chosen = choose();
    if (std::ranges::all_of(chosen, [&](const TrialRow* trial) { return still_passes(run, *trial); }))
      return chosen;
  }
}

}  // namespace tb
