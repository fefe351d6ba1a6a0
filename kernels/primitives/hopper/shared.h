// Shared memory by 32-bit address, which is how the copy engine, the tensor cores and the other blocks of a
// cluster all name it.
#pragma once

#include "primitives/numbers.h"

namespace tb::hopper {

using SharedAddress = u32;

// The block's dynamic shared memory, aligned to the period of the widest swizzle.
TB_DEVICE SharedAddress dynamic_shared() {
  extern __shared__ __align__(1024) u8 dynamic_shared_bytes[];
  return static_cast<SharedAddress>(__cvta_generic_to_shared(dynamic_shared_bytes));
}

// The same place in the cluster's block `rank`.
TB_DEVICE SharedAddress in_block(SharedAddress address, int rank) {
  asm volatile("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// Where the copy engine's swizzle puts a byte of a tile whose rows are 32, 64 or 128 bytes long.
template <int RowBytes>
TB_DEVICE u32 swizzled(int row, int byte) {
  const u32 offset = row * RowBytes + byte;
  return offset ^ (offset >> 7 & (RowBytes / 16 - 1)) << 4;
}

template <class T>
TB_DEVICE T& shared_at(SharedAddress address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// One thread's copy from global memory, through L1.
template <int Bytes>
TB_DEVICE void copy_async(SharedAddress to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(Bytes) : "memory");
}
TB_DEVICE void wait_for_async_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

template <class T>
struct alignas(4 * sizeof(T)) Four {
  T at[4];
};

// A warp moves four matrices of 8 rows by 16 bytes. Lane i names row i % 8 of matrix i / 8, and holds word
// i % 4 of row i / 4 of each.
TB_DEVICE Four<u32> load_matrices(SharedAddress row) {
  Four<u32> words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "r"(row)
               : "memory");
  return words;
}

TB_DEVICE void store_matrices(SharedAddress row, const Four<u32>& words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3])
               : "memory");
}

// The same, but lane i holds elements of column i / 4.
TB_DEVICE void store_transposed(SharedAddress row, const Four<u32>& words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3])
               : "memory");
}

}  // namespace tb::hopper
