// Evaluates compiled expressions for one shape and config. A derived value is worked out when it is first
// needed and then remembered, so one that a condition guards never fails. It allocates nothing, and
// failing arithmetic is a flag and not an exception, since enumerating a space meets it all the time.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>

#include "spaces/expression/data_type.hpp"
#include "spaces/expression/expression.hpp"
#include "spaces/support/limits.hpp"

namespace tb {

class Evaluator {
 public:
  Evaluator(const NodePool& program, const Value* globals, const Value* params)
      : nodes_(program.nodes.data()), lists_(program.lists.data()), globals_(globals), params_(params) {}

  // False if the arithmetic fails.
  bool holds(const Term& condition);
  // Not finite if the arithmetic fails.
  double estimate(const Term& term);

  // These reject failing arithmetic and a result of another kind, and name the expression's place.
  Value value(const Expression& expression);
  std::int64_t integer(const Expression& expression);
  double real(const Expression& expression);
  DataType type(const Expression& expression);
  // These throw over_limits for a result that does not fit.
  std::int64_t bounded(const Expression& expression, std::int64_t least, std::int64_t most);
  std::uint64_t scalar_bits(const Expression& expression, DataType type);

  void forget() { known_.reset(); }  // call after changing a global or a parameter
  [[nodiscard]] bool has_read_shape() const { return read_shape_; }

 private:
  // Room that is not initialized, as clearing it would take longer than most evaluations.
  union Remembered {
    Remembered() {}  // NOLINT(modernize-use-equals-default)
    Value exact;
    double real;
  };

  Value exact(std::uint32_t index);
  Value exact_operation(const Node& node);
  Value exact_binary(Op op, Value left, Value right);
  Value fraction_binary(Op op, Value left, Value right);
  Value power(Value base, Value exponent);
  double floating(std::uint32_t index);
  double floating_operation(const Node& node);
  double to_floating(Value value);
  Value spoil(const char* cause);

  const Node* nodes_;
  const std::uint32_t* lists_;
  const Value* globals_;
  const Value* params_;
  const char* failure_ = nullptr;
  bool read_shape_ = false;
  std::bitset<max_derived_values> known_;
  std::array<Remembered, max_derived_values> remembered_;
};

}  // namespace tb
