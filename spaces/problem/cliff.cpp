#include "spaces/problem/cliff.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "spaces/definition/rules.hpp"
#include "spaces/problem/space.hpp"

namespace tb {
namespace {

// A space that is too large to search quickly is taken to have a config.
bool is_empty(const Space& space) {
  constexpr std::size_t effort = 50'000;
  return space.for_each([](const Config&) { return false; }, effort);
}

// The first requirement that leaves no config, together with those before it.
std::string last_straw(const Problem& problem, std::size_t variant) {
  const auto& requirements = problem.definition().rules->variants[variant].require;
  std::size_t count = 1;
  while (count < requirements.size() && !is_empty(Space{problem, variant, count})) ++count;
  return explain(requirements.at(count - 1));
}

std::vector<std::size_t> fast_variants(const Problem& problem) {
  const Definition& definition = problem.definition();
  std::vector<std::size_t> fast;
  for (std::size_t variant = 0; variant < definition.variants.size(); ++variant) {
    if (!is_last_resort(problem, variant) && variant != definition.prepare &&
        !definition.variants[variant].is_library())
      fast.push_back(variant);
  }
  return fast;
}

}  // namespace

bool is_last_resort(const Problem& problem, std::size_t variant) {
  const Definition& definition = problem.definition();
  return problem.device().backend != Backend::cpu && definition.variants[variant].params.empty() &&
         (variant == definition.plain || variant == definition.reference);
}

bool has_fast_variants(const Problem& problem) { return !fast_variants(problem).empty(); }

std::optional<std::string> find_cliff(const Problem& problem) {
  const Definition& definition = problem.definition();
  if (!is_last_resort(problem, definition.plain)) return std::nullopt;
  const std::vector<std::size_t> fast = fast_variants(problem);
  const auto is_ruled_out = [&](std::size_t variant) { return is_empty(Space{problem, variant}); };
  if (fast.empty() || !std::ranges::all_of(fast, is_ruled_out)) return std::nullopt;

  std::vector<std::string> causes;
  for (const std::size_t variant : fast) {
    if (problem.is_target_of(variant))
      causes.push_back(fmt::format("{} requires that {}", definition.variants[variant].name,
                                   last_straw(problem, variant)));
  }
  if (causes.empty()) return "no fast variant is written for " + problem.device().target;
  return fmt::format("no fast variant can run this shape: {}", fmt::join(causes, "; "));
}

}  // namespace tb
