// A child of fork has only the thread that forked. A lock that another thread held, or a static that it was
// initializing, would stay that way for ever. So fork waits while any other thread has a ForkGuard.
#pragma once

namespace tb {

// It costs two atomic operations, may be nested, and does not exclude other threads.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ~ForkGuard();
};

}  // namespace tb
