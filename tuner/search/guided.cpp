#include "tuner/search/guided.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <unordered_set>

#include "tuner/search/hints.hpp"

namespace tb {
namespace {

using Id = Pool::Id;

constexpr std::size_t most_modelled = 160;      // trials; the cost of a fit is cubic in them
constexpr std::size_t always_modelled = 24;     // the best ones
constexpr std::size_t scoring_effort = 24'000;  // random configs scored for a proposal, times the trials
constexpr std::size_t searched_around = 4;      // the best trials
constexpr int climbing_rounds = 3;
constexpr std::size_t stalling_trials = 15;
constexpr std::size_t fewest_trials = 32;
constexpr std::size_t patience_without_hints = 40;
constexpr double worthwhile_gain = 0.01;

struct Trial {
  Id id = 0;
  double us = 0;  // infinite for a failure
};

// How many trials have passed since the best time last fell by a worthwhile share.
std::size_t trials_without_gain(const std::vector<Observation>& trials) {
  double mark = std::numeric_limits<double>::infinity();
  std::size_t count = 0;
  for (const Observation& trial : trials) {
    const bool gain = trial.us && *trial.us < mark * (1 - worthwhile_gain);
    if (gain) mark = *trial.us;
    count = gain ? 0 : count + 1;
  }
  return count;
}

// Those on this device of shapes that differ only a little, in their first dim, as an engine's token counts
// do.
std::size_t trials_of_neighbours(const Problem& problem, const SearchState& state) {
  std::size_t trials = 0;
  for (const Precedent& each : state.precedents) {
    Shape shape = each.shape;
    if (shape.dims.empty() || each.device.name != problem.device().name) continue;
    const auto [least, most] = std::minmax({shape.dims[0], problem.shape().dims[0]});
    for (std::size_t dim = 0; dim < shape.dims.size(); ++dim) {
      if (dim == 0 || problem.definition().dims[dim].capacity) shape.dims[dim] = problem.shape().dims[dim];
    }
    if (shape == problem.shape() && least < most && 2 * (most - least) <= least) trials += each.trials.size();
  }
  return trials;
}

class GuidedSearch final : public Search {
 public:
  GuidedSearch(const Problem& problem, const SearchState& state)
      : state_(state),
        random_(state.seed + 0x9e3779b97f4a7c15 * state.trials.size()),
        pool_(problem, state, random_),
        hints_(problem, state, pool_),
        settings_(hints_.any() ? GuidedSettings{} : state.without_hints),
        model_(hints_.feature_weights(), hints_.beliefs(), settings_.additive_variance),
        is_covered_(4 * trials_of_neighbours(problem, state) >= 3 * fewest_trials) {}

  Proposal next(std::size_t count) override {
    take_in_trials();
    batch_.clear();
    count_ = std::max<std::size_t>(count, 1);
    const bool has_time = !trials_.empty() && std::isfinite(trials_.front().us);
    for (const Id id : hints_.openers()) offer(id);
    // Until something has worked the hints are in doubt, and half the trials are random.
    const std::size_t random_count = has_time          ? 0
                                     : trials_.empty() ? !hints_.any()
                                                       : (count_ + trials_.size() % 2) / 2;
    for (const Id id : random_count > 0 ? pool_.draw(random_count) : std::vector<Id>{}) offer(id);
    const double opening_gain = 1 - std::pow(0.97, batch_.size());
    const double speedup = batch_.size() < count_ ? offer_by_model() : 0;

    Proposal proposal;
    for (const Id id : batch_) {
      if (proposal.configs.size() < count) proposal.configs.push_back(pool_.config(id));
      pool_.set_taken(id, false);
    }
    proposal.likely_gain = batch_.empty() ? 0 : has_time ? 1 - (1 - opening_gain) / (1 + speedup) : 1;
    proposal.converged = batch_.empty() || (has_time && has_converged(proposal.likely_gain));
    return proposal;
  }

 private:
  void take_in_trials() {
    for (; seen_ < state_.trials.size(); ++seen_) {
      const Observation& trial = state_.trials[seen_];
      const auto id = pool_.find(trial.config);
      if (!id || pool_.is_taken(*id)) continue;
      pool_.set_taken(*id, true);
      trials_.push_back({*id, std::max(trial.us.value_or(std::numeric_limits<double>::infinity()), 1e-9)});
    }
    std::ranges::stable_sort(trials_, {}, &Trial::us);
  }

  void offer(Id id) {
    if (batch_.size() == count_ || pool_.is_taken(id)) return;
    pool_.set_taken(id, true);
    batch_.push_back(id);
  }

  // The model's own figure is noisy, so it decides only how long a run of fruitless trials must be.
  [[nodiscard]] bool has_converged(double likely_gain) const {
    const std::size_t tried = state_.trials.size();
    const std::size_t patience = hints_.are_in_doubt() ? 30 : is_covered_ ? 4 : 12;
    const std::size_t fruitless = trials_without_gain(state_.trials);
    if (!hints_.any()) return fruitless >= patience_without_hints;  // a model of ranks cannot foretell a gain
    if (tried < (patience == 4 ? fewest_trials / 4 : fewest_trials)) return false;
    const bool expects_nothing = likely_gain < worthwhile_gain && !hints_.are_in_doubt();
    return fruitless >= (expects_nothing || tried >= 5 * patience ? patience : 2 * patience);
  }

  // The time from which trials count as equally slow, failures too: a cliff beside the best configs would
  // hide them. It is the median, until the search stalls and the slower half may show the way to another
  // peak.
  [[nodiscard]] double slow_time(std::size_t timed) const {
    const bool stalled = trials_without_gain(state_.trials) >= stalling_trials;
    if (timed < 3) return std::min(trials_.back().us, 2 * trials_[timed - 1].us);
    return trials_[stalled ? timed - 1 : timed / 2].us;
  }

  // It tells the best few apart however close they are, and hardly the slow ones. Equal times rank alike.
  [[nodiscard]] double speed_by_rank(std::size_t index) const {
    const double us = trials_[index].us;
    const auto place =
        std::isfinite(us) ? std::ranges::lower_bound(trials_, us, {}, &Trial::us) : trials_.end();
    return 1 - 0.15 * std::log1p(static_cast<double>(place - trials_.begin()) / 2);
  }

  // The model learns from its first points, which are the best trials and then a spread of the others.
  void fit() {
    const auto timed =
        std::ranges::count_if(trials_, [](const Trial& trial) { return std::isfinite(trial.us); });
    const bool has_time = timed > 0;
    const double least = has_time ? trials_.front().us : 1;
    const double slow = has_time ? slow_time(timed) : 2;
    std::vector<std::size_t> order(trials_.size());
    std::iota(order.begin(), order.end(), 0);
    for (std::size_t i = always_modelled; i + 1 < order.size(); ++i)
      std::swap(order[i], order[i + random_() % (order.size() - i)]);
    order.resize(std::min(order.size(), most_modelled));
    std::vector<Id> ids;
    std::vector<double> speeds;
    for (const std::size_t i : order) {
      ids.push_back(trials_[i].id);
      speeds.push_back(
          std::lerp(least / std::min(trials_[i].us, slow), speed_by_rank(i), settings_.rank_share));
    }
    if (!has_time) {  // nothing has worked yet: go by the hints, and away from what failed
      ids.push_back(batch_.empty() ? pool_.draw(1).front() : batch_.front());
      speeds.push_back(1);
    }
    model_.fit(hints_.points(ids), speeds);
  }

  // Offers the model's choice among `ids`, and returns the speed that it expects them to add.
  double offer_best_of(const std::vector<Id>& ids, std::size_t count) {
    double speedup = 0;
    for (const auto& choice : model_.choose(hints_.points(ids), count)) {
      offer(ids[choice.index]);
      speedup = std::hypot(speedup, choice.improvement);  // gains overlap: only the best of them counts
    }
    return speedup;
  }

  // A peak may be one step from the best config, and too narrow for the model to expect it.
  double offer_nearby() {
    if (!settings_.searches_nearby || trials_.size() < stalling_trials || !std::isfinite(trials_.front().us))
      return 0;
    std::size_t count = 0;
    for (std::size_t place = batch_.size(); place < count_; ++place)
      count += (trials_.size() + place) % 3 == 0 ? 1 : 0;
    std::vector<Id> nearby;
    if (count > 0) pool_.add_neighbours(trials_.front().id, 0, nearby);
    std::erase_if(nearby, [&](Id id) { return pool_.is_taken(id); });
    return offer_best_of(nearby, count);
  }

  // Fills the batch, and returns the speed that it is expected to add, as a share of the best.
  double offer_by_model() {
    std::vector<Id> fresh = pool_.draw(std::max<std::size_t>(count_, scoring_effort / (trials_.size() + 20)));
    if (fresh.empty()) return 0;
    fit();
    const double nearby_speedup = offer_nearby();
    if (batch_.size() == count_) return nearby_speedup;
    fresh.insert(fresh.end(), hints_.favourites().begin(), hints_.favourites().end());
    fresh.insert(fresh.end(), runners_up_.begin(), runners_up_.end());
    for (std::size_t i = 0; i < std::min<std::size_t>(trials_.size(), searched_around); ++i)
      pool_.add_neighbours(trials_[i].id, 30, fresh);

    std::vector<std::pair<double, Id>> scored;
    std::unordered_set<Id> met;
    std::unordered_set<Id> expanded;
    for (int round = 0; round < climbing_rounds; ++round) {
      std::erase_if(fresh, [&](Id id) { return pool_.is_taken(id) || !met.insert(id).second; });
      const std::vector<double> gains = model_.improvements(hints_.points(fresh));
      for (std::size_t i = 0; i < fresh.size(); ++i) scored.emplace_back(gains[i], fresh[i]);
      std::ranges::sort(scored, std::greater{});
      fresh.clear();
      for (std::size_t i = 0; i < std::min<std::size_t>(scored.size(), 2); ++i) {
        if (expanded.insert(scored[i].second).second) pool_.add_neighbours(scored[i].second, 10, fresh);
      }
    }

    const std::size_t wanted = count_ - batch_.size();
    runners_up_.clear();
    for (std::size_t i = 0; i < std::min(scored.size(), 40 * wanted); ++i)
      runners_up_.push_back(scored[i].second);
    return std::hypot(nearby_speedup, offer_best_of(runners_up_, wanted));
  }

  const SearchState& state_;
  std::mt19937_64 random_;
  Pool pool_;
  Hints hints_;
  GuidedSettings settings_;
  GaussianProcess model_;
  bool is_covered_;            // by the searches of its neighbours
  std::size_t seen_ = 0;       // of state_.trials
  std::vector<Trial> trials_;  // fastest first
  std::vector<Id> runners_up_;
  std::vector<Id> batch_;
  std::size_t count_ = 0;
};

}  // namespace

std::unique_ptr<Search> start_guided_search(const Problem& problem, const SearchState& state) {
  return std::make_unique<GuidedSearch>(problem, state);
}

}  // namespace tb
