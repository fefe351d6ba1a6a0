// Makes the tuners on one machine take turns on a device, so that none disturbs another's timings. The
// lock is a name in Linux's abstract socket space: no file is made, and it is released when its holder dies.
#pragma once

#include <functional>
#include <string>

#include "spaces/support/descriptor.hpp"

namespace tb {

class DeviceTurn {
 public:
  // Calls `waiting` about ten times a second while another process has the device.
  DeviceTurn(const std::string& device_address, const std::function<void()>& waiting);

 private:
  Descriptor lock_;
};

}  // namespace tb
