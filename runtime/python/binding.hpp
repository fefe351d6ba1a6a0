// From a call's tensors to its dims and strides, with every type, size and stride checked. It depends on
// nothing but their descriptions, so it is worked out once for all the calls that look alike.
#pragma once

#include <span>
#include <vector>

#include "runtime/launch/bound_operator.hpp"
#include "runtime/python/tensor.hpp"

namespace tb::python {

// What a call gives for one argument.
struct Given {
  nb::handle object;  // null if it is left out or None
  Tensor tensor;      // if the argument is one
};

constexpr std::int64_t dim_not_given = INT64_MIN;

struct Binding {
  struct Output {  // one that the caller left out
    std::size_t argument = 0;
    DataType type = DataType::f32;
    std::vector<std::int64_t> extents;
  };

  std::vector<std::int64_t> dims;
  std::vector<std::int64_t> strides;
  std::vector<DataType> types;         // of each argument
  std::vector<CallArgument> defaults;  // likewise: null, or a scalar's default
  std::vector<Output> outputs;
};

// `dims` has a value or dim_not_given for each of the definition's.
Binding bind_tensors(const Definition& definition, const Settings& options, const DeviceInfo& device,
                     std::span<const Given> given, std::vector<std::int64_t> dims);

// Makes a matrix of a tensor by joining all axes but the last. Rejects one that would need a copy.
Tensor as_rows(const Tensor& tensor);

}  // namespace tb::python
