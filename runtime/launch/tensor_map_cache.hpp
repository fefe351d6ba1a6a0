// Tensor maps that have been encoded, by what they describe and their tensor's address. A model passes the
// same addresses step after step, and copying a map costs less than asking the driver for it again.
//
// A map holds nothing but its address and its sizes, so freeing the tensor does not make it stale. Threads
// never wait for each other: one that finds its slot in use does without.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "runtime/driver/device.hpp"

namespace tb {

class TensorMapCache {
 public:
  struct Key {
    std::uint64_t description = 0;  // a number, never 0, that stands for all of a map but its address
    std::uint64_t address = 0;
    bool operator==(const Key&) const = default;
  };

  // Calls `encode(map)` unless the key's map is at hand.
  template <class Encode>
  void get(const Key& key, EncodedTensorMap& map, const Encode& encode) {
    constexpr std::uint64_t golden = 0x9e3779b97f4a7c15;  // its multiples differ in their top bits
    Slot& slot = slots_[(key.description * golden + key.address) * golden >> (64 - slot_bits)];
    if (!slot.in_use.test_and_set(std::memory_order_acquire)) {
      const bool is_kept = slot.key == key;
      if (is_kept) map = slot.map;
      slot.in_use.clear(std::memory_order_release);
      if (is_kept) return;
    }
    encode(map);
    if (slot.in_use.test_and_set(std::memory_order_acquire)) return;
    slot.key = key;
    slot.map = map;
    slot.in_use.clear(std::memory_order_release);
  }

 private:
  static constexpr int slot_bits = 12;  // a step of a large model has a thousand maps
  struct Slot {
    std::atomic_flag in_use;
    Key key;
    EncodedTensorMap map{};
  };
  std::array<Slot, 1 << slot_bits> slots_{};
};

}  // namespace tb
