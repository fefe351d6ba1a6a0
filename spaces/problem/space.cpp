#include "spaces/problem/space.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <span>

#include "spaces/definition/rules.hpp"
#include "spaces/support/error.hpp"

namespace tb {

namespace {

std::atomic<void (*)()> walk_interruption = nullptr;

// For each node of a program, whether it depends on a parameter. Operands come before their operation.
std::vector<bool> reads_params(const NodePool& program) {
  std::vector<bool> reads;
  reads.reserve(program.nodes.size());
  for (const Node& node : program.nodes) {
    bool any = node.op == Op::param;
    if (node.op == Op::derived || node.op == Op::cost_step) {
      any = reads[node.b];
    } else if (node.op == Op::member) {
      any = reads[node.a];
      for (std::uint32_t i = 0; i < node.c; ++i) any = any || reads[program.lists[node.b + i]];
    } else if (node.op > Op::cost_step) {
      const bool is_unary = node.op == Op::logical_not || node.op == Op::abs || node.op == Op::bits;
      any = reads[node.a] || (!is_unary && reads[node.b]) || (node.op == Op::choose && reads[node.c]);
    }
    reads.push_back(any);
  }
  return reads;
}

// Whether a part of a requirement that is joined by `and` fails whatever the parameters are.
bool has_failing_part(const NodePool& program, const std::vector<const Term*>& requirements,
                      Evaluator& values) {
  const std::vector<bool> reads = reads_params(program);
  std::vector<bool> met(reads.size());
  std::vector<std::uint32_t> parts;
  for (const Term* requirement : requirements) parts.push_back(requirement->node);
  while (!parts.empty()) {
    const std::uint32_t index = parts.back();
    parts.pop_back();
    if (met[index]) continue;
    met[index] = true;
    const Node& node = program.nodes[index];
    if (!reads[index] && !values.holds({.node = index})) return true;
    if (node.op == Op::logical_and) parts.push_back(node.a);
    if (node.op == Op::logical_and || node.op == Op::derived) parts.push_back(node.b);
  }
  return false;
}

}  // namespace

void set_walk_interruption(void (*check)()) { walk_interruption = check; }

class Space::Walk {
 public:
  Walk(const Space& space, std::size_t effort)
      : levels_(space.levels_),
        params_(space.problem_->definition().variants[space.variant_].params),
        config_{space.variant_, std::vector<Value>(params_.size())},
        values_(space.problem_->evaluator(config_.params.data())),
        effort_(effort) {}

  // Depth first. With `random`, each level starts at a random value. False if it was stopped.
  bool descend(std::size_t depth, const Visit& visit, std::mt19937_64* random) {
    if (depth == levels_.size()) return visit(config_);
    const std::size_t count = values_at(depth).size();
    const std::size_t start = random != nullptr ? (*random)() % count : 0;
    for (std::size_t i = start; i < start + count; ++i) {
      if (effort_ == 0) return false;
      --effort_;
      if (bind(depth, i < count ? i : i - count) && !descend(depth + 1, visit, random)) return false;
    }
    return true;
  }

  // Knuth's estimate of a tree's leaves: the product of the branches along one random path.
  double probe(std::mt19937_64& random) {
    double leaves = 1;
    for (std::size_t depth = 0; depth < levels_.size(); ++depth) {
      std::vector<std::size_t> branches;
      for (std::size_t i = 0; i < values_at(depth).size(); ++i) {
        if (bind(depth, i)) branches.push_back(i);
      }
      if (branches.empty()) return 0;
      leaves *= static_cast<double>(branches.size());
      bind(depth, branches[random() % branches.size()]);
    }
    return leaves;
  }

 private:
  [[nodiscard]] const std::vector<Value>& values_at(std::size_t depth) const {
    return params_[levels_[depth].param].values;
  }

  bool bind(std::size_t depth, std::size_t index) {
    if (++steps_ % 4096 == 0) {
      if (const auto check = walk_interruption.load()) check();
    }
    const Level& level = levels_[depth];
    config_.params[level.param] = values_at(depth)[index];
    values_.forget();
    return std::ranges::all_of(level.tests, [&](const Term* test) { return values_.holds(*test); });
  }

  const std::vector<Level>& levels_;
  const std::vector<Param>& params_;
  Config config_;
  Evaluator values_;
  std::size_t effort_;
  std::size_t steps_ = 0;
};

Space::Space(const Problem& problem, std::size_t variant, std::size_t requirements)
    : problem_(&problem), variant_(variant) {
  const auto& params = problem.definition().variants[variant].params;
  std::vector<const Term*> waiting;
  Evaluator values = problem.evaluator();
  open_ = problem.is_target_of(variant) && !problem.definition().variants[variant].is_library();
  const std::span all{problem.definition().rules->variants[variant].require};
  for (const Requirement& requirement : all.first(std::min(requirements, all.size()))) {
    if (requirement.that.params != 0) waiting.push_back(&requirement.that);
    if (requirement.that.params == 0) open_ = open_ && values.holds(requirement.that);
  }
  constexpr double quickly_walked = 1e4;
  if (combinations() > quickly_walked)
    open_ = !has_failing_part(problem.definition().rules->program, waiting, values);

  // The requirement that the fewest further combinations decide goes next, and free parameters last.
  std::uint64_t bound = 0;
  const auto is_new = [&](std::uint64_t set, std::size_t i) { return ((set & ~bound) >> i & 1) != 0; };
  const auto branching = [&](const Term* test) {
    double product = 1;
    for (std::size_t i = 0; i < params.size(); ++i) {
      if (is_new(test->params, i)) product *= static_cast<double>(params[i].values.size());
    }
    return product;
  };
  while (levels_.size() < params.size()) {
    const std::uint64_t wanted =
        waiting.empty() ? ~std::uint64_t{0} : (*std::ranges::min_element(waiting, {}, branching))->params;
    Level level;
    while (!is_new(wanted, level.param)) ++level.param;
    bound |= std::uint64_t{1} << level.param;
    const auto is_decided = [&](const Term* test) { return (test->params & ~bound) == 0; };
    std::ranges::copy_if(waiting, std::back_inserter(level.tests), is_decided);
    std::erase_if(waiting, is_decided);
    levels_.push_back(std::move(level));
  }
}

double Space::combinations() const {
  double product = open_ ? 1 : 0;
  for (const Param& param : problem_->definition().variants[variant_].params) {
    product *= static_cast<double>(param.values.size());
  }
  return product;
}

bool Space::for_each(const Visit& visit, std::size_t effort, std::mt19937_64* random) const {
  return !open_ || Walk(*this, effort).descend(0, visit, random);
}

std::optional<Config> Space::first() const {
  std::optional<Config> found;
  for_each([&](const Config& config) {
    found = config;
    return false;
  });
  return found;
}

std::optional<Config> Space::sample(std::mt19937_64& random, std::size_t effort) const {
  std::optional<Config> found;
  const auto keep = [&](const Config& config) {
    found = config;
    return false;
  };
  for_each(keep, effort, &random);
  return found;
}

double Space::size() const {
  constexpr int probes = 2000;
  double seen = 0;
  if (for_each([&](const Config&) { return ++seen > 0; }, counting_effort)) return seen;
  Walk walk(*this, 0);
  std::mt19937_64 random;
  double sum = 0;
  for (int i = 0; i < probes; ++i) sum += walk.probe(random);
  return std::max(seen, std::round(sum / probes));
}

std::vector<Config> data_sets(const Problem& problem, std::size_t prepare) {
  std::vector<Config> configs;
  Space{problem, prepare}.for_each([&](const Config& config) {
    configs.push_back(config);
    return true;
  });
  if (configs.empty()) reject("no config of \"prepare\" admits this shape");
  return configs;
}

double count_configs(const Problem& problem) {
  double count = 0;
  for (std::size_t variant = 0; variant < problem.definition().variants.size(); ++variant) {
    if (variant != problem.definition().prepare) count += Space(problem, variant).size();
  }
  return count;
}

}  // namespace tb
