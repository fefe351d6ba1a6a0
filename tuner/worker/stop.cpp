#include "tuner/worker/stop.hpp"

#include <sys/eventfd.h>

#include <csignal>

#include "spaces/problem/space.hpp"

namespace tb {
namespace {

std::atomic<Stop*> stop_to_request = nullptr;
std::atomic<bool> signalled = false;

void handle_with(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) ::sigaction(signal, &action, nullptr);
}

}  // namespace

Stop::Stop() : event_(::eventfd(0, EFD_CLOEXEC)) {}

void Stop::request() noexcept {
  requested_ = true;
  ::eventfd_write(event_.get(), 1);
}

StopOnSignal::StopOnSignal(Stop& stop) {
  stop_to_request = &stop;
  set_walk_interruption([] {
    if (const Stop* watched = stop_to_request; watched != nullptr && watched->requested()) throw Stopped{};
  });
  handle_with([](int /*signal*/) {
    signalled = true;
    if (Stop* pending = stop_to_request) pending->request();
  });
}

StopOnSignal::~StopOnSignal() {
  handle_with(SIG_DFL);
  stop_to_request = nullptr;
}

bool StopOnSignal::interrupted() { return signalled; }

}  // namespace tb
