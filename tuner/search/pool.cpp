#include "tuner/search/pool.hpp"

#include <algorithm>

namespace tb {
namespace {

constexpr std::size_t listed_combinations = 16'000;  // over all variants: about 20 ms of listing
constexpr std::size_t samples = 1500;
constexpr std::size_t near_values = 16;  // of a longer list, a neighbour takes one of this many

bool is_allowed(const SearchState& state, const Config& config) {
  return !state.allow || state.allow(config);
}

// Walks a space until `visit` has enough. Where requirements leave few configs, it makes do with the first
// that `has_any` reports, and looks in random places before it goes through them all. True if it saw every
// config.
bool look_through(const Space& space, const SearchState& state, const Space::Visit& visit,
                  const std::function<bool()>& has_any) {
  constexpr std::size_t stint = 1'000'000, random_stints = 30;
  if (space.for_each(visit, stint)) return true;
  std::mt19937_64 random{state.seed + state.trials.size()};
  for (std::size_t i = 0; i < (state.is_hurried ? 3 : random_stints) && !has_any(); ++i) {
    if (space.for_each(visit, stint, &random)) return true;
  }
  return !has_any() && !state.is_hurried && space.for_each(visit);
}

}  // namespace

std::vector<Space> spaces_to_search(const Problem& problem, const SearchState& state) {
  const Definition& definition = problem.definition();
  std::vector<Space> spaces;
  const auto add = [&](std::size_t variant) {
    Space space(problem, variant);
    bool any = !state.among.empty();
    const auto visit = [&](const Config& config) { return !(any = is_allowed(state, config)); };
    if (!any) look_through(space, state, visit, [&] { return any; });
    if (any) spaces.push_back(std::move(space));
  };
  const auto is_baseline = [&](std::size_t variant) {
    // As `plain`, a Triton kernel is compiled with no hints, which is slow whatever its parameters are.
    const bool has_choices =
        !definition.variants[variant].params.empty() && !definition.variants[variant].is_triton();
    return variant == definition.plain ? definition.reference != variant || !has_choices
                                       : variant == definition.reference;
  };
  for (std::size_t variant = 0; variant < definition.variants.size(); ++variant) {
    const bool everything =
        state.strategy == Strategy::exhaustive && definition.reference == definition.plain;
    if (variant != definition.prepare && (everything || !is_baseline(variant))) add(variant);
  }
  if (spaces.empty()) add(definition.reference);
  if (spaces.empty()) add(definition.plain);
  return spaces;
}

Pool::Pool(const Problem& problem, const SearchState& state, std::mt19937_64& random)
    : problem_(problem),
      state_(state),
      random_(random),
      spaces_(spaces_to_search(problem, state)),
      coverage_(problem.definition().variants.size(), Coverage::excluded) {
  ids_.reserve(std::max(state.among.size(), listed_combinations));
  for (const Config& config : state.among) add_admitted(config);
  // Small spaces go first, and leave what they do not need of their share to the larger ones.
  std::ranges::stable_sort(spaces_, {}, &Space::combinations);
  for (std::size_t i = 0; i < spaces_.size(); ++i) {
    coverage_[spaces_[i].variant()] = Coverage::listed;
    const std::size_t room = listed_combinations - std::min(listed_combinations / 2, size());
    if (state.among.empty()) survey(spaces_[i], room / std::min<std::size_t>(2, spaces_.size() - i));
  }
}

void Pool::survey(const Space& space, std::size_t effort) {
  const std::size_t room = size() < listed_combinations ? effort : samples / spaces_.size();
  if (space.combinations() <= static_cast<double>(room)) {
    space.for_each([&](const Config& config) {
      add_admitted(config);
      return true;
    });
    return;
  }
  coverage_[space.variant()] = Coverage::sampled;
  std::size_t misses = 0;
  for (std::size_t i = 0; i < std::max<std::size_t>(samples / spaces_.size(), 100) && misses < 50; ++i) {
    const auto config = space.sample(random_);
    if (config) add_admitted(*config);
    if (!config) ++misses;
  }
}

std::optional<Pool::Id> Pool::add_admitted(const Config& config) {
  if (!is_allowed(state_, config)) return std::nullopt;
  const auto [found, is_new] = ids_.try_emplace(fingerprint(config), size());
  if (is_new) entries_.push_back({config});
  return found->second;
}

std::optional<Pool::Id> Pool::find(const Config& config) {
  if (const auto found = ids_.find(fingerprint(config)); found != ids_.end()) return found->second;
  if (coverage_[config.variant] != Coverage::sampled || !problem_.admits(config)) return std::nullopt;
  return add_admitted(config);
}

void Pool::add_neighbours(Id id, std::size_t leaps, std::vector<Id>& found) {
  const Config& centre = config(id);
  const auto& params = problem_.definition().variants[centre.variant].params;
  Config other = centre;
  const auto offer = [&] {
    if (const auto neighbour = find(other); neighbour && *neighbour != id) found.push_back(*neighbour);
    other.params = centre.params;
  };
  std::vector<std::size_t> free;
  for (std::size_t p = 0; p < params.size(); ++p) {
    const auto& values = params[p].values;
    if (values.size() == 1) continue;
    free.push_back(p);
    const bool all = values.size() <= 2 * near_values;
    const auto here = all ? 0 : std::ranges::find(values, centre.params[p]) - values.begin();
    for (std::size_t i = 0; i < (all ? values.size() : near_values); ++i) {
      const std::size_t adjacent = here + values.size() + i - 2;
      other.params[p] = values[all ? i : (i < 5 ? adjacent : random_()) % values.size()];
      offer();
    }
  }
  for (std::size_t i = 0; i < leaps && free.size() > 1; ++i) {
    for (int change = 0; change < 2; ++change) {
      const std::size_t p = free[random_() % free.size()];
      other.params[p] = params[p].values[random_() % params[p].values.size()];
    }
    offer();
  }
}

std::vector<Pool::Id> Pool::draw(std::size_t count) {
  std::vector<Id> open;
  for (Id id = 0; id < size(); ++id) {
    if (!is_taken(id)) open.push_back(id);
  }
  for (const Space& space : spaces_) {
    if (open.size() >= count || coverage_[space.variant()] == Coverage::listed) continue;
    const auto visit = [&](const Config& config) {
      const std::size_t known = size();
      if (add_admitted(config) == known) open.push_back(known);
      return open.size() < count;
    };
    if (look_through(space, state_, visit, [&] { return !open.empty(); }))
      coverage_[space.variant()] = Coverage::listed;
  }
  count = std::min(count, open.size());
  for (std::size_t i = 0; i < count; ++i) std::swap(open[i], open[i + random_() % (open.size() - i)]);
  open.resize(count);
  return open;
}

}  // namespace tb
