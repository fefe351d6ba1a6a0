// The plans of the shapes that one thread has launched. Each thread has its own, so a lookup takes no lock
// and shares no cache line. A cache that is full starts again: a plan is remade in microseconds.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace tb {

struct ChosenPlan;

class PlanCache {
 public:
  using Key = std::span<const std::uint64_t>;

  // Over all threads. Each may hold a few more, so that idle threads cannot starve a busy one.
  static constexpr std::size_t most_plans = 16384;
  static constexpr std::size_t always_allowed = 128;

  PlanCache() : slots_(2 * always_allowed) {}
  PlanCache(const PlanCache&) = delete;
  ~PlanCache();

  static PlanCache& of_this_thread();

  [[nodiscard]] const ChosenPlan* find(Key key) const { return slots_[slot_of(key)].plan.get(); }
  // What `find` and `insert` returned before may be gone afterwards.
  const ChosenPlan& insert(Key key, std::shared_ptr<const ChosenPlan> plan);

  static std::size_t plans_in_all_threads();

 private:
  struct Slot {
    std::vector<std::uint64_t> key;
    std::shared_ptr<const ChosenPlan> plan;
  };

  // Word by word: memcmp's wide loads would wait for the stores that have just made the key.
  static bool same(Key left, Key right) {
    return std::ranges::equal(left, right, [](std::uint64_t a, std::uint64_t b) { return a == b; });
  }

  // The key's slot, or the empty one where it belongs.
  [[nodiscard]] std::size_t slot_of(Key key) const {
    std::uint64_t hash = 0;
    for (const std::uint64_t word : key) hash = (hash ^ word) * 0x9E3779B97F4A7C15ULL;
    const std::size_t mask = slots_.size() - 1;
    std::size_t index = hash >> 40 & mask;
    while (slots_[index].plan && !same(slots_[index].key, key)) index = (index + 1) & mask;
    return index;
  }

  std::vector<Slot> slots_;  // a power of two, at most half in use
  std::size_t count_ = 0;
};

}  // namespace tb
