// Runs a Batch on one device: its trials, then the final round, then the checks that let kernels serve other
// shapes. trials.cpp, finals.cpp and fallbacks.cpp have one of those steps each.
#pragma once

#include <set>

#include "tuner/session/batch.hpp"
#include "tuner/session/device_worker.hpp"

namespace tb {

// Throws Stopped, DeviceFailed, ShapeFailed, or an Error that ends the run.
void run_batch(Context& context, DeviceWorker& device, Batch& batch);

// What the steps share.
struct BatchRun {
  Context& context;
  DeviceWorker& device;
  Batch& batch;
  const Task& task = *batch.task;
  History& history = batch.history;
  std::set<std::string> checked;  // the configs that this batch has run

  [[nodiscard]] History& history_of(const std::string& config_id) const {
    return history.find(config_id) != nullptr ? history : batch.library_history.value();
  }
  [[nodiscard]] const Candidate& candidate_of(const TrialRow& trial) const {
    return history_of(trial.config).candidate_of(trial);
  }
  [[nodiscard]] Standings library_standings() const {
    return batch.library_history ? batch.library_history->standings() : Standings{};
  }
};

// Stores the reference, and throws ShapeFailed if it does not build.
StageRequest stage_of(const BatchRun& run);

// Adds the libraries' untried algorithms to the candidates: their favourites at first, and all in the end.
void add_algorithms(BatchRun& run);
// Tries the candidates until the time is up, and stores each trial as it finishes.
void run_trials(BatchRun& run);
// Checks again a config that passed in an earlier batch, which may have had another reference.
bool still_passes(BatchRun& run, const TrialRow& trial);
// Chooses until all those chosen still pass.
TrialList checked(BatchRun& run, const std::function<TrialList()>& choose);

// Runs a final round if one is due. Returns the winner, or null if nothing passed or the round failed.
const Candidate* settle_winner(BatchRun& run);
// Makes one of our own configs the winner, whatever its time alone. Null if that could not be measured.
const Candidate* replace_winner(BatchRun& run, const TrialRow& trial);
// Times the winner and its rivals beside a foreign kernel, unless that has been done. On the CPU nothing
// overlaps, so it does nothing there.
void time_lone_calls(BatchRun& run);
// What decides how a kernel starts and ends, and whether it fits on the device together with its neighbours.
std::string kind_of(const BatchRun& run, const TrialRow& trial);
// The row that makes a candidate the winner, with the measurements of `figures`.
WinnerRow winner_row(const BatchRun& run, const Candidate& candidate, WinnerRow figures);

// Makes `plain` the last resort in place of any earlier edition, unless it fails on ragged shapes.
void keep_plain(BatchRun& run);
// Stores a kernel for other shapes, unless it fails on ragged ones.
bool keep_as_fallback(BatchRun& run, Candidate candidate, std::string_view role);
// Checks the winner on ragged shapes, and stores the general kernels that pass that check too.
void keep_fallbacks(BatchRun& run, const Candidate& winner);

}  // namespace tb
