// Turns a config into numbers that say which other configs are like it. It knows nothing of what a
// parameter means: only its values, and that variants which share a name probably mean the same by it.
#pragma once

#include <cstddef>
#include <map>
#include <utility>
#include <vector>

#include "spaces/problem/space.hpp"

namespace tb {

class Features {
 public:
  Features(const Definition& definition, const std::vector<Space>& spaces);

  // For each feature, how much a difference in it is expected to matter.
  [[nodiscard]] const std::vector<float>& weights() const { return weights_; }
  // Each lies in [0, 1], or else is a label: a whole number that is only the same or different.
  [[nodiscard]] std::vector<float> of(const Config& config) const;
  // The share of its numeric parameters that are powers of two, among those that could be otherwise.
  [[nodiscard]] float roundness(const Config& config) const;

 private:
  using Key = std::pair<std::int64_t, std::int64_t>;
  struct Axis {
    std::size_t first = 0;                     // of its features
    std::map<Key, std::vector<float>> values;  // to those features
    bool mixes_powers = false;
  };

  static Key key_of(const Value& value) { return {value.numerator(), value.denominator()}; }
  void add_axis(std::vector<Value> values);
  void limit_weights();

  std::vector<Axis> axes_;
  std::vector<std::vector<std::size_t>> axis_of_;  // by variant and parameter
  std::vector<float> weights_;
};

}  // namespace tb
