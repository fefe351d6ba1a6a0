// Decides which configs to try next for one shape. The tuner builds a Search from what the database
// holds each time that it returns to a shape, so a resumed run searches as an unbroken one would, and
// memory does not grow with the number of shapes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "spaces/problem/problem.hpp"

namespace tb {

enum class Strategy : std::uint8_t { guided, exhaustive, random };

struct Observation {
  Config config;
  std::optional<double> us;  // empty for a failed trial
};

// Trials of the same operator and options from elsewhere: another shape, another device, or this very
// shape before its source or compiler changed.
struct Precedent {
  Shape shape;
  DeviceInfo device;
  std::vector<Observation> trials;
};

// How the guided search goes about it. These defaults are for a search that has a cost or a precedent.
struct GuidedSettings {
  double rank_share = 0;         // how far the model learns the trials' order, in place of their speeds
  bool searches_nearby = false;  // every third trial differs from the best in one parameter
  float additive_variance = 0;   // of the part of the speed that each feature gives by itself
};

// For a search that has neither. tests/bench/search_choice_bench.cpp chooses them.
constexpr GuidedSettings settings_without_hints{
    .rank_share = 0.5, .searches_nearby = true, .additive_variance = 3};

struct SearchState {
  Strategy strategy = Strategy::guided;
  std::uint64_t seed = 0;
  std::vector<Observation> trials;           // this shape's own, oldest first
  std::vector<Precedent> precedents;         // the nearest few
  std::vector<Config> first;                 // proposed before any other, if admitted and untried
  std::function<bool(const Config&)> allow;  // if set, only these are proposed
  bool cost_is_fitted = true;  // on this target; if not, it cannot end the search or rule a variant out
  bool is_hurried = false;     // a space whose configs are hard to find counts as empty
  std::vector<Config> among;   // if not empty, the whole space: a recorded one
  GuidedSettings without_hints = settings_without_hints;
};

struct Proposal {
  std::vector<Config> configs;  // distinct, untried and admitted; empty only when none is left
  double likely_gain = 0;       // the expected share of the best time that trying them will save
  bool converged = false;       // more trials are unlikely to pay; only the guided strategy says so
};

// `plain` and the reference are proposed by `exhaustive` only when the operator names no separate
// reference, and by any strategy when no other variant admits the shape. `prepare` never is.
Proposal propose(const Problem& problem, const SearchState& state, std::size_t count);

// `propose` for a caller that stays with one shape: the space is surveyed once, and the model is refined
// from one proposal to the next. The problem and the state must outlive it, and only `trials` may change,
// by growing.
class Search {
 public:
  virtual ~Search() = default;
  virtual Proposal next(std::size_t count) = 0;
};

std::unique_ptr<Search> start_search(const Problem& problem, const SearchState& state);

}  // namespace tb
