// Bisection between tuned points: inside a range of one dim, to find where the winner changes, and between
// token counts, where there is time to spare.
#pragma once

#include "tuner/session/shared_database.hpp"
#include "tuner/session/task.hpp"

namespace tb {

// The midpoint of each pair of neighbouring points whose winners differ, or between which the estimate
// promises a better config, down to a sixteenth of the dim.
// `points` are all the tasks so far. Empty when every boundary is found.
std::vector<Task> bisect_range(const TaskRange& range, const std::vector<const Task*>& points,
                               SharedDatabase& shared_database);

// The midpoints of the gaps between token counts whose calls are likely to lose most; shapes that differ in
// nothing else are neighbours. Each gap between two counts that were asked for gets one. Either half gets its
// own if the winner at its far end was clearly slower at the midpoint, down to a sixteenth of the count.
// `points` are all the tasks so far, as they were added. Empty when no gap is worth a search.
std::vector<Task> bisect_gaps(const std::vector<const Task*>& points, SharedDatabase& shared_database);

}  // namespace tb
