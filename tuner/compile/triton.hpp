// The kind of variant whose source is Python with Triton kernels. It is compiled ahead of time, to a code
// object and a manifest, which is all that the runtime needs.
#pragma once

#include "tuner/compile/compiler.hpp"
#include "tuner/support/python.hpp"

namespace tb {

// Reads the source, and the files beside it that it imports. Rejects it if Triton is not installed.
std::unique_ptr<const VariantCode> triton_code(const OperatorSource& origin, const Variant& variant);

class TritonCompiler {
 public:
  Compiled compile(const Unit& unit);

 private:
  PythonScript script_{"compile_triton.py"};
};

}  // namespace tb
