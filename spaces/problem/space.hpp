// The configs of one variant that a problem admits. They are never stored: a walk binds one parameter
// after another, and tests each requirement as soon as its parameters are bound, so that a failure cuts
// off the whole branch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <vector>

#include "spaces/problem/problem.hpp"

namespace tb {

class Space {
 public:
  // The problem must outlive it. Only the variant's first `requirements` apply.
  Space(const Problem& problem, std::size_t variant, std::size_t requirements = SIZE_MAX);

  [[nodiscard]] std::size_t variant() const { return variant_; }
  // Before the requirements on parameters; 0 if the target or the shape rules the variant out.
  [[nodiscard]] double combinations() const;

  // Visits the admitted configs in a fixed order, until `visit` returns false or `effort` values have
  // been tested. Returns whether it saw them all. With `random`, each parameter starts at a random value.
  using Visit = std::function<bool(const Config&)>;
  static constexpr std::size_t full_effort = 20 * max_listed_configs;
  bool for_each(const Visit& visit, std::size_t effort = full_effort,
                std::mt19937_64* random = nullptr) const;

  [[nodiscard]] std::optional<Config> first() const;
  // Any admitted config can come up, though not all equally often. Empty if `effort` finds none.
  [[nodiscard]] std::optional<Config> sample(std::mt19937_64& random, std::size_t effort = 2000) const;
  // Exact if `counting_effort` sees them all, which is up to about a million, and estimated beyond.
  static constexpr std::size_t counting_effort = 3'000'000;
  [[nodiscard]] double size() const;

 private:
  struct Level {
    std::size_t param = 0;
    std::vector<const Term*> tests;  // those whose last parameter this is
  };
  class Walk;

  const Problem* problem_;
  std::size_t variant_;
  bool open_ = false;
  std::vector<Level> levels_;
};

// Every walk in the process calls this after a few thousand steps, and ends if it throws. Null for none.
void set_walk_interruption(void (*check)());

// The configs of the variant `prepare`, each of which makes one set of test data. Rejects a shape that has
// none.
std::vector<Config> data_sets(const Problem& problem, std::size_t prepare);

// The number of configs that a problem admits, over all variants but `prepare`.
double count_configs(const Problem& problem);

}  // namespace tb
