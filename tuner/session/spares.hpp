// Spare kernels, for token counts between the tuned ones. Those are usually powers of two, whose winners all
// have tiles that divide them. A spare is checked but never timed, and the runtime takes it where its
// estimate is clearly the best.
#pragma once

#include "tuner/session/context.hpp"
#include "tuner/session/device_worker.hpp"
#include "tuner/session/task.hpp"

namespace tb {

// Chooses anew the spares of the task's operator and options, for all such winners in the database. Throws as
// run_batch does.
void keep_spares(Context& context, DeviceWorker& device, const Task& task);

}  // namespace tb
