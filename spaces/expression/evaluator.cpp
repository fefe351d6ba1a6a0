#include "spaces/expression/evaluator.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

using Wide = __int128;

constexpr const char* overflow = "the result does not fit in 64 bits";
constexpr const char* by_zero = "division by zero";

Value from_bool(bool truth) { return truth ? 1 : 0; }

template <class Integer>
Integer floor_quotient(Integer dividend, Integer divisor) {
  const Integer quotient = dividend / divisor;
  return quotient * divisor != dividend && (dividend < 0) != (divisor < 0) ? quotient - 1 : quotient;
}

std::optional<Value> reduce(Wide numerator, Wide denominator) {
  Wide divisor = numerator;
  for (Wide rest = denominator; rest != 0;) divisor = std::exchange(rest, divisor % rest);
  if ((divisor < 0) != (denominator < 0)) divisor = -divisor;
  numerator /= divisor;
  denominator /= divisor;
  constexpr Wide most = std::numeric_limits<std::int64_t>::max();
  if (numerator > most || numerator < -most - (denominator == 1 ? 1 : 0) || denominator > most) return {};
  return Value::fraction(static_cast<std::int64_t>(numerator), static_cast<std::int64_t>(denominator));
}

// In floating point a word travels as a NaN that carries its identity, a 48-bit address, so that
// arithmetic on one spoils the result and comparisons need no second representation.
constexpr std::uint64_t word_tag = std::uint64_t{0x7ffd} << 48;

bool same(double left, double right) {
  return left == right || std::bit_cast<std::uint64_t>(left) == std::bit_cast<std::uint64_t>(right);
}

double floating_bits(double word) {
  static const auto types = [] {
    std::array<Value, data_type_count> words;
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = Value::word(name_of(static_cast<DataType>(i)));
    return words;
  }();
  for (const Value type : types) {
    if ((word_tag | type.numerator()) == std::bit_cast<std::uint64_t>(word))
      return bits_of(*type.data_type());
  }
  return std::numeric_limits<double>::quiet_NaN();
}

[[noreturn]] void refuse(const Expression& expression, std::string_view cause) {
  reject("{}: in {}: {}", expression.place, quote(expression.text), cause);
}

}  // namespace

Value Evaluator::spoil(const char* cause) {
  if (failure_ == nullptr) failure_ = cause;
  return 0;
}

// Most operands are leaves, and reading those in the caller halves the number of calls.
[[gnu::always_inline]] inline Value Evaluator::exact(std::uint32_t index) {
  const Node& node = nodes_[index];
  if (node.op == Op::constant) return node.exact;
  if (node.op == Op::param) return params_[node.a];
  if (node.op == Op::global) return globals_[node.a];
  return exact_operation(node);
}

Value Evaluator::exact_operation(const Node& node) {
  if (node.op == Op::shape_global) {
    read_shape_ = true;
    return globals_[node.a];
  }
  if (node.op == Op::derived) {
    if (known_[node.a]) return remembered_[node.a].exact;
    if (failure_ != nullptr) return 0;  // nothing is remembered any more, so going on could take for ever
    const Value value = exact(node.b);
    std::construct_at(&remembered_[node.a].exact, value);
    known_[node.a] = failure_ == nullptr;
    return value;
  }
  const Value left = exact(node.a);
  switch (node.op) {
    case Op::logical_and:
      return left.truth() ? exact(node.b) : left;
    case Op::logical_or:
      return left.truth() ? left : exact(node.b);
    case Op::logical_not:
      return from_bool(!left.truth());
    case Op::choose:
      return exact(left.truth() ? node.b : node.c);
    case Op::member:
      for (std::uint32_t i = 0; i < node.c; ++i) {
        if (exact(lists_[node.b + i]) == left) return 1;
      }
      return 0;
    case Op::abs:
      return fraction_binary(left.numerator() < 0 ? Op::subtract : Op::add, 0, left);
    case Op::bits:
      if (const auto type = left.data_type()) return bits_of(*type);
      return spoil("bits takes the name of a type");
    case Op::equal:
      return from_bool(left == exact(node.b));
    case Op::not_equal:
      return from_bool(left != exact(node.b));
    default:
      return exact_binary(node.op, left, exact(node.b));
  }
}

// The common cases, on whole numbers; fraction_binary knows them all.
[[gnu::always_inline]] inline Value Evaluator::exact_binary(Op op, Value left, Value right) {
  if (!left.is_integer() || !right.is_integer()) return fraction_binary(op, left, right);
  const std::int64_t a = left.numerator();
  const std::int64_t b = right.numerator();
  std::int64_t result = 0;
  switch (op) {
    case Op::add:
      return __builtin_add_overflow(a, b, &result) ? spoil(overflow) : result;
    case Op::subtract:
      return __builtin_sub_overflow(a, b, &result) ? spoil(overflow) : result;
    case Op::multiply:
      return __builtin_mul_overflow(a, b, &result) ? spoil(overflow) : result;
    case Op::min:
      return std::min(a, b);
    case Op::max:
      return std::max(a, b);
    case Op::less:
      return from_bool(a < b);
    case Op::less_equal:
      return from_bool(a <= b);
    default:
      break;
  }
  if (a < 0 || b <= 0 || op == Op::power) return fraction_binary(op, left, right);
  const bool shift = (b & (b - 1)) == 0;  // std::has_single_bit calls a library, on plain x86-64
  const std::int64_t quotient = shift ? a >> std::countr_zero(static_cast<std::uint64_t>(b)) : a / b;
  const std::int64_t rest = a - quotient * b;
  if (op == Op::modulo) return rest;
  if (op == Op::floor_divide || rest == 0) return quotient;
  return op == Op::ceil_divide ? quotient + 1 : Value::fraction(a, b);
}

Value Evaluator::fraction_binary(Op op, Value left, Value right) {
  if (left.is_word() || right.is_word()) return spoil("a word stands where a number is needed");
  if (op == Op::power) return power(left, right);
  // Both over one denominator.
  const Wide a = Wide{left.numerator()} * right.denominator();
  const Wide b = Wide{right.numerator()} * left.denominator();
  const Wide common = Wide{left.denominator()} * right.denominator();
  const auto ratio = [&](Wide numerator, Wide denominator) {
    const auto value = reduce(numerator, denominator);
    return value ? *value : spoil(overflow);
  };
  switch (op) {
    case Op::add:
      return ratio(a + b, common);
    case Op::subtract:
      return ratio(a - b, common);
    case Op::multiply:
      return ratio(Wide{left.numerator()} * right.numerator(), common);
    case Op::min:
      return a <= b ? left : right;
    case Op::max:
      return a >= b ? left : right;
    case Op::less:
      return from_bool(a < b);
    case Op::less_equal:
      return from_bool(a <= b);
    default:
      break;
  }
  if (b == 0) return spoil(by_zero);
  if (op == Op::divide) return ratio(a, b);
  if (op == Op::modulo) return ratio(a - floor_quotient(a, b) * b, common);
  return ratio(op == Op::floor_divide ? floor_quotient(a, b) : -floor_quotient(-a, b), 1);
}

Value Evaluator::power(Value base, Value exponent) {
  if (!exponent.is_integer()) return spoil("an exponent must be a whole number");
  if (exponent.numerator() < 0) base = fraction_binary(Op::divide, 1, base);
  Value result = 1;
  for (std::int64_t rest = exponent.numerator(); rest != 0 && failure_ == nullptr;) {
    if (rest % 2 != 0) result = exact_binary(Op::multiply, result, base);
    rest /= 2;
    if (rest != 0) base = exact_binary(Op::multiply, base, base);
  }
  return result;
}

inline double Evaluator::to_floating(Value value) {
  if (value.is_integer()) return static_cast<double>(value.numerator());
  return value.is_word() ? std::bit_cast<double>(word_tag | value.numerator()) : value.real();
}

[[gnu::always_inline]] inline double Evaluator::floating(std::uint32_t index) {
  const Node& node = nodes_[index];
  if (node.op == Op::constant) return node.exact.is_word() ? to_floating(node.exact) : node.real;
  if (node.op <= Op::param) return to_floating((node.op == Op::param ? params_ : globals_)[node.a]);
  return floating_operation(node);
}

double Evaluator::floating_operation(const Node& node) {
  if (node.op == Op::derived) return to_floating(exact_operation(node));
  if (node.op == Op::cost_step) {
    if (known_[node.a]) return remembered_[node.a].real;
    if (failure_ != nullptr) return 0;
    const double value = floating(node.b);
    remembered_[node.a].real = value;
    known_[node.a] = failure_ == nullptr;
    return value;
  }
  const double left = floating(node.a);
  switch (node.op) {
    case Op::logical_and:
      return left != 0 ? floating(node.b) : left;
    case Op::logical_or:
      return left != 0 ? left : floating(node.b);
    case Op::logical_not:
      return left == 0 ? 1 : 0;
    case Op::choose:
      return floating(left != 0 ? node.b : node.c);
    case Op::member:
      for (std::uint32_t i = 0; i < node.c; ++i) {
        if (same(floating(lists_[node.b + i]), left)) return 1;
      }
      return 0;
    case Op::abs:
      return std::abs(left);
    case Op::bits:
      return floating_bits(left);
    default:
      break;
  }
  const double right = floating(node.b);
  if (right == 0 && node.op >= Op::divide && node.op <= Op::modulo) return to_floating(spoil(by_zero));
  switch (node.op) {
    case Op::add:
      return left + right;
    case Op::subtract:
      return left - right;
    case Op::multiply:
      return left * right;
    case Op::divide:
      return left / right;
    case Op::floor_divide:
      return std::floor(left / right);
    case Op::ceil_divide:
      return std::ceil(left / right);
    case Op::modulo:
      return left - std::floor(left / right) * right;
    case Op::power:
      return std::pow(left, right);
    case Op::min:
      return std::min(left, right);
    case Op::max:
      return std::max(left, right);
    case Op::less:
      return left < right ? 1 : 0;
    case Op::less_equal:
      return left <= right ? 1 : 0;
    default:
      return same(left, right) == (node.op == Op::equal) ? 1 : 0;
  }
}

bool Evaluator::holds(const Term& condition) {
  failure_ = nullptr;
  return exact(condition.node).truth() && failure_ == nullptr;
}

double Evaluator::estimate(const Term& term) {
  failure_ = nullptr;
  const double result = floating(term.node);
  return failure_ == nullptr ? result : std::numeric_limits<double>::quiet_NaN();
}

Value Evaluator::value(const Expression& expression) {
  failure_ = nullptr;
  const Value result = exact(expression.node);
  if (failure_ != nullptr) refuse(expression, failure_);
  return result;
}

std::int64_t Evaluator::integer(const Expression& expression) {
  const Value result = value(expression);
  if (!result.is_integer()) refuse(expression, result.to_string() + " is not a whole number");
  return result.numerator();
}

double Evaluator::real(const Expression& expression) {
  const double result = estimate(expression);
  if (!std::isfinite(result))
    refuse(expression, failure_ != nullptr ? failure_ : "it is not a finite number");
  return result;
}

DataType Evaluator::type(const Expression& expression) {
  const Value result = value(expression);
  if (const auto named = result.data_type()) return *named;
  refuse(expression, quote(result.to_string()) + " is not a type");
}

std::int64_t Evaluator::bounded(const Expression& expression, std::int64_t least, std::int64_t most) {
  const std::int64_t result = integer(expression);
  if (result < least || result > most) {
    fail(ErrorKind::over_limits, "{}: {} is {}, and must be from {} to {}", expression.place,
         quote(expression.text), result, least, most);
  }
  return result;
}

std::uint64_t Evaluator::scalar_bits(const Expression& expression, DataType type) {
  if (!is_integer(type)) {
    const Value result = value(expression);
    if (result.is_word()) refuse(expression, "a word stands where a number is needed");
    return encode(type, result.real());
  }
  const std::uint64_t mask = ~std::uint64_t{0} >> (64 - bits_of(type));
  const auto [least, most] = range_of(type);
  return static_cast<std::uint64_t>(bounded(expression, least, most)) & mask;
}

}  // namespace tb
