// The barriers of a ring of stages in shared memory, which a loader fills and other warps read in the same
// order. Each thread has its own position in the ring.
//
//   loader:  wait_until_empty, copy onto full(), advance       reader:  wait_until_full, read, release,
//   advance
#pragma once

#include "primitives/hopper/sync.h"

namespace tb::hopper {

class BarrierRing {
 public:
  static constexpr int stage_barrier_bytes = 16;

  TB_DEVICE BarrierRing(SharedAddress barriers, int stages) : barriers_(barriers), stages_(stages) {}

  // The whole block calls this once, and then synchronizes. The counts are the arrivals that fill a stage,
  // and the warps that release it.
  TB_DEVICE void init(int fillers, int readers) const {
    if (threadIdx.x >= stages_) return;
    full(threadIdx.x).init(fillers);
    empty(threadIdx.x).init(readers);
    publish_barriers();
  }

  TB_DEVICE int stages() const { return stages_; }
  TB_DEVICE int stage() const { return stage_; }
  TB_DEVICE Barrier full() const { return full(stage_); }

  // These give the stage.
  TB_DEVICE int wait_until_empty() const {
    empty(stage_).wait(parity_ ^ 1);
    return stage_;
  }
  TB_DEVICE int wait_until_full() const {
    full().wait(parity_);
    return stage_;
  }

  // For a loader's one thread: waits for the stage, and gives the barrier for copies of that many bytes.
  TB_DEVICE Barrier claim(int bytes) const {
    wait_until_empty();
    full().arrive_expecting(bytes);
    return full();
  }

  // Each reading warp calls this when it has finished with `stage`.
  TB_DEVICE void release(int stage) const { empty(stage).arrive_if(lane_index() == 0); }

  TB_DEVICE void advance() {
    if (++stage_ != stages_) return;
    stage_ = 0;
    parity_ ^= 1;
  }

  TB_DEVICE void skip(u32 steps) {
    parity_ ^= (stage_ + steps) / stages_ & 1;
    stage_ = (stage_ + steps) % stages_;
  }

 protected:
  TB_DEVICE Barrier full(int stage) const { return {barriers_ + stage_barrier_bytes * stage}; }
  TB_DEVICE Barrier empty(int stage) const { return {full(stage).address + 8}; }

 private:
  SharedAddress barriers_;
  int stages_, stage_ = 0;
  u32 parity_ = 0;
};

}  // namespace tb::hopper
