// One table of cases for the row operators and rope, which the CPU, the stand-in and real GPUs all run.
#pragma once

#include "tests/kernels/support/gemm_cases.hpp"
#include "tests/kernels/support/row_float64.hpp"

namespace tb::test {

struct RowCase {
  std::string op;
  std::string shape;
  Rows rows = Rows::dense;
  std::optional<std::pair<double, double>> x_range{};  // in place of the definition's

  [[nodiscard]] OperatorSource source() const;
  [[nodiscard]] Problem problem(const OperatorSource& source, const DeviceInfo& device) const;
};

const std::vector<RowCase>& row_cases();

// Checks `plain` if `with_plain`, and `count` configs of the tuned variant if it is for this device, against
// float64. Returns the first fault, or nothing.
std::string check_row_case(Rig& rig, const RowCase& each, bool with_plain, int count, const Edit& edit = {});

}  // namespace tb::test
