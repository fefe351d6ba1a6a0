// Levenberg-Marquardt on the coefficients' logarithms, with a soft L1 loss and a weak pull towards the start.
#include "tuner/search/least_squares.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <cmath>
#include <tuple>

namespace tb {

std::vector<double> fit_coefficients(const std::vector<double>& start, const LogErrors& errors_at) {
  constexpr double usual_error = 0.1;
  constexpr double pull =
      0.05;  // a factor of e in a coefficient weighs as much as an error of 5% in one time
  constexpr double probe = 0.02;  // wide, since the formulas have kinks
  constexpr double farthest = 7;  // a factor of a thousand
  constexpr int most_steps = 40;
  const auto count = static_cast<Eigen::Index>(start.size());
  const auto scaled = [&](const Eigen::VectorXd& logs) {
    std::vector<double> values = start;
    for (Eigen::Index index = 0; index < count; ++index) values[index] *= std::exp(logs[index]);
    return values;
  };
  const auto residuals = [&](const Eigen::VectorXd& logs) {
    const std::vector<double> errors = errors_at(scaled(logs));
    Eigen::VectorXd all(std::ssize(errors) + count);
    for (Eigen::Index index = 0; const double error : errors)
      all[index++] =
          std::copysign(usual_error * std::sqrt(2 * (std::hypot(1, error / usual_error) - 1)), error);
    all.tail(count) = pull * logs;
    return all;
  };

  Eigen::VectorXd logs = Eigen::VectorXd::Zero(count);
  Eigen::VectorXd now = residuals(logs);
  double damping = 1;
  for (int step = 0; step < most_steps; ++step) {
    Eigen::MatrixXd slopes(now.size(), count);
    for (Eigen::Index index = 0; index < count; ++index)
      slopes.col(index) = (residuals(logs + probe * Eigen::VectorXd::Unit(count, index)) - now) / probe;
    const Eigen::MatrixXd curvature = slopes.transpose() * slopes;
    const double before = now.squaredNorm();
    for (int attempt = 0; attempt < 10 && now.squaredNorm() >= before; ++attempt) {
      const Eigen::MatrixXd damped = curvature + damping * Eigen::MatrixXd::Identity(count, count);
      const Eigen::VectorXd next =
          (logs - damped.llt().solve(slopes.transpose() * now)).cwiseMax(-farthest).cwiseMin(farthest);
      const Eigen::VectorXd there = residuals(next);
      const bool is_better = there.squaredNorm() < before;
      damping *= is_better ? 0.2 : 4;
      if (is_better) std::tie(logs, now) = std::tie(next, there);
    }
    if (now.squaredNorm() > 0.999 * before) break;
  }
  return scaled(logs);
}

}  // namespace tb
