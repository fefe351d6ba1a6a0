// Finds where the winner changes inside a range of one dim, by bisection between tuned points.
#pragma once

#include "tuner/session/shared_database.hpp"
#include "tuner/session/task.hpp"

namespace tb {

// The midpoint of each pair of neighbouring points whose winners differ, or between which the estimate
// promises a better config, down to a sixteenth of the dim.
// `points` are all the tasks so far. Empty when every boundary is found.
std::vector<Task> bisect_range(const TaskRange& range, const std::vector<const Task*>& points,
                               SharedDatabase& shared_database);

}  // namespace tb
