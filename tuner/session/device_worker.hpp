// One device, through a worker that is replaced whenever a kernel has crashed, hung or scribbled. Before a
// config is blamed, the device must run a known-good kernel in the new worker.
#pragma once

#include "spaces/support/error.hpp"
#include "tuner/session/fleet.hpp"

namespace tb {

// Thrown when the device itself is at fault.
struct DeviceFailed {
  std::string message;
};

// Thrown when a shape cannot be staged: it does not fit, or its reference fails.
struct ShapeFailed {
  ErrorKind kind = ErrorKind::failure;
  std::string message;
};

class DeviceWorker {
 public:
  DeviceWorker(const Fleet::Member& member, std::function<std::string()> harness, const Stop& stop,
               Console& console, Seconds timeout);

  // The shape of the requests that follow. It is staged when the first of them needs it.
  void set_stage(StageRequest stage);

  Outcome ask(const TrialRequest& request);
  Outcome ask(const RaggedRequest& request);
  // Empty, with a note, if the library fails.
  std::vector<Algorithm> ask(const AlgorithmsRequest& request);
  // Empty if the candidates fail in it; a failure of the vendor's library costs only the comparison.
  std::optional<FinalsRequest::Reply> ask(FinalsRequest request);
  // Empty, with a note, if it fails.
  std::optional<ChainChoice> ask(const ChainRequest& request);

  [[nodiscard]] std::int64_t driver() const { return driver_; }

 private:
  template <class Message>
  Outcome judge(const Message& request);
  template <class Message>
  typename Message::Reply ask_staged(const Message& request, Seconds timeout);
  void open();
  void stage();

  const Fleet::Member& member_;
  std::function<std::string()> harness_;
  Console& console_;
  Seconds timeout_;
  Worker worker_;
  StageRequest stage_;
  bool staged_ = false;
  bool opened_before_ = false;
  std::int64_t driver_ = 0;
};

}  // namespace tb
