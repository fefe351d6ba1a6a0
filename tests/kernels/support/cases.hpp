// Each operator has one table of cases, which its tests on the CPU, on the stand-in, with the compilers and
// on real GPUs all read. A table stands beside its operator's meaning in float64, in a file named
// *_cases.cpp.
#pragma once

#include <optional>

#include "tests/kernels/support/rig.hpp"

namespace tb::test {

enum class Rows : std::uint8_t {
  dense,
  padded,  // by whole pieces of 16 bytes, so that vector accesses still work
  skewed,  // by an odd number of elements, in tensors that start one element past their alignment
};

Problem problem_with_rows(const Definition& definition, const DeviceInfo& device, const std::string& settings,
                          Rows rows);

enum class Size : std::uint8_t {
  small,  // runs everywhere
  large,  // too large to emulate
  model,  // a real model's: only compiled, to look at the machine code
};

struct Case {
  std::string op;
  std::string shape;
  Rows rows = Rows::dense;                             // only `plain` is bound to take skewed ones
  std::optional<std::pair<double, double>> x_range{};  // of x or k, in place of the definition's
  Edit to_prepare{};                                   // for other test data
  Size size = Size::small;
  std::string target{};   // of a model's case
  std::string not_for{};  // a variant that does not take it

  [[nodiscard]] OperatorSource source() const;
  [[nodiscard]] Problem problem(const OperatorSource& source, const DeviceInfo& device) const;

  friend std::ostream& operator<<(std::ostream& out, const Case& each) {
    return out << each.op << ' ' << each.shape;
  }
};

inline Case large(const char* op, const char* shape, Rows rows = Rows::dense) {
  return {.op = op, .shape = shape, .rows = rows, .size = Size::large};
}
inline Case model(const char* target, const char* op, const char* shape) {
  return {.op = op, .shape = shape, .size = Size::model, .target = target};
}

struct Table {
  std::vector<Case> cases;
  void (*in_float64)(const Problem& problem, HostTensors& tensors) = nullptr;

  [[nodiscard]] std::vector<Case> of(Size size = Size::small) const;
};

const Table& attention_table();
const Table& decode_table();
const Table& paged_prefill_table();
const Table& moe_table();
const Table& routing_table();
const Table& row_table();

// Of all those tables. gemm's shapes depend on the variant, so its table is in gemm_cases.hpp.
std::vector<Case> all_cases(Size size);

// Whether a variant is meant for the case. Those of the experts differ in the types that they multiply.
bool takes(const Case& each, std::string_view variant);

// The variants but `plain` that are for this device, and take the case.
std::vector<std::string> tuned_variants(const Case& each, const DeviceInfo& device);

// Checks `count` configs of each variant against float64. That one admits none is a fault too. Returns the
// first fault, or nothing.
std::string check_case(Rig& rig, const Case& each, const std::vector<std::string>& variants, int count = 1,
                       const Edit& edit = {});

}  // namespace tb::test
