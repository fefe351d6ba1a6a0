#include "spaces/problem/cost_formula.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "spaces/definition/rules.hpp"
#include "spaces/support/hash.hpp"

namespace tb {
namespace {

// Without a branch, or the call into the C library that baseline x86-64 needs for std::floor. It may be one
// off beyond 2^51.
inline double round_down(double value) {
  constexpr double leaves_no_fraction = 0x1.8p52;
  const double nearest = value + leaves_no_fraction - leaves_no_fraction;
  return nearest + (nearest > value ? -1.0 : 0.0);
}

// Both sides of a condition are worked out, so a division by zero must only spoil its own result.
template <std::size_t lanes, class Numbers = std::array<double, lanes>>
[[gnu::always_inline]] inline Numbers apply(Op op, const Numbers& x, const Numbers& y, const Numbers& z) {
  const auto each = [&](auto operation) {
    Numbers result;
    for (std::size_t lane = 0; lane < lanes; ++lane) result[lane] = operation(x[lane], y[lane], z[lane]);
    return result;
  };
  // clang-format off
  switch (op) {
    case Op::add:          return each([](double a, double b, double) { return a + b; });
    case Op::subtract:     return each([](double a, double b, double) { return a - b; });
    case Op::multiply:     return each([](double a, double b, double) { return a * b; });
    case Op::divide:       return each([](double a, double b, double) { return a / b; });
    case Op::floor_divide: return each([](double a, double b, double) { return round_down(a / b); });
    case Op::ceil_divide:  return each([](double a, double b, double) { return -round_down(-a / b); });
    case Op::modulo:       return each([](double a, double b, double) { return a - round_down(a / b) * b; });
    case Op::power:        return each([](double a, double b, double) { return std::pow(a, b); });
    case Op::min:          return each([](double a, double b, double) { return b < a ? b : a; });
    case Op::max:          return each([](double a, double b, double) { return a < b ? b : a; });
    case Op::less:         return each([](double a, double b, double) { return a < b ? 1.0 : 0.0; });
    case Op::less_equal:   return each([](double a, double b, double) { return a <= b ? 1.0 : 0.0; });
    case Op::equal:        return each([](double a, double b, double) { return a == b ? 1.0 : 0.0; });
    case Op::not_equal:    return each([](double a, double b, double) { return a != b ? 1.0 : 0.0; });
    case Op::abs:          return each([](double a, double, double) { return std::abs(a); });
    default:               return each([](double a, double b, double c) { return a != 0 ? b : c; });
  }
  // clang-format on
}

double apply(Op op, double a, double b) { return apply<1>(op, std::array{a}, {b}, {0})[0]; }

// A word is its identity, a 48-bit address.
double number_of(Value value) {
  return value.is_word() ? static_cast<double>(value.numerator()) : value.real();
}

}  // namespace

class CostFormula::Builder {
 public:
  Builder(const Problem& problem, const Config& config)
      : rules_(*problem.definition().rules),
        globals_(globals_of(rules_, problem.device(), problem.shape())),
        config_(config) {}

  // A dim, a constant or an operation on earlier terms.
  struct Term {
    Op op = Op::constant;
    std::size_t a = 0, b = 0, c = 0;
    double value = 0;
  };

  std::size_t reduce(std::uint32_t index) {
    if (const auto known = reduced_.find(index); known != reduced_.end()) return known->second;
    const std::size_t term = reduce(rules_.program.nodes[index]);
    return reduced_[index] = term;
  }

  std::vector<Term> terms;

 private:
  std::size_t reduce(const Node& node) {
    switch (node.op) {
      case Op::constant:
        return constant(node.exact.is_word() ? number_of(node.exact) : node.real);
      case Op::global:
        return constant(number_of(globals_[node.a]));
      case Op::param:
        return of_config(number_of(config_.params[node.a]));
      case Op::shape_global:
        return add({node.op, node.a - rules_.first_dim});
      case Op::derived:
      case Op::cost_step:
        return reduce(node.b);
      case Op::logical_and:
        return choose(node.a, node.b, node.a);
      case Op::logical_or:
        return choose(node.a, node.a, node.b);
      case Op::choose:
        return choose(node.a, node.b, node.c);
      case Op::logical_not:
        return binary(Op::equal, reduce(node.a), constant(0));
      case Op::abs:
        return binary(node.op, reduce(node.a), constant(0));
      case Op::member:
        return member(node);
      case Op::bits:
        return bits(reduce(node.a));
      default:
        return binary(node.op, reduce(node.a), reduce(node.b));
    }
  }

  std::size_t add(const Term& term) {
    const std::tuple key{term.op, term.a, term.b, term.c, std::bit_cast<std::uint64_t>(term.value)};
    const auto [entry, is_new] = known_.try_emplace(key, terms.size());
    if (is_new) terms.push_back(term);
    return entry->second;
  }

  std::size_t constant(double value) { return add({.value = value}); }
  // A constant that simplifies nothing around it, so that a variant's configs get the same operations.
  std::size_t of_config(double value) { return add({.op = Op::param, .a = terms.size(), .value = value}); }
  [[nodiscard]] bool is_known(std::size_t term) const {
    return is_constant(term) || terms[term].op == Op::param;
  }
  [[nodiscard]] bool is_constant(std::size_t term) const { return terms[term].op == Op::constant; }
  [[nodiscard]] bool is(std::size_t term, double value) const {
    return is_constant(term) && terms[term].value == value;
  }

  std::size_t binary(Op op, std::size_t a, std::size_t b) {
    if (is_constant(a) && is_constant(b)) return constant(apply(op, terms[a].value, terms[b].value));
    if (is_known(a) && is_known(b)) return of_config(apply(op, terms[a].value, terms[b].value));
    if (((op == Op::multiply || op == Op::divide) && is(b, 1)) || (op == Op::add && is(b, 0))) return a;
    if ((op == Op::multiply && is(a, 1)) || (op == Op::add && is(a, 0))) return b;
    return add({op, a, b, b});
  }

  std::size_t choose(std::uint32_t condition, std::uint32_t yes, std::uint32_t no) {
    const std::size_t test = reduce(condition);
    if (is_constant(test)) return reduce(is(test, 0) ? no : yes);
    const Term term{Op::choose, test, reduce(yes), reduce(no)};
    if (!is_known(test) || !is_known(term.b) || !is_known(term.c)) return add(term);
    return of_config(terms[terms[test].value != 0 ? term.b : term.c].value);
  }

  std::size_t member(const Node& node) {
    std::size_t found = constant(0);
    for (std::uint32_t index = 0; index < node.c; ++index) {
      const std::size_t item = reduce(rules_.program.lists[node.b + index]);
      found = binary(Op::max, found, binary(Op::equal, reduce(node.a), item));
    }
    return found;
  }

  std::size_t bits(std::size_t word) {
    std::size_t sum = constant(0);
    for (int index = 0; index < data_type_count; ++index) {
      const auto type = static_cast<DataType>(index);
      const std::size_t matches = binary(Op::equal, word, constant(number_of(Value::word(name_of(type)))));
      sum = binary(Op::add, sum, binary(Op::multiply, matches, constant(bits_of(type))));
    }
    return sum;
  }

  const Rules& rules_;
  std::vector<Value> globals_;
  const Config& config_;
  std::map<std::uint32_t, std::size_t> reduced_;
  std::map<std::tuple<Op, std::size_t, std::size_t, std::size_t, std::uint64_t>, std::size_t> known_;
};

CostFormula::CostFormula(const Problem& problem, Config config) : config_(std::move(config)) {
  const MaybeExpression& cost = problem.definition().rules->variants[config_.variant].cost;
  if (!cost || cost->on_layout) return;
  Builder builder{problem, config_};
  const std::size_t result = builder.reduce(cost->node);
  const std::vector<Builder::Term>& terms = builder.terms;
  const auto is_operation = [](const Builder::Term& term) { return term.op > Op::cost_step; };

  std::vector<bool> needed(terms.size());
  needed[result] = true;
  for (std::size_t index = result + 1; index-- > 0;) {
    const Builder::Term& term = terms[index];
    if (needed[index] && is_operation(term)) needed[term.a] = needed[term.b] = needed[term.c] = true;
  }
  const std::size_t dims = problem.shape().dims.size();
  if (dims + static_cast<std::size_t>(std::count(needed.begin(), needed.end(), true)) > most_registers)
    return;

  std::vector<std::uint16_t> registers(terms.size());
  for (std::size_t index = 0; index <= result; ++index) {
    const Builder::Term& term = terms[index];
    if (!needed[index]) continue;
    if (is_operation(term)) {
      registers[index] = static_cast<std::uint16_t>(dims + operations_.size());
      operations_.push_back(
          {static_cast<std::uint16_t>(term.op), registers[term.a], registers[term.b], registers[term.c]});
    } else if (term.op != Op::shape_global) {
      constants_.insert(constants_.begin(), term.value);
      registers[index] = static_cast<std::uint16_t>(most_registers - constants_.size());
    } else {
      registers[index] = static_cast<std::uint16_t>(term.a);
    }
  }
  result_ = registers[result];
  structure_ =
      hash_bytes({reinterpret_cast<const char*>(operations_.data()), operations_.size() * sizeof(Operation)},
                 constants_.size() << 16 | *result_);
}

void CostFormula::estimate(std::span<Estimate> estimates) {
  std::vector<Estimate*> order;
  order.reserve(estimates.size());
  for (Estimate& each : estimates) {
    if (each.formula->result_) {
      order.push_back(&each);
    } else {
      each.us = each.problem->cost(each.formula->config_);
    }
  }
  const auto kind = [](const Estimate* each) { return std::pair{each->formula->structure_, each->problem}; };
  std::ranges::sort(order, {}, kind);
  for (std::span left{order}; !left.empty();) {
    std::size_t count = 1;
    while (count < std::min(lanes, left.size()) && kind(left[count]) == kind(left.front())) ++count;
    estimate_alike(left.first(count));
    left = left.subspan(count);
  }
}

void CostFormula::estimate_alike(std::span<Estimate* const> estimates) {
  std::array<std::array<double, lanes>, most_registers> registers;
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    const std::vector<double>& constants =
        estimates[std::min(lane, estimates.size() - 1)]->formula->constants_;
    auto* next = registers.end() - constants.size();
    for (const double constant : constants) (*next++)[lane] = constant;
  }
  const CostFormula& formula = *estimates.front()->formula;
  auto* next = registers.data();
  for (const std::int64_t dim : estimates.front()->problem->shape().dims)
    (next++)->fill(static_cast<double>(dim));
  for (const auto& [op, a, b, c] : formula.operations_)
    *next++ = apply<lanes>(static_cast<Op>(op), registers[a], registers[b], registers[c]);
  for (std::size_t lane = 0; lane < estimates.size(); ++lane) {
    const double us = registers[*formula.result_][lane];
    estimates[lane]->us = std::isfinite(us) && us > 0 ? std::optional{us} : std::nullopt;
  }
}

}  // namespace tb
