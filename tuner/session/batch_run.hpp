// Carries out a Visit on one device: the batch's trials, each stored as it finishes; then the final round
// that decides the winner; then the checks that let it serve other shapes.
#pragma once

#include "tuner/session/device_worker.hpp"
#include "tuner/session/visit.hpp"

namespace tb {

// Throws Stopped, DeviceFailed, ShapeFailed, or an Error that ends the run.
void carry_out(Context& context, DeviceWorker& device, Visit& visit);

}  // namespace tb
