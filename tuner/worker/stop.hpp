// Ends every wait of a run at once: on Ctrl-C, at the end of the budget, or after an error on another thread.
#pragma once

#include <atomic>
#include <chrono>

#include "spaces/support/descriptor.hpp"

namespace tb {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Thrown from a wait that a Stop ended.
struct Stopped {};

class Stop {
 public:
  Stop();

  void request() noexcept;  // safe in a signal handler
  [[nodiscard]] bool requested() const { return requested_; }
  [[nodiscard]] int descriptor() const { return event_.get(); }  // readable once requested

 private:
  Descriptor event_;
  std::atomic<bool> requested_ = false;
};

// While one lives, SIGINT and SIGTERM request the Stop, and the Stop also ends every walk over a space.
class StopOnSignal {
 public:
  explicit StopOnSignal(Stop& stop);
  StopOnSignal(const StopOnSignal&) = delete;
  ~StopOnSignal();

  static bool interrupted();
};

}  // namespace tb
