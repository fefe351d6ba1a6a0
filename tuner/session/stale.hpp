// Winners that were checked against a reference which the operator no longer has.
#pragma once

#include "tuner/session/shared_database.hpp"
#include "tuner/session/task.hpp"

namespace tb {

// Marks them, on every device in the file. This must come before any kernel of the new source is stored,
// since the file's own reference is the only record of the old one.
void mark_stale_winners(Database& database, const Operator& op, const Fleet& fleet);

// Adds a task for each stale winner of this model of device that `tasks` lacks.
void add_stale_shapes(std::vector<Task>& tasks, const Workload& workload, const DeviceModel& model,
                      SharedDatabase& shared_database, Console& console);

}  // namespace tb
