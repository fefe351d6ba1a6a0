// The configs that a search has met so far, by number. A small space is listed whole. A large one is
// sampled, and then grows around whatever looks promising, so memory does not depend on its size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <random>
#include <unordered_map>
#include <vector>

#include "spaces/problem/space.hpp"
#include "tuner/search/search.hpp"

namespace tb {

// The spaces of the variants that are worth tuning, or else of the best one that can run the shape.
std::vector<Space> spaces_to_search(const Problem& problem, const SearchState& state);

class Pool {
 public:
  using Id = std::size_t;

  Pool(const Problem& problem, const SearchState& state, std::mt19937_64& random);

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] const Config& config(Id id) const { return entries_[id].config; }
  [[nodiscard]] const std::vector<Space>& spaces() const { return spaces_; }

  // Empty if the config is not in the space.
  std::optional<Id> find(const Config& config);
  // Appends the configs that differ in one parameter, and `leaps` attempts at ones that differ in two.
  void add_neighbours(Id id, std::size_t leaps, std::vector<Id>& found);

  // Tried, or already proposed.
  [[nodiscard]] bool is_taken(Id id) const { return entries_[id].taken; }
  void set_taken(Id id, bool taken) { entries_[id].taken = taken; }
  // Up to `count` that are not taken, in random order; fewer only if the space has no more.
  std::vector<Id> draw(std::size_t count);

 private:
  struct Entry {
    Config config;
    bool taken = false;
  };
  enum class Coverage : std::uint8_t { excluded, sampled, listed };

  std::optional<Id> add_admitted(const Config& config);
  void survey(const Space& space, std::size_t effort);

  const Problem& problem_;
  const SearchState& state_;
  std::mt19937_64& random_;
  std::vector<Space> spaces_;
  std::vector<Coverage> coverage_;  // by variant
  std::deque<Entry> entries_;
  std::unordered_map<std::uint64_t, Id> ids_;  // by fingerprint
};

}  // namespace tb
