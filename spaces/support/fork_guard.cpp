#include "spaces/support/fork_guard.hpp"

#include <pthread.h>

#include <atomic>
#include <thread>

namespace tb {
namespace {

std::atomic<int> guarded_threads = 0, pending_forks = 0;
thread_local int own_guards = 0;

void before_fork() {
  guarded_threads -= own_guards > 0 ? 1 : 0;  // or two such threads would wait for each other
  ++pending_forks;
  while (guarded_threads > 0) std::this_thread::yield();
}

void in_parent() {
  guarded_threads += own_guards > 0 ? 1 : 0;
  --pending_forks;
}

void in_child() {
  guarded_threads = own_guards > 0 ? 1 : 0;
  pending_forks = 0;
}

[[maybe_unused]] const int fork_handlers = ::pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

ForkGuard::ForkGuard() {
  if (own_guards++ > 0) return;
  for (++guarded_threads; pending_forks > 0; ++guarded_threads) {
    --guarded_threads;
    while (pending_forks > 0) std::this_thread::yield();
  }
}

ForkGuard::~ForkGuard() {
  if (--own_guards == 0) --guarded_threads;
}

}  // namespace tb
