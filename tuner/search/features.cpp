#include "tuner/search/features.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "spaces/support/text.hpp"

namespace tb {
namespace {

// How much a difference is expected to matter, before the trials say.
constexpr double choice_weight = 0.15;  // between two values, or among words
constexpr double size_weight = 1;
constexpr double label_weight = 0.1;  // a size may also be special in itself, whatever its neighbours do
constexpr double power_weight = 0.3;
constexpr float most_weight = 3;  // of all the features of one variant

bool is_power_of_two(const Value& value) {
  return value.is_integer() && value.integer() >= 0 &&
         std::popcount(static_cast<std::uint64_t>(value.integer())) <= 1;
}

}  // namespace

Features::Features(const Definition& definition, const std::vector<Space>& spaces)
    : axis_of_(definition.variants.size()), weights_{2} {  // the first feature labels the variant
  std::vector<Param> merged;
  for (const Space& space : spaces) {
    for (const Param& param : definition.variants[space.variant()].params) {
      const std::size_t axis = find_named(merged, param.name).value_or(merged.size());
      if (axis == merged.size()) merged.push_back({param.name});
      merged[axis].values.insert(merged[axis].values.end(), param.values.begin(), param.values.end());
      axis_of_[space.variant()].push_back(axis);
    }
  }
  for (Param& param : merged) add_axis(std::move(param.values));
  limit_weights();
}

// With many parameters any two configs would be far apart, and no trial would say anything about another.
void Features::limit_weights() {
  float heaviest = most_weight;
  for (const auto& axes : axis_of_) {
    float weight = 0;
    for (const std::size_t axis : axes) {
      const std::size_t end = axis + 1 < axes_.size() ? axes_[axis + 1].first : weights_.size();
      weight = std::accumulate(weights_.data() + axes_[axis].first, weights_.data() + end, weight);
    }
    heaviest = std::max(heaviest, weight);
  }
  for (std::size_t i = 1; i < weights_.size(); ++i) weights_[i] *= most_weight / heaviest;
}

void Features::add_axis(std::vector<Value> values) {
  std::set<Key> seen;
  std::erase_if(values, [&](const Value& value) { return !seen.insert(key_of(value)).second; });
  const bool ordered = std::ranges::none_of(values, &Value::is_word);
  if (ordered) std::ranges::sort(values, {}, &Value::real);

  Axis& axis = axes_.emplace_back(Axis{.first = weights_.size()});
  const auto add = [&](double weight, auto feature_of) {
    weights_.push_back(static_cast<float>(weight));
    for (std::size_t i = 0; i < values.size(); ++i) {
      axis.values[key_of(values[i])].push_back(static_cast<float>(feature_of(i)));
    }
  };
  if (values.size() == 1) return;
  const auto label = [](std::size_t i) { return i; };
  if (!ordered || values.size() == 2) return add(choice_weight, label);

  // Sizes act by their ratios, so a value's place is halfway between its rank and its logarithm.
  const auto last = static_cast<double>(values.size() - 1);
  const double low = values.front().real();
  const double octaves = low > 0 ? std::log(values.back().real() / low) : 0;
  add(size_weight, [&](std::size_t i) {
    const double rank = static_cast<double>(i) / last;
    return octaves > 0 ? std::lerp(rank, std::log(values[i].real() / low) / octaves, 0.5) : rank;
  });
  add(label_weight, label);
  axis.mixes_powers =
      !std::ranges::all_of(values, is_power_of_two) && std::ranges::any_of(values, is_power_of_two);
  if (axis.mixes_powers) add(power_weight, [&](std::size_t i) { return is_power_of_two(values[i]); });
}

std::vector<float> Features::of(const Config& config) const {
  std::vector<float> features(weights_.size());
  features[0] = static_cast<float>(config.variant);
  for (std::size_t i = 0; i < config.params.size(); ++i) {
    const Axis& axis = axes_[axis_of_[config.variant][i]];
    const auto found = axis.values.find(key_of(config.params[i]));
    if (found != axis.values.end()) std::ranges::copy(found->second, features.data() + axis.first);
  }
  return features;
}

float Features::roundness(const Config& config) const {
  float round = 0;
  float all = 0;
  for (std::size_t i = 0; i < config.params.size(); ++i) {
    if (!axes_[axis_of_[config.variant][i]].mixes_powers) continue;
    all += 1;
    round += is_power_of_two(config.params[i]) ? 1 : 0;
  }
  return all > 0 ? round / all : 1;
}

}  // namespace tb
