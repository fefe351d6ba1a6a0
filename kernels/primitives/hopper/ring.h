// The barriers of a ring of stages in shared memory, which a loader fills and other warps read in the same
// order. Each thread has its own position in the ring.
//
//   loader:  wait_until_empty, copy onto full(), advance
//   reader:  wait_until_full, read, release, advance
#pragma once

#include "primitives/hopper/sync.h"

namespace tb::hopper {

// A position that needs no division, so the number of stages can be chosen at launch.
class WrappingPosition {
 public:
  TB_DEVICE explicit WrappingPosition(int stages) : stages_(stages) {}

  TB_DEVICE int stages() const { return stages_; }
  TB_DEVICE int stage() const { return stage_; }
  TB_DEVICE u32 parity() const { return parity_; }

  TB_DEVICE void advance() {
    if (++stage_ != stages_) return;
    stage_ = 0;
    parity_ ^= 1;
  }

  TB_DEVICE void skip(u32 steps) {
    parity_ ^= (stage_ + steps) / stages_ & 1;
    stage_ = (stage_ + steps) % stages_;
  }

 private:
  int stages_, stage_ = 0;
  u32 parity_ = 0;
};

// A position in one register, for a kernel that has several rings.
template <int Stages>
class CountingPosition {
 public:
  TB_DEVICE int stages() const { return Stages; }
  TB_DEVICE int stage() const { return count_ % Stages; }
  TB_DEVICE u32 parity() const { return count_ / Stages & 1; }
  TB_DEVICE void advance() { ++count_; }

 private:
  u32 count_ = 0;
};

// One lane releases a stage for its warp. With `ByLanes` each does so for itself, which racecheck needs of
// stages that threads write and read: it sees no order that passes through another lane.
template <class Position, bool ByLanes = false>
class BasicRing : public Position {
 public:
  using Position::parity, Position::stage, Position::stages;

  static constexpr int stage_barrier_bytes = 16;

  template <class... Size>
  TB_DEVICE explicit BasicRing(SharedAddress barriers, Size... size)
      : Position(size...), barriers_(barriers) {}

  // The whole block calls this once, and then synchronizes. The counts are the arrivals that fill a stage,
  // and the warps that release it. A warp's lanes could only make barriers one after another, so the first
  // `warps` warps share the stages.
  TB_DEVICE void init(int fillers, int readers, int warps = 4) const {
    const int warp = warp_index();
    if (warp >= warps || !elect_one()) return;
#pragma unroll 1
    for (int stage = warp; stage < stages(); stage += warps) {
      full(stage).init(fillers);
      empty(stage).init(ByLanes ? 32 * readers : readers);
    }
    publish_barriers();
  }

  TB_DEVICE Barrier full() const { return full(stage()); }
  TB_DEVICE bool is_full() const { return full().has_ended(parity()); }

  // These give the stage.
  TB_DEVICE int wait_until_empty() const {
    empty(stage()).wait(parity() ^ 1);
    return stage();
  }
  TB_DEVICE int wait_until_full() const {
    full().wait(parity());
    return stage();
  }

  // Within a straight run of code the assembler moves a wait for wgmma up, above the arithmetic that it
  // should hide. Waiting again for a stage that is full ends the run.
  TB_DEVICE void end_straight_code() const { wait_until_full(); }

  // For a loader's one thread: waits for the stage, and gives the barrier for copies of that many bytes.
  TB_DEVICE Barrier claim(int bytes) const {
    wait_until_empty();
    full().arrive_expecting(bytes);
    return full();
  }

  // Each reading warp calls this when it has finished with `stage`.
  TB_DEVICE void release(int stage) const {
    ByLanes ? empty(stage).arrive() : empty(stage).arrive_if(lane_index() == 0);
  }

 protected:
  TB_DEVICE Barrier full(int stage) const { return {barriers_ + stage_barrier_bytes * stage}; }
  TB_DEVICE Barrier empty(int stage) const { return {full(stage).address + 8}; }

 private:
  SharedAddress barriers_;
};

struct BarrierRing : BasicRing<WrappingPosition> {
  TB_DEVICE BarrierRing(SharedAddress barriers, int stages) : BasicRing(barriers, stages) {}
};

// A ring that the copies of `peers` blocks in a cluster fill together. A stage is empty only when all of them
// have released it. They are a power of two, with ranks from `first_peer`.
class ClusterRing : public BarrierRing {
 public:
  TB_DEVICE ClusterRing(SharedAddress barriers, int stages, int peers, int first_peer)
      : BarrierRing(barriers, stages),
        peers_(peers),
        peer_empty_(in_block(empty(0).address, first_peer + (lane_index() & (peers - 1)))) {}

  TB_DEVICE void init(int readers, int warps) const { BarrierRing::init(1, readers * peers_, warps); }
  // Every warp calls this before it uses the ring.
  TB_DEVICE void wait_until_made() const {
    __syncwarp();
    sync_named(15, blockDim.x);
    if (peers_ > 1) meet_cluster();
  }

  // For the loader, after its last step. A block must outlive the releases that other blocks send it, and a
  // cluster barrier can overtake those.
  TB_DEVICE void drain() {
    for (int i = 0; peers_ > 1 && i < stages(); ++i, advance()) wait_until_empty();
  }

  TB_DEVICE void release(int stage) const {
    Barrier{peer_empty_ + stage_barrier_bytes * stage}.arrive_if(lane_index() < peers_);
  }

 private:
  int peers_;
  SharedAddress peer_empty_;  // lane i tells peer i
};

}  // namespace tb::hopper
