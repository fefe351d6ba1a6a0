// What is known of configs before any is tried on this shape: the definition's cost estimate, and the
// precedents. Each gives a speed from 0 to 1, relative to the best config by the same source.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "tuner/search/features.hpp"
#include "tuner/search/gaussian_process.hpp"
#include "tuner/search/pool.hpp"

namespace tb {

class Hints {
 public:
  Hints(const Problem& problem, const SearchState& state, Pool& pool);

  [[nodiscard]] bool any() const { return has_costs_ || !memories_.empty(); }
  [[nodiscard]] bool are_in_doubt() const { return has_costs_ && !cost_is_fitted_; }
  [[nodiscard]] std::vector<float> feature_weights() const;
  [[nodiscard]] std::vector<Hint> beliefs() const;

  // What to try first: the precedents' winners, and the best of each plausible variant by each source.
  [[nodiscard]] const std::vector<Pool::Id>& openers() const { return openers_; }
  // A few hundred that rank high by some source.
  [[nodiscard]] const std::vector<Pool::Id>& favourites() const { return favourites_; }

  // The model's view of these configs. The points live as long as this object.
  std::vector<const Point*> points(std::span<const Pool::Id> ids);

 private:
  struct Ranked {
    double speed = 0;
    Pool::Id id = 0;
  };
  using Memory = std::unordered_map<Pool::Id, float>;  // one precedent's speeds

  double cost_of(Pool::Id id);
  [[nodiscard]] float speed_by_cost(Pool::Id id);
  void rank_by_cost();
  void drop_matched_openers(const std::vector<Observation>& trials);
  Ranked climb(Ranked start);
  void remember(const Precedent& precedent);
  void rank_by_memories();
  void promote(std::vector<Ranked>& ranking);
  void fill_gaps(const std::vector<Pool::Id>& ids);
  Point bare_point(Pool::Id id);

  const Problem& problem_;
  Pool& pool_;
  Features features_;
  std::vector<double> costs_;  // by id: 0 until it is worked out, and infinite if there is none
  bool cost_is_fitted_;
  bool has_costs_ = false;
  double least_cost_ = 1;
  std::vector<Memory> memories_;
  std::vector<Ranked> remembered_;              // by the mean over the precedents that tried each
  std::unique_ptr<GaussianProcess> gap_model_;  // fitted to those, for the configs that none tried
  std::vector<Pool::Id> openers_;
  std::vector<Pool::Id> favourites_;
  std::deque<Point> points_;  // by id; empty until it is asked for
};

}  // namespace tb
