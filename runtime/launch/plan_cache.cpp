#include "runtime/launch/plan_cache.hpp"

#include <atomic>
#include <utility>

namespace tb {
namespace {

std::atomic<std::size_t> total_plans = 0;

// A plain pointer is quick to reach, and is still there for a launch from a static destructor.
thread_local PlanCache* own_cache = nullptr;

struct CacheOwner {
  std::unique_ptr<PlanCache> cache;
  ~CacheOwner() { own_cache = nullptr; }
};

}  // namespace

PlanCache::~PlanCache() { total_plans -= count_; }

PlanCache& PlanCache::of_this_thread() {
  if (own_cache == nullptr) [[unlikely]] {
    own_cache = new PlanCache;
    thread_local const CacheOwner owner{std::unique_ptr<PlanCache>{own_cache}};
  }
  return *own_cache;
}

std::size_t PlanCache::plans_in_all_threads() { return total_plans; }

const ChosenPlan& PlanCache::insert(Key key, std::shared_ptr<const ChosenPlan> plan) {
  if (count_ >= always_allowed && total_plans >= most_plans) {
    total_plans -= std::exchange(count_, 0);
    slots_ = std::vector<Slot>(2 * always_allowed);
  }
  if (2 * (count_ + 1) > slots_.size()) {
    for (Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.plan) slots_[slot_of(slot.key)] = std::move(slot);
    }
  }
  if (find(key) == nullptr) {
    ++count_;
    ++total_plans;
  }
  return *(slots_[slot_of(key)] = {{key.begin(), key.end()}, std::move(plan)}).plan;
}

}  // namespace tb
