// Gathers tiles of KEYS keys and values from their pages into a stage of shared memory:
//
//   | keys: [KEYS][key_dim], padded | values, unless latent: [KEYS][value_dim], padded |
//
// With several STAGES the copies go straight there. With one, a tile waits in registers, and fp8 is widened
// on the way. Rows past the last key and columns past the head are zeros, whatever the cache holds. The page
// table is read a tile ahead.
#pragma once

#include "primitives/shared_tile.h"
#include "primitives/widen.h"
#include "primitives/window.h"
#include "problem.h"

namespace tb::decode {

inline constexpr int threads = WAVES * wave_size;
using RowLayout = SharedLayout<key_dim / 8, 0>;
inline constexpr int tensors = latent ? 1 : 2;
inline constexpr int tile_chunks = KEYS * RowLayout::pitch;
inline constexpr int stage_chunks = tensors * tile_chunks;

class Loader {
 public:
  TB_DEVICE Loader(const Problem& p, int sequence, int kv_head, int first_key, int end_key)
      : p_(p), sequence_(sequence), kv_head_(kv_head), next_key_(first_key), end_key_(end_key) {
    read_table();
  }

  // Starts on the next tile. `stage` counts only if there are several.
  TB_DEVICE void fetch(Chunk* stage) {
    TB_UNROLL for (int pass = 0; pass < passes; ++pass) {
      if (row(pass) >= KEYS) continue;
      const int key = next_key_ + row(pass);
      TB_UNROLL for (int tensor = 0; tensor < tensors; ++tensor) {
        const Stored* start = (tensor == 0 ? p_.k : p_.v).at(p_.page(entries_[pass]), p_.slot(key), kv_head_);
        TB_UNROLL for (int i = 0; i < lane_chunks; ++i) {
          const bool valid = key < end_key_ && (key_width == key_dim || chunk(i) < stored_chunks);
          const Chunk* from = reinterpret_cast<const Chunk*>(start) + chunk(i);
          if constexpr (STAGES > 1) {
            copy(stage + tensor * tile_chunks + RowLayout::index(row(pass), chunk(i)), from, valid);
          } else {
            held_[pass][tensor][i] = valid ? *from : Chunk{};
          }
        }
      }
    }
    next_key_ += KEYS;
    read_table();
  }

  // With one stage: stores the tile that was fetched.
  TB_DEVICE void store(Chunk* stage) const {
    constexpr int widening = sizeof(T) / sizeof(Stored);
    TB_UNROLL for (int pass = 0; pass < passes; ++pass) {
      if (row(pass) >= KEYS) continue;
      TB_UNROLL for (int tensor = 0; tensor < tensors; ++tensor) {
        TB_UNROLL for (int i = 0; i < lane_chunks * widening; ++i) {
          const Chunk& held = held_[pass][tensor][i / widening];
          Chunk words = held;
          TB_UNROLL for (int word = 0; widening > 1 && word < 4; ++word) {
            words[word] = widened_pair<T, Stored>(packed_element<2>(held, i % 2 * 4 + word));
          }
          stage[tensor * tile_chunks +
                RowLayout::index(row(pass), chunk(i / widening) * widening + i % widening)] = words;
        }
      }
    }
  }

  [[nodiscard]] TB_DEVICE bool has_more() const { return next_key_ < end_key_; }

 private:
  static constexpr int row_chunks = key_dim * sizeof(Stored) / chunk_bytes;
  static constexpr int stored_chunks = key_width * sizeof(Stored) / chunk_bytes;
  static constexpr int row_lanes = row_chunks % 8 == 0 ? 8 : 4;
  static constexpr int lane_chunks = row_chunks / row_lanes;
  static constexpr int passes = ceil_div(KEYS * row_lanes, threads);

  static TB_DEVICE int row(int pass) {
    return pass * (threads / row_lanes) + threadIdx.x % threads / row_lanes;
  }
  static TB_DEVICE int chunk(int i) { return i * row_lanes + threadIdx.x % row_lanes; }

  static TB_DEVICE void copy([[maybe_unused]] Chunk* to, [[maybe_unused]] const Chunk* from,
                             [[maybe_unused]] bool valid) {
#if TUNEBOOK_CUDA
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(
                     static_cast<u32>(__cvta_generic_to_shared(to))),
                 "l"(__cvta_generic_to_global(from)), "r"(valid ? 16 : 0)
                 : "memory");
#endif
  }

  TB_DEVICE void read_table() {
    TB_UNROLL for (int pass = 0; pass < passes; ++pass) {
      const int key = next_key_ + row(pass);
      entries_[pass] = key < end_key_ ? p_.table_entry(sequence_, key) : 0;
    }
  }

  const Problem& p_;
  int sequence_, kv_head_, next_key_, end_key_;
  i32 entries_[passes];
  Chunk held_[STAGES > 1 ? 1 : passes][tensors][lane_chunks];
};

}  // namespace tb::decode
