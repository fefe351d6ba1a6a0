// `tune compile`: gives each shape its most promising config with no device present, so nothing is checked
// or timed, and the winners are marked so.
#pragma once

#include "tuner/session/context.hpp"
#include "tuner/session/task.hpp"

namespace tb {

// `fleet` has one model and no devices. Throws if a shape has no config that compiles.
void compile_untimed(const Workload& workload, std::vector<Task> tasks, const Fleet& fleet,
                     Database& database, Stop& stop, Console& console);

}  // namespace tb
