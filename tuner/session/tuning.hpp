// A tuning run from start to end: one thread for each device, fed by a Schedule for each model of device.
#pragma once

#include "spaces/support/error.hpp"
#include "tuner/session/chain_round.hpp"

namespace tb {

struct TuningOutcome {
  struct Row {
    Task task;
    bool finished = false;
    std::string failure;  // why the shape was skipped
    ErrorKind failure_kind = ErrorKind::failure;
  };
  std::vector<Row> rows;
  std::size_t trials = 0;
  std::size_t failed_trials = 0;
  // What the rest of a budget went to. Token counts that nobody asked for are not among the rows.
  std::size_t gaps_tuned = 0;
  std::size_t close_finals = 0;
  std::size_t close_finals_lost = 0;  // by the winner until then
  std::vector<ChainOutcome> chains;
};

// Returns when the work is done, the budget is spent or `stop` is requested; the database then holds the
// best so far. `work` has the tasks of each of the fleet's models. The budget counts from `started`.
TuningOutcome tune(const Workload& workload, std::vector<Workload::Tasks> work, const Fleet& fleet,
                   const TuneSettings& settings, Database& database, Stop& stop, Console& console,
                   Clock::time_point started = Clock::now());

// The vendors' libraries that could compete for any of these.
std::set<std::string> libraries_for(const std::vector<Task>& tasks);

// For an operator whose only variant is its own reference.
std::optional<std::string> self_check_warning(const Definition& definition);

// Stores the run's operators and models of device. Winners of an operator with the same name and other
// arguments could not be told from the new ones, so they are dropped, with a note. Those of another reference
// are marked stale.
void enrol(const Workload& workload, const Fleet& fleet, SharedDatabase& shared_database, Console& console);

}  // namespace tb
