#include "tuner/report/trial_digest.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "tuner/results/text_table.hpp"
#include "tuner/support/compiler_log.hpp"

namespace tb {
namespace {

constexpr std::size_t most_steps = 300;  // of the progress curve
constexpr std::size_t most_causes = 100;
constexpr std::size_t most_message_bytes = 4000;

// Failures that differ only in their numbers have one cause.
std::string without_numbers(std::string_view text) {
  std::string masked;
  for (const char letter : text) {
    const bool in_number = masked.ends_with('#') && std::string_view{".e+-"}.find(letter) != text.npos;
    const bool is_digit = letter >= '0' && letter <= '9';
    if (is_digit && masked.ends_with('-')) masked.pop_back();
    if (is_digit && !masked.ends_with('#')) masked += '#';
    if (!is_digit && !in_number) masked += letter;
  }
  return masked;
}

}  // namespace

void TrialDigest::add(const Result& trial) {
  if (trial.key != shape_) close_shape();
  shape_ = trial.key;
  ++count_;
  const auto [config, is_new] = configs_.try_emplace(trial.config.id);
  if (is_new) {
    config->second.first = trial.config.variant;
    const Json params = Json::parse(trial.config.params);
    for (const auto& [name, value] : params.items()) {
      config->second.second.push_back({name, std::hash<std::string>{}(name + '=' + value.dump())});
    }
  }
  const bool passed = trial.status == status::ok;
  trials_.push_back({&config->second, passed && trial.us > 0.0 ? trial.us : std::nullopt});
  if (!passed) note_failure(trial);
}

void TrialDigest::note_failure(const Result& trial) {
  std::pair key{trial.status, without_numbers(first_error(trial.message))};
  if (failures_.size() >= most_causes && !failures_.contains(key)) key.second = "";
  Failure& failure = failures_[key];
  if (failure.count++ == 0)
    failure = {1, describe(trial.config), trial.key, trial.message.substr(0, most_message_bytes)};
}

void TrialDigest::close_shape() {
  note_progress();
  note_effects();
  trials_.clear();
}

void TrialDigest::note_progress() {
  std::vector<float> speeds;
  float best = 0;
  for (const Trial& trial : trials_) {
    if (trial.us) best = std::max(best, static_cast<float>(1 / *trial.us));
    if (speeds.size() < most_steps) speeds.push_back(best);
  }
  if (best == 0) return;
  for (float& speed : speeds) speed /= best;
  curves_.push_back(std::move(speeds));
}

void TrialDigest::note_effects() {
  struct Siblings {
    Trial first;
    const Setting* setting = nullptr;  // the first one's
    bool differ = false;
    double least = INFINITY;
    double most = 0;
  };
  std::unordered_map<std::size_t, Siblings> families;  // by all but one setting, and that one's name
  const std::hash<std::string> hash;
  for (const Trial& trial : trials_) {
    if (!trial.us) continue;
    const auto& [variant, settings] = *trial.config;
    std::size_t all = hash(variant);
    for (const Setting& setting : settings) all += setting.hash;
    for (const Setting& setting : settings) {
      Siblings& siblings =
          families.try_emplace(all - setting.hash + hash(setting.name), Siblings{trial, &setting})
              .first->second;
      siblings.differ = siblings.differ || siblings.setting->hash != setting.hash;
      siblings.least = std::min(siblings.least, *trial.us);
      siblings.most = std::max(siblings.most, *trial.us);
    }
  }
  for (const auto& [key, siblings] : families) {
    if (!siblings.differ) continue;
    Effect& effect = effects_[{siblings.first.config->first, siblings.setting->name}];
    effect.log_ratios += std::log(siblings.most / siblings.least);
    ++effect.comparisons;
  }
}

Json TrialDigest::progress() const {
  std::size_t steps = 0;
  for (const auto& curve : curves_) steps = std::max(steps, curve.size());
  Json points = Json::array();
  std::vector<float> shares(curves_.size());
  for (std::size_t step = 0; step < steps; ++step) {
    std::ranges::transform(curves_, shares.begin(),
                           [&](const auto& curve) { return curve[std::min(step, curve.size() - 1)]; });
    const auto tenth = shares.begin() + std::ssize(shares) / 10;
    std::ranges::nth_element(shares, tenth);
    const double mean =
        std::accumulate(shares.begin(), shares.end(), 0.0) / static_cast<double>(shares.size());
    points.push_back({{"mean", mean}, {"tenth", *tenth}});
  }
  return points;
}

Json TrialDigest::finish() {
  close_shape();
  Json effects = Json::array();
  for (const auto& [key, effect] : effects_) {
    effects.push_back({{"variant", key.first},
                       {"parameter", key.second},
                       {"ratio", std::exp(effect.log_ratios / static_cast<double>(effect.comparisons))},
                       {"comparisons", effect.comparisons}});
  }
  Json failures = Json::array();
  for (const auto& [key, failure] : failures_) {
    failures.push_back({{"status", key.first},
                        {"cause", key.second.empty() ? "other causes" : first_error(failure.message)},
                        {"count", failure.count},
                        {"config", failure.config},
                        {"shape", failure.shape},
                        {"message", failure.message}});
  }
  return {{"trials", count_}, {"progress", progress()}, {"effects", effects}, {"failures", failures}};
}

}  // namespace tb
