// The expressions of docs/definitions.md, compiled. Names are resolved to slots when the text is parsed,
// and all expressions of a definition share one array of nodes, so evaluating one looks nothing up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "spaces/expression/value.hpp"

namespace tb {

// clang-format off
enum class Op : std::uint8_t {
  constant,
  global,        // `a` is the slot of an option or a device fact
  shape_global,  // the same for a dim, a stride or an alignment
  param,         // `a` is its position in the config
  derived,       // `a` is the slot that remembers the value of node `b`
  cost_step,     // the same, in floating point
  add, subtract, multiply, divide, floor_divide, ceil_divide, modulo, power, min, max,
  less, less_equal, equal, not_equal,
  member,        // whether `a` equals one of the `c` nodes at NodePool::lists[b ...]
  logical_and, logical_or, logical_not,
  choose,        // `b` if `a` else `c`
  abs, bits,
};
// clang-format on

struct Node {
  Op op = Op::constant;
  std::uint32_t a = 0;
  std::uint32_t b = 0;
  std::uint32_t c = 0;
  Value exact;      // a constant's value,
  double real = 0;  // and a numeric one's in floating point
};

struct NodePool {
  std::vector<Node> nodes;
  std::vector<std::uint32_t> lists;
};

// A node, with what is known of it before anything is evaluated.
struct Term {
  std::uint32_t node = 0;
  std::uint32_t depth = 1;
  std::uint32_t size = 1;
  bool is_word = false;      // whatever the shape and config
  bool on_layout = false;    // it depends on a stride or an alignment
  std::uint64_t params = 0;  // a bit for each parameter that it depends on
};

struct Expression : Term {
  std::string text;
  std::string place;  // opens error messages
};

enum class Arithmetic : std::uint8_t { exact, floating };

// The names that expressions may use. A copy is an inner scope: it adds to the same program.
class Scope {
 public:
  explicit Scope(NodePool& program) : program_(&program) {}

  [[nodiscard]] bool has(std::string_view name) const { return names_.contains(name); }
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] Scope without_names() const { return Scope(*program_); }
  // `op` is global, shape_global or param, and `facts` gives is_word and on_layout.
  void add_input(const std::string& name, Op op, std::size_t slot, Term facts = {});
  void add_derived(const std::string& name, const Expression& value, Arithmetic arithmetic);
  // For `aligned`. The strides and NAME_align are inputs.
  void add_tensor(const std::string& name, std::vector<std::string> strides) {
    tensors_[name] = std::move(strides);
  }

  // Rejects bad syntax, unknown names, arithmetic on words, and what is over the limits.
  [[nodiscard]] Expression parse(std::string_view text, std::string place,
                                 Arithmetic arithmetic = Arithmetic::exact) const;

 private:
  friend class Parser;

  NodePool* program_;
  std::map<std::string, Term, std::less<>> names_;
  std::map<std::string, std::vector<std::string>, std::less<>> tensors_;
  std::uint32_t derived_count_ = 0;
};

}  // namespace tb
