#include "tuner/session/batch_run.hpp"

#include <algorithm>

namespace tb {
namespace {

void wait_for_compilers(const Batch& batch) {
  for (const Candidate& candidate : batch.candidates) static_cast<void>(candidate.build());
  for (const auto& list : batch.generals) {
    if (!list.empty()) static_cast<void>(list.front().build());
  }
}

}  // namespace

StageRequest stage_of(const BatchRun& run) {
  const Essentials& essentials = run.batch.essentials;
  SharedDatabase& shared_database = run.context.shared_database;
  if (const auto failure = essentials.failure()) {
    const bool too_large = essentials.reference.refusal || essentials.plain.refusal;
    throw ShapeFailed{too_large ? ErrorKind::out_of_memory : ErrorKind::failure, *failure};
  }
  shared_database.write([&](Database& database) { essentials.store(database); });
  StageRequest stage{run.task.key, essentials.reference.code(shared_database), {}, run.task.op->folder};
  if (essentials.prepare) stage.prepare.push_back(essentials.prepare->code(shared_database));
  return stage;
}

void run_batch(Context& context, DeviceWorker& device, Batch& batch) {
  BatchRun run{context, device, batch};
  History& history = batch.history;
  device.set_stage(stage_of(run));
  // They would disturb the CPU's timings, and pass for another program's load.
  if (run.task.model->info.backend == Backend::cpu) wait_for_compilers(batch);
  keep_plain(run);
  run_trials(run);
  if (batch.candidates.empty() && history.any_passed() && !batch.is_close_final) {
    add_algorithms(run);
    run_trials(run);
  }
  const Candidate* winner = settle_winner(run);
  if (batch.is_last && batch.candidates.empty() && history.winner && !history.trials.empty() &&
      !history.any_passed())
    throw ShapeFailed{ErrorKind::failure,
                      "every config now fails, so it keeps its winner from before the change"};
  if (winner == nullptr) return;
  keep_fallbacks(run, *winner);
  if (batch.is_last && batch.candidates.empty()) time_lone_calls(run);
  if (!batch.ends_search || !batch.candidates.empty()) return;
  if (std::ranges::any_of(history.trials,
                          [](const auto& trial) { return trial.row.status == machine_failed; }))
    return;
  history.winner->searched = search_id(*run.task.op, *run.task.model, context.settings);
  if (batch.is_close_final) history.winner->searched += after_close_final;
  context.shared_database.write([&](Database& database) { database.put(*history.winner); });
}

}  // namespace tb
