// Predicts a config's speed, and how sure that is, from the trials so far:
//
//   speed = a constant + a weighted sum of hints + a smooth function of the features + noise
//
// The function may have a part that is a sum over the features, by which a good value of one parameter
// counts for every config that has it. The hints' weights are uncertain, so a misleading hint is outvoted by
// a few trials. How much each feature matters is learnt by raising the marginal likelihood.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace tb {

struct Point {
  std::vector<float> features;  // as Features::of describes them
  std::vector<float> hints;
};

struct Hint {  // what is believed of its weight before any trial
  float mean = 0;
  float deviation = 0;
};

class GaussianProcess {
 public:
  using Points = std::span<const Point* const>;

  struct Choice {
    std::size_t index = 0;
    double improvement = 0;  // expected, over the best speed so far
  };

  GaussianProcess(const std::vector<float>& feature_weights, std::vector<Hint> hints,
                  float additive_variance = 0);
  GaussianProcess(const GaussianProcess&) = delete;
  GaussianProcess& operator=(const GaussianProcess&) = delete;
  ~GaussianProcess();

  // Takes at least one point, and goes on from what earlier calls have learnt.
  void fit(Points points, std::span<const double> speeds);

  [[nodiscard]] std::vector<float> means(Points points) const;
  [[nodiscard]] std::vector<double> improvements(Points points) const;
  // Greedy: each choice assumes that the earlier ones turn out as predicted, which spreads the batch.
  [[nodiscard]] std::vector<Choice> choose(Points points, std::size_t count) const;

 private:
  class Model;  // keeps Eigen out of this header
  std::unique_ptr<Model> model_;
};

}  // namespace tb
