#include "tuner/search/hints.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "spaces/support/error.hpp"

namespace tb {
namespace {

constexpr double unknown_cost = std::numeric_limits<double>::infinity();
constexpr float unknown_speed = 0.75F;
constexpr double plausible_speed = 0.4;  // a variant whose best is below this gets no opener
constexpr std::size_t most_precedents = 6;
constexpr std::size_t favourites_a_variant = 150;
constexpr std::size_t climbs_a_variant = 6;
constexpr std::size_t common_favourites = 4;
constexpr std::size_t gap_model_points = 64;

template <class Ranked>
void sort_fastest_first(std::vector<Ranked>& ranking) {
  std::ranges::stable_sort(ranking, std::greater{}, &Ranked::speed);
}

}  // namespace

Hints::Hints(const Problem& problem, const SearchState& state, Pool& pool)
    : problem_(problem),
      pool_(pool),
      features_(problem.definition(), pool.spaces()),
      cost_is_fitted_(state.cost_is_fitted) {
  for (const Precedent& precedent : state.precedents) {
    if (memories_.size() < most_precedents) remember(precedent);
  }
  const auto winners = std::exchange(openers_, {});
  rank_by_cost();
  drop_matched_openers(state.trials);
  if (!winners.empty()) openers_.insert(openers_.begin(), winners.front());
  rank_by_memories();
  openers_.insert(openers_.end(), winners.begin(), winners.end());
}

double Hints::cost_of(Pool::Id id) {
  if (id >= costs_.size()) costs_.resize(pool_.size());
  if (costs_[id] == 0) costs_[id] = problem_.cost(pool_.config(id)).value_or(unknown_cost);
  return costs_[id];
}

float Hints::speed_by_cost(Pool::Id id) {
  return cost_of(id) == unknown_cost ? unknown_speed
                                     : static_cast<float>(std::min(1.0, least_cost_ / cost_of(id)));
}

// Walks downhill in cost, for a space that was only sampled.
Hints::Ranked Hints::climb(Ranked start) {
  for (int step = 0; step < 20; ++step) {
    std::vector<Pool::Id> neighbours;
    pool_.add_neighbours(start.id, 20, neighbours);
    const Pool::Id from = start.id;
    for (const Pool::Id id : neighbours) {
      if (1 / cost_of(id) > start.speed) start = {1 / cost_of(id), id};
    }
    if (start.id == from) break;
  }
  return start;
}

void Hints::rank_by_cost() {
  const auto rank = [&] {
    std::vector<Ranked> ranking;
    for (Pool::Id id = 0; id < pool_.size(); ++id) {
      if (cost_of(id) != unknown_cost) ranking.push_back({1 / cost_of(id), id});
    }
    sort_fastest_first(ranking);
    return ranking;
  };
  std::vector<Ranked> ranking = rank();
  has_costs_ = !ranking.empty();
  if (!has_costs_) return;
  const std::size_t surveyed = pool_.size();
  std::map<std::size_t, std::size_t> climbs;
  for (const Ranked& start : ranking) {
    const bool hopeful = start.speed > ranking.front().speed * plausible_speed / 2;
    if (hopeful && climbs[pool_.config(start.id).variant]++ < climbs_a_variant) climb(start);
  }
  if (pool_.size() > surveyed) ranking = rank();
  least_cost_ = 1 / ranking.front().speed;
  promote(ranking);

  // A variant without an estimate cannot be ruled out.
  std::map<std::size_t, Pool::Id> unranked;
  for (Pool::Id id = 0; id < surveyed; ++id) {
    if (cost_of(id) == unknown_cost) unranked.try_emplace(pool_.config(id).variant, id);
  }
  for (const auto& entry : unranked) openers_.push_back(entry.second);
}

// A sampled space offers other twins of its cheapest config in every batch, and one of them is enough.
void Hints::drop_matched_openers(const std::vector<Observation>& trials) {
  for (const Observation& trial : trials) {
    const auto tried = pool_.find(trial.config);
    if (!tried) continue;
    std::erase_if(openers_, [&](Pool::Id id) {
      return pool_.config(id).variant == trial.config.variant && cost_of(*tried) <= cost_of(id);
    });
  }
}

void Hints::promote(std::vector<Ranked>& ranking) {
  std::vector<std::size_t> promoted(problem_.definition().variants.size());
  for (const auto& [speed, id] : ranking) {
    const bool is_plausible = speed >= ranking.front().speed * plausible_speed;
    if (!is_plausible && cost_is_fitted_) break;
    const std::size_t place = promoted[pool_.config(id).variant]++;
    if (place == 0) openers_.push_back(id);
    if (is_plausible && place < favourites_a_variant) favourites_.push_back(id);
  }
}

// Times from another shape or device are carried over by the ratio of the estimates there and here.
void Hints::remember(const Precedent& precedent) {
  std::optional<Problem> there;
  try {
    there.emplace(problem_.definition(), precedent.device, precedent.shape);
  } catch (const Error&) {
    return;  // the definition has changed, and rules that shape out
  }
  struct Carried {
    Pool::Id id;
    double us;
    std::optional<double> ratio;
  };
  std::vector<Carried> carried;
  Memory memory;
  double ratio_logs = 0;
  double ratios = 0;
  for (const Observation& trial : precedent.trials) {
    const auto id = pool_.find(trial.config);
    if (!id) continue;
    memory[*id] = 0;
    if (!trial.us || *trial.us <= 0) continue;
    carried.push_back({*id, *trial.us});
    const auto cost = cost_of(*id) == unknown_cost ? std::nullopt : there->cost(trial.config);
    if (!cost) continue;
    carried.back().ratio = cost_of(*id) / *cost;
    ratio_logs += std::log(*carried.back().ratio);
    ratios += 1;
  }
  if (carried.empty()) return;
  openers_.push_back(std::ranges::min_element(carried, {}, &Carried::us)->id);
  const double usual_ratio = std::exp(ratio_logs / std::max(ratios, 1.0));
  for (Carried& trial : carried) trial.us *= trial.ratio.value_or(usual_ratio);
  const double least = std::ranges::min_element(carried, {}, &Carried::us)->us;
  for (const Carried& trial : carried) memory[trial.id] = static_cast<float>(least / trial.us);
  memories_.push_back(std::move(memory));
}

void Hints::rank_by_memories() {
  std::vector<std::pair<double, double>> sums(pool_.size());
  for (const Memory& memory : memories_) {
    std::vector<Ranked> ranking;
    for (const auto& [id, speed] : memory) {
      sums[id].first += speed;
      sums[id].second += 1;
      ranking.push_back({speed, id});
    }
    std::ranges::sort(ranking, {}, &Ranked::id);
    sort_fastest_first(ranking);
    ranking.resize(std::min(ranking.size(), favourites_a_variant));
    for (const Ranked& entry : ranking) favourites_.push_back(entry.id);
  }
  for (Pool::Id id = 0; id < sums.size(); ++id) {
    if (sums[id].second > 0) remembered_.push_back({sums[id].first / sums[id].second, id});
  }
  sort_fastest_first(remembered_);
  promote(remembered_);
  // A few trials that disappoint can turn the model away from these, though the best is so often among them.
  for (std::size_t i = 0; i < std::min(remembered_.size(), common_favourites); ++i)
    openers_.push_back(remembered_[i].id);
}

std::vector<float> Hints::feature_weights() const {
  std::vector<float> weights = features_.weights();
  weights.insert(weights.end(), (has_costs_ ? 1 : 0) + memories_.size(), 1.0F);
  return weights;
}

std::vector<Hint> Hints::beliefs() const {
  std::vector<Hint> beliefs{{any() ? 0.1F : 0.2F, 0.1F}};  // roundness
  const float for_cost = !has_costs_ ? 0 : memories_.empty() ? 0.8F : 0.3F;
  if (has_costs_) beliefs.push_back({for_cost, 0.3F});
  const auto count = static_cast<float>(memories_.size());
  for (std::size_t i = 0; i < memories_.size(); ++i) {
    beliefs.push_back({(0.8F - for_cost) / count, 0.3F / std::sqrt(count)});
  }
  return beliefs;
}

Point Hints::bare_point(Pool::Id id) {
  Point point{features_.of(pool_.config(id)), {features_.roundness(pool_.config(id))}};
  if (has_costs_) point.hints.push_back(speed_by_cost(id));
  return point;
}

// Completes bare points with a hint from each precedent; where one has no trial, a model stands in.
void Hints::fill_gaps(const std::vector<Pool::Id>& ids) {
  std::vector<const Point*> gaps;
  const auto has_gap = [&](Pool::Id id) {
    return std::ranges::any_of(memories_, [&](const Memory& memory) { return !memory.contains(id); });
  };
  for (const Pool::Id id : ids) {
    if (has_gap(id)) gaps.push_back(&points_[id]);
  }
  if (!gaps.empty() && !gap_model_) {
    const std::size_t count = std::min(remembered_.size(), gap_model_points);
    std::vector<Point> known(count);
    std::vector<const Point*> addresses;
    std::vector<double> speeds;
    for (std::size_t i = 0; i < count; ++i) {  // the best, and ever wider steps through the rest
      const Ranked& entry = remembered_[i + (remembered_.size() - count) * i * i / (count * count)];
      addresses.push_back(&(known[i] = bare_point(entry.id)));
      speeds.push_back(entry.speed);
    }
    std::vector<Hint> beliefs{{0, 0.05F}};
    if (has_costs_) beliefs.push_back({0.8F, 0.3F});
    gap_model_ = std::make_unique<GaussianProcess>(features_.weights(), beliefs);
    gap_model_->fit(addresses, speeds);
  }
  const std::vector<float> guesses = gaps.empty() ? std::vector<float>{} : gap_model_->means(gaps);
  auto next_guess = guesses.begin();
  for (const Pool::Id id : ids) {
    const float guess = has_gap(id) ? std::clamp(*next_guess++, 0.0F, 1.0F) : 0;
    Point& point = points_[id];
    for (const Memory& memory : memories_) point.hints.push_back(memory.contains(id) ? memory.at(id) : guess);
    point.features.insert(point.features.end(), point.hints.begin() + 1, point.hints.end());
  }
}

std::vector<const Point*> Hints::points(std::span<const Pool::Id> ids) {
  points_.resize(pool_.size());
  std::vector<Pool::Id> fresh;
  std::vector<const Point*> points;
  points.reserve(ids.size());
  for (const Pool::Id id : ids) {
    points.push_back(&points_[id]);
    if (!points_[id].hints.empty()) continue;
    points_[id] = bare_point(id);
    fresh.push_back(id);
  }
  fill_gaps(fresh);
  return points;
}

}  // namespace tb
