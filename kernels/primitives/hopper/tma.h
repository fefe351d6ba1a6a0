// The tensor memory accelerator: one thread copies a box of a three-axis tensor to or from shared memory.
// What lies outside the tensor reads as zero and is not written.
#pragma once

#include "primitives/hopper/sync.h"

namespace tb::hopper {

// One of a definition's `tensor_maps`. A kernel takes it as `const __grid_constant__ TensorMap`.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

// A box's first element, innermost axis first.
struct Corner {
  int x, y, z;
};

// How long L2 should keep what a copy reads.
struct CachePolicy {
  u64 bits;
};

TB_DEVICE CachePolicy cache_policy(bool read_once) {
  // The policy of a copy that names none. What `createpolicy` makes of evict_normal is another one, under
  // which lines that many blocks read arrive up to a quarter slower.
  CachePolicy policy{0x1000000000000000};
  if (read_once) asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy.bits));
  return policy;
}

TB_DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

TB_DEVICE void prefetch_box(const TensorMap& map, Corner at, CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {%1, %2, %3}], %4;" ::"l"(&map),
      "r"(at.x), "r"(at.y), "r"(at.z), "l"(policy.bits));
}

// `receivers` has a bit for each block of the cluster that gets the box, at the same address and on its own
// barrier. Zero means this block alone.
TB_DEVICE void load_box(SharedAddress to, const TensorMap& map, Corner at, Barrier done, CachePolicy policy,
                        u16 receivers = 0) {
  if (receivers == 0) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
        "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(done.address), "l"(policy.bits)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(to),
        "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(done.address), "h"(receivers), "l"(policy.bits)
        : "memory");
  }
}

// The same for one page of a tensor whose fourth axis counts pages.
TB_DEVICE void load_box_of_page(SharedAddress to, const TensorMap& map, Corner at, int page, Barrier done,
                                CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(page), "r"(done.address), "l"(policy.bits)
      : "memory");
}

// Copies whole units of 16 bytes to block `rank` of the cluster. `to` and `done` are in that block.
TB_DEVICE void send(int rank, SharedAddress to, SharedAddress from, u32 bytes, Barrier done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
          in_block(to, rank)),
      "r"(from), "r"(bytes), "r"(in_block(done.address, rank))
      : "memory");
}

// Each thread calls this between its writes to shared memory and the barrier before a copy reads them.
TB_DEVICE void publish_to_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

TB_DEVICE void store_box(const TensorMap& map, Corner at, SharedAddress from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(from)
      : "memory");
}

// Waits until all but this thread's latest `Pending` stores have read their shared memory.
template <int Pending>
TB_DEVICE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

}  // namespace tb::hopper
