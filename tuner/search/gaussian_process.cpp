#include "tuner/search/gaussian_process.hpp"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <numbers>

namespace tb {
namespace {

using Eigen::ArrayXf;
using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::MatrixXf;
using Eigen::VectorXd;
using Eigen::VectorXf;

// Priors, in units of the speeds' spread.
constexpr float level_deviation = 1;
constexpr double usual_signal = 5;  // a variance, as is the next
constexpr double usual_noise = 0.005;
constexpr double log_variance = 1.5;  // of what is learnt, about its prior

constexpr double least_squares = 0.01;  // keeps the spread of equal speeds above 0
constexpr Index most_learnt = 72;       // points; each step of learning is cubic in them

// Matérn 3/2 of a squared distance, and its derivative by that.
ArrayXf correlation(const ArrayXf& squared) {
  const ArrayXf distance = (3 * squared + 1e-12F).sqrt();
  return (1 + distance) * (-distance).exp();
}
ArrayXf correlation_slope(const ArrayXf& squared) { return -1.5F * (-(3 * squared + 1e-12F).sqrt()).exp(); }

double expected_improvement(double lead, double variance) {
  const double deviation = std::sqrt(std::max(variance, 1e-10));
  const double z = lead / deviation;
  const double density = std::exp(-z * z / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return std::max(0.0, lead * std::erfc(-z / std::numbers::sqrt2) / 2 + deviation * density);
}

}  // namespace

// Speeds are divided by their spread here, so that the priors hold for flat and steep spaces alike.
class GaussianProcess::Model {
 public:
  Model(const std::vector<float>& feature_weights, std::vector<Hint> hints, float additive_variance)
      : width_(static_cast<Index>(feature_weights.size())),
        hints_(std::move(hints)),
        additive_(Eigen::Map<const VectorXf>(feature_weights.data(), width_)),
        prior_(width_ + 2) {
    additive_[0] = 0;  // the variant's label
    additive_ *= additive_variance / std::max(additive_.sum(), 1e-9F);
    for (Index f = 0; f < width_; ++f) prior_[f] = std::log(feature_weights[f]);
    prior_.tail(2) << std::log(usual_signal), std::log(usual_noise);
    logs_ = prior_;
  }

  void fit(Points points, std::span<const double> speeds) {
    const auto count = static_cast<Index>(points.size());
    const Eigen::Map<const VectorXd> observed(speeds.data(), count);
    spread_ = std::sqrt(((observed.array() - observed.mean()).square().sum() + least_squares) /
                        static_cast<double>(count));
    best_ = observed.maxCoeff() / spread_;
    level_ = 0;
    known_ = gather(points);
    VectorXd residuals = observed / spread_ - known_.trend.cast<double>();
    level_ = static_cast<float>(residuals.mean());
    residuals.array() -= level_;

    learn(residuals.head(std::min<Index>(count, most_learnt)));
    MatrixXd covariance = cross(known_, known_).cast<double>();
    covariance.diagonal().array() += noise();
    const Eigen::LLT<MatrixXd> factor(covariance);
    coefficients_ = factor.solve(residuals).cast<float>();
    factor_ = factor.matrixLLT().cast<float>();
  }

  [[nodiscard]] std::vector<float> means(Points points) const {
    const Batch batch = gather(points);
    const VectorXf means = (cross(known_, batch).transpose() * coefficients_ + batch.trend) * spread_;
    return {means.begin(), means.end()};
  }

  [[nodiscard]] std::vector<double> improvements(Points points) const {
    const Posterior posterior = predict(gather(points));
    std::vector<double> gains(points.size());
    for (Index i = 0; i < posterior.mean.size(); ++i) {
      gains[i] = spread_ * expected_improvement(posterior.mean[i] - best_, posterior.variance[i]);
    }
    return gains;
  }

  [[nodiscard]] std::vector<Choice> choose(Points points, std::size_t count) const {
    const Batch batch = gather(points);
    Posterior posterior = predict(batch);
    std::vector<Choice> choices;
    std::vector<VectorXf> lessons;  // further columns of the Cholesky factor, one for each choice
    std::vector<bool> chosen(points.size());
    double best = best_;
    while (choices.size() < std::min(count, points.size())) {
      Choice choice{0, -1};
      for (Index i = 0; i < posterior.mean.size(); ++i) {
        const double gain = spread_ * expected_improvement(posterior.mean[i] - best, posterior.variance[i]);
        if (!chosen[i] && gain > choice.improvement) choice = {static_cast<std::size_t>(i), gain};
      }
      choices.push_back(choice);
      chosen[choice.index] = true;
      const auto at = static_cast<Index>(choice.index);
      best = std::max<double>(best, posterior.mean[at]);
      VectorXf lesson = cross(batch, gather(points.subspan(choice.index, 1))).col(0) -
                        posterior.explained.transpose() * posterior.explained.col(at);
      for (const VectorXf& earlier : lessons) lesson -= earlier * earlier[at];
      lesson /= std::sqrt(std::max(posterior.variance[at], 0.0F) + static_cast<float>(noise()));
      posterior.variance -= lesson.cwiseAbs2();
      lessons.push_back(std::move(lesson));
    }
    return choices;
  }

 private:
  struct Batch {  // a row for each point
    MatrixXf features;
    MatrixXf hints;  // scaled so that their weights have unit variance; the last is the constant
    VectorXf trend;  // the prior mean
  };

  struct Posterior {
    VectorXf mean;
    VectorXf variance;
    MatrixXf explained;  // the inverse Cholesky factor times the covariance with the known points
  };

  [[nodiscard]] double signal() const { return std::exp(logs_[width_]); }
  [[nodiscard]] double noise() const { return std::exp(logs_[width_ + 1]) + 1e-3; }

  [[nodiscard]] Batch gather(Points points) const {
    const auto count = static_cast<Index>(points.size());
    const auto hints = static_cast<Index>(hints_.size());
    Batch batch{MatrixXf(count, width_), MatrixXf(count, hints + 1), VectorXf::Constant(count, level_)};
    batch.hints.col(hints).setConstant(level_deviation);
    for (Index i = 0; i < count; ++i) {
      batch.features.row(i) = Eigen::Map<const VectorXf>(points[i]->features.data(), width_);
      for (Index h = 0; h < hints; ++h) {
        const float hint = (points[i]->hints[h] - 0.75F) / static_cast<float>(spread_);
        batch.hints(i, h) = hint * hints_[h].deviation;
        batch.trend[i] += hint * hints_[h].mean;
      }
    }
    return batch;
  }

  // The part of the covariance that is not learnt: that of the hints, and of each feature by itself.
  [[nodiscard]] MatrixXf fixed_part(const Batch& rows, const Batch& columns) const {
    MatrixXf covariance = rows.hints * columns.hints.transpose();
    for (Index f = 0; f < width_; ++f) {
      for (Index j = 0; j < covariance.cols() && additive_[f] > 0; ++j) {
        covariance.col(j).array() +=
            additive_[f] * (1 - (rows.features.col(f).array() - columns.features(j, f)).abs()).max(0.0F);
      }
    }
    return covariance;
  }

  [[nodiscard]] MatrixXf cross(const Batch& rows, const Batch& columns) const {
    const VectorXf weights = logs_.head(width_).array().exp().cast<float>();
    const auto scale = static_cast<float>(signal());
    MatrixXf covariance = fixed_part(rows, columns);
    ArrayXf squared(rows.features.rows());
    for (Index j = 0; j < covariance.cols(); ++j) {
      squared.setZero();
      for (Index f = 0; f < width_; ++f) {
        squared += weights[f] * (rows.features.col(f).array() - columns.features(j, f)).square().min(1.0F);
      }
      covariance.col(j).array() += scale * correlation(squared);
    }
    return covariance;
  }

  [[nodiscard]] Posterior predict(const Batch& batch) const {
    Posterior posterior{.explained = cross(known_, batch)};
    posterior.mean = posterior.explained.transpose() * coefficients_ + batch.trend;
    if (posterior.explained.size() > 0)  // Eigen takes the address of the first element
      factor_.triangularView<Eigen::Lower>().solveInPlace(posterior.explained);
    posterior.variance =
        batch.hints.rowwise().squaredNorm() - posterior.explained.colwise().squaredNorm().transpose();
    posterior.variance.array() += static_cast<float>(signal()) + additive_.sum();
    return posterior;
  }

  // Climbs the log posterior of `logs_` on the first points, by the gradient's signs (Rprop).
  void learn(const VectorXd& residuals) {
    const Index count = residuals.size();
    MatrixXf differences(count * (count - 1) / 2, width_);  // a row for each pair
    for (Index f = 0; f < width_; ++f) {
      const auto feature = known_.features.col(f).array();
      for (Index j = 0, pair = 0; j < count; pair += j++) {
        differences.col(f).segment(pair, j) = (feature.head(j) - feature[j]).square().min(1.0F);
      }
    }
    const Batch first{known_.features.topRows(count), known_.hints.topRows(count), {}};
    const MatrixXd fixed = fixed_part(first, first).cast<double>();
    VectorXd steps = VectorXd::Constant(logs_.size(), is_warm_ ? 0.2 : 0.4);
    VectorXd previous = VectorXd::Zero(logs_.size());
    for (int round = 0; round < (is_warm_ ? 3 : 12); ++round) {
      const VectorXd slope = gradient(differences, fixed, residuals) - (logs_ - prior_) / log_variance;
      for (Index i = 0; i < logs_.size(); ++i) {
        if (round > 0) steps[i] *= slope[i] * previous[i] > 0 ? 1.2 : 0.5;
        logs_[i] += std::clamp(slope[i], -steps[i], steps[i]);
      }
      previous = slope;
    }
    is_warm_ = true;
  }

  [[nodiscard]] VectorXd gradient(const MatrixXf& differences, MatrixXd covariance,
                                  const VectorXd& residuals) const {
    const Index count = residuals.size();
    const VectorXf weights = logs_.head(width_).array().exp().cast<float>();
    const ArrayXf squared = differences * weights;
    const ArrayXf correlations = correlation(squared);
    const double scale = signal();
    for (Index j = 0, pair = 0; j < count; pair += j++) {
      covariance.row(j).head(j) += scale * correlations.segment(pair, j).matrix().cast<double>().transpose();
    }
    covariance.diagonal().array() += scale + noise();
    const MatrixXd inverse = covariance.llt().solve(MatrixXd::Identity(count, count));
    const VectorXd fitted = inverse * residuals;
    ArrayXf pull(differences.rows());  // the likelihood's derivative by each pair's covariance
    for (Index j = 0, pair = 0; j < count; pair += j++) {
      pull.segment(pair, j) = (fitted.head(j) * fitted[j] - inverse.col(j).head(j)).cast<float>();
    }
    const double diagonal_pull = (fitted.squaredNorm() - inverse.trace()) / 2;
    const VectorXf by_distance = pull * correlation_slope(squared);
    VectorXd slope(logs_.size());
    slope.head(width_) = scale * (differences.transpose() * by_distance).cwiseProduct(weights).cast<double>();
    slope[width_] = scale * ((pull * correlations).sum() + diagonal_pull);
    slope[width_ + 1] = std::exp(logs_[width_ + 1]) * diagonal_pull;
    return slope;
  }

  Index width_;
  std::vector<Hint> hints_;
  VectorXf additive_;  // each feature's variance by itself
  VectorXd prior_;     // the logarithms of: each feature's weight, the signal's variance, the noise's
  VectorXd logs_;
  bool is_warm_ = false;
  double spread_ = 1;
  double best_ = 0;
  float level_ = 0;
  Batch known_;
  VectorXf coefficients_;
  MatrixXf factor_;
};

GaussianProcess::GaussianProcess(const std::vector<float>& feature_weights, std::vector<Hint> hints,
                                 float additive_variance)
    : model_(std::make_unique<Model>(feature_weights, std::move(hints), additive_variance)) {}
GaussianProcess::~GaussianProcess() = default;

void GaussianProcess::fit(Points points, std::span<const double> speeds) { model_->fit(points, speeds); }
std::vector<float> GaussianProcess::means(Points points) const { return model_->means(points); }
std::vector<double> GaussianProcess::improvements(Points points) const {
  return model_->improvements(points);
}
std::vector<GaussianProcess::Choice> GaussianProcess::choose(Points points, std::size_t count) const {
  return model_->choose(points, count);
}

}  // namespace tb
