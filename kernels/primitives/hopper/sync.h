// The ways in which Hopper's threads wait: for copies, for other warps, for the cluster, and for the kernel
// before this one.
#pragma once

#include "primitives/hopper/shared.h"

namespace tb::hopper {

inline constexpr int warpgroup_threads = 128;

TB_DEVICE int lane_index() { return threadIdx.x % 32; }

// The shuffle tells the compiler that the value is the same in every lane.
TB_DEVICE int warp_index() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

// True in one lane of a converged warp.
TB_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

// An mbarrier. A phase ends when all arrivals and all expected bytes are in; waiters name it by its parity,
// so none may fall two phases behind.
struct Barrier {
  SharedAddress address;

  TB_DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  TB_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  TB_DEVICE void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  // For a barrier at an address from `in_block`. A predicate costs a main loop less than a branch would.
  TB_DEVICE void arrive_if(bool condition) const {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(
            address),
        "r"(u32{condition})
        : "memory");
  }
  TB_DEVICE bool has_ended(u32 parity) const {
    u32 ended;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(ended)
        : "r"(address), "r"(parity)
        : "memory");
    return ended != 0;
  }
  TB_DEVICE void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// After `Barrier::init`, before the block or cluster synchronizes.
TB_DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Barriers 1 to 15, for some of a block's warps. `threads` counts those that arrive and those that wait.
TB_DEVICE void sync_named(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
TB_DEVICE void arrive_named(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// The blocks of a cluster start together, so they can wait for each other whatever else the GPU runs. This
// barrier does not wait for earlier stores: data travels by copies, which have barriers of their own.
TB_DEVICE void arrive_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
TB_DEVICE void wait_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
TB_DEVICE void meet_cluster() {
  arrive_cluster();
  wait_cluster();
}

// Programmatic dependent launch. Until `wait_for_predecessor` returns, what an earlier kernel may write
// can only be prefetched into L2, where those writes also land. Both calls do nothing in an ordinary launch.
TB_DEVICE void wait_for_predecessor() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
TB_DEVICE void let_successor_start() { asm volatile("griddepcontrol.launch_dependents;"); }

// The compiler takes memory behind a const __restrict__ parameter as never written, and may read it before
// the wait. It cannot do that with the pointer returned here.
template <class T>
TB_DEVICE T* not_read_earlier(T* global) {
  u64 address = __cvta_generic_to_global(global);
  asm volatile("" : "+l"(address)::"memory");
  return static_cast<T*>(__cvta_global_to_generic(address));
}

// Moves registers between the warpgroups of a block.
template <int Registers>
TB_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
TB_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

}  // namespace tb::hopper
