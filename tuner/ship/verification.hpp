// Runs a database's own code objects against its own reference, on a device of this machine.
#pragma once

#include "runtime/select/catalog.hpp"
#include "tuner/session/device_worker.hpp"

namespace tb {

struct Verdict {
  const WinnerRow* winner = nullptr;
  std::string status;  // one of tb::status, or "skipped"
  std::string message;
  std::optional<double> us, vendor_us;  // if it was timed again
};

constexpr std::string_view skipped = "skipped";

// Holds the launch steps of each winner, and of its fallbacks, to their code objects. It needs no device.
void check_launch_steps(const Catalog& catalog, std::vector<Verdict>& verdicts);

struct VerifySettings {
  std::string data_folder;  // what the paths of a definition's test data are relative to
  bool must_repeat = true;
  bool time_again = false;
};

// The winner's code must run on the device.
Verdict verify_winner(const Catalog& catalog, const WinnerRow& winner, const DeviceInfo& info,
                      DeviceWorker& device, const VerifySettings& settings);

}  // namespace tb
