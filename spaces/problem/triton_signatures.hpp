// What Triton is told of each step's arguments. Its own launcher looks at every call: which integers are 1,
// and which integers and addresses are multiples of 16. Here the same facts are macros, so the runtime gives
// code only the calls that they hold for.
//
//     step.0 = *f16:16,*f16:16:near,none,i32:16,i32:1,i32,f32
//
// `near` is for AMD, and says that 32-bit offsets reach the whole tensor. `none` is an absent tensor.
#pragma once

#include <string>
#include <vector>

#include "spaces/definition/rules.hpp"
#include "spaces/problem/problem.hpp"

namespace tb {

class TritonSignatures {
 public:
  TritonSignatures(const Problem& problem, const Config& config);

  // A step that this config never runs has none.
  void add_to(Macros& macros) const { macros.insert(macros.end(), signatures_.begin(), signatures_.end()); }
  [[nodiscard]] bool bakes_shape() const { return bakes_layout_ || values_.has_read_shape(); }

 private:
  std::string describe(const Reference& reference);
  std::string describe_tensor(std::size_t index);
  std::string describe_scalar(const std::string& name, const Expression& type, const Expression* value);
  [[nodiscard]] bool may_specialize(const std::string& name) const;

  const Problem& problem_;
  const VariantRules& rules_;
  Evaluator values_;
  Macros signatures_;
  bool bakes_layout_ = false;
};

}  // namespace tb
