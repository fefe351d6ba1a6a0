// Whether two views share memory. The q and k of a fused qkv lie among each other's rows, and do not.
#pragma once

#include "runtime/python/tensor.hpp"

namespace tb::python {

bool overlap(const Tensor& first, const Tensor& second);

}  // namespace tb::python
