#include "tuner/session/device_worker.hpp"

namespace tb {
namespace {

constexpr Seconds open_timeout{120};

}  // namespace

DeviceWorker::DeviceWorker(const Fleet::Member& member, std::function<std::string()> harness,
                           const Stop& stop, Console& console, Seconds timeout)
    : member_(member),
      harness_(std::move(harness)),
      console_(console),
      timeout_(timeout),
      worker_(member.host, stop) {}

void DeviceWorker::set_stage(StageRequest stage) {
  staged_ =
      staged_ && stage.shape == stage_.shape && stage.reference.definition == stage_.reference.definition;
  stage_ = std::move(stage);
}

void DeviceWorker::open() {
  staged_ = false;
  worker_.end();
  const OpenRequest request{member_.model->info.backend, member_.index, harness_(),
                            !std::exchange(opened_before_, true)};
  try {
    const auto reply = again_if_killed([&] { return worker_.ask(request, open_timeout); });
    driver_ = reply.driver;
    if (!reply.note.empty()) console_.note(fmt::format("warning: {}: {}", member_.label, reply.note));
  } catch (const Error& error) {
    throw DeviceFailed{error.what()};
  } catch (const WorkerLost& lost) {
    throw DeviceFailed{lost.message};
  }
}

void DeviceWorker::stage() {
  if (!worker_.is_running()) open();
  if (staged_) return;
  ShapeFailed failure;
  try {
    if (const Done done = worker_.ask(stage_, Worker::no_timeout); !done.note.empty())
      console_.note_once(done.note);
    staged_ = true;
    return;
  } catch (const Error& error) {
    failure = {error.kind(), error.what()};
  } catch (const WorkerLost& lost) {
    if (lost.cause == WorkerLost::Cause::killed) throw;
    failure.message = "the reference crashed: " + lost.message;
  }
  if (failure.kind != ErrorKind::out_of_memory) open();
  throw ShapeFailed{std::move(failure)};
}

template <class Message>
typename Message::Reply DeviceWorker::ask_staged(const Message& request, Seconds timeout) {
  return again_if_killed([&] {
    stage();
    return worker_.ask(request, timeout);
  });
}

template <class Message>
Outcome DeviceWorker::judge(const Message& request) {
  Outcome outcome;
  try {
    outcome = ask_staged(request, timeout_);
    if (outcome.status != status::wrong_result) return outcome;
  } catch (const Error& error) {
    outcome = {std::string{status::crashed}, error.what(), {}};
  } catch (const WorkerLost& lost) {
    const bool late = lost.cause == WorkerLost::Cause::timed_out,
               killed = lost.cause == WorkerLost::Cause::killed;
    outcome = {std::string{killed ? machine_failed
                           : late ? status::timed_out
                                  : status::crashed},
               lost.message,
               {}};
  }
  open();
  return outcome;
}

Outcome DeviceWorker::ask(const TrialRequest& request) { return judge(request); }

Outcome DeviceWorker::ask(const RaggedRequest& request) { return judge(request); }

std::vector<Algorithm> DeviceWorker::ask(const AlgorithmsRequest& request) {
  std::string cause;
  try {
    return ask_staged(request, std::max(timeout_, open_timeout)).algorithms;
  } catch (const Error& error) {
    cause = error.what();
  } catch (const WorkerLost& lost) {
    cause = lost.message;
    open();
  }
  console_.note_once(
      fmt::format("The algorithms of {} are not tried on some shapes: {}", request.library, cause));
  return {};
}

std::optional<ChainChoice> DeviceWorker::ask(const ChainRequest& request) {
  if (!worker_.is_running()) open();
  staged_ = false;
  std::string cause;
  try {
    return worker_.ask(request, timeout_ * static_cast<double>(request.links.size()));
  } catch (const Error& error) {
    cause = error.what();
  } catch (const WorkerLost& lost) {
    cause = lost.message;
  }
  open();
  console_.note_once("warning: a layer could not be timed as a whole, so it keeps its winners: " + cause);
  return std::nullopt;
}

std::optional<FinalsRequest::Reply> DeviceWorker::ask(FinalsRequest request) {
  constexpr double launches_for_each = 4;  // where one launch is slow enough to come near the timeout
  const Seconds timeout = timeout_ * (launches_for_each * static_cast<double>(request.candidates.size() + 1));
  while (true) {
    std::string cause;
    try {
      auto reply = ask_staged(request, timeout);
      if (!reply.note.empty()) console_.note_once(reply.note);
      return reply;
    } catch (const Error& error) {
      cause = error.what();
    } catch (const WorkerLost& lost) {
      cause = lost.message;
    }
    open();
    const bool had_vendor = std::exchange(request.with_vendor, false);
    console_.note(fmt::format("warning: {}: the final round failed{}: {}", stage_.shape,
                              had_vendor ? ", and is run again without the vendor library" : "", cause));
    if (!had_vendor) return std::nullopt;
  }
}

}  // namespace tb
