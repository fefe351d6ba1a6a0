// Where a variant's candidates get their code. Each kind of variant is one implementation; all else about a
// candidate is the same for every kind.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "spaces/problem/problem.hpp"
#include "tuner/import/operator_source.hpp"

namespace tb {

// Everything that a compiler is given, with no reference to a file system, so that it can be hashed and sent
// to a worker on another machine.
struct Unit {
  Backend backend = Backend::cpu;
  std::string target;
  std::string main;
  std::vector<std::pair<std::string, std::string>> headers;  // name and text
  std::vector<std::string> flags;
  // The C++ names whose symbols the compiler must report; empty if the kernels are all extern "C".
  std::vector<std::string> kernels;
  std::vector<std::string> constants;
  std::string triton;  // if the source is Python: JSON for tuner/python/compile_triton.py
};

class VariantCode {
 public:
  virtual ~VariantCode() = default;

  // Changes whenever the code would. `maker` is the version of the compiler or the library.
  [[nodiscard]] virtual std::string code_id(const DeviceInfo& device, const Macros& macros,
                                            std::string_view maker) const = 0;
  // What to compile, or the bytes to store as they are. Rejects a candidate that has neither.
  [[nodiscard]] virtual std::variant<Unit, std::string> code(const DeviceInfo& device,
                                                             const Macros& macros) const = 0;
  // The vendor's library that makes its code, if one does.
  [[nodiscard]] virtual std::string library() const { return {}; }
  // What makes its code, if that is neither a library nor the device's compiler.
  [[nodiscard]] virtual std::string maker() const { return {}; }
  [[nodiscard]] virtual bool is_prebuilt() const { return false; }
};

std::unique_ptr<const VariantCode> variant_code(const OperatorSource& origin, const Variant& variant);

// The same code, under ids that also change with `hash`.
std::unique_ptr<const VariantCode> tied_to(std::string hash, std::shared_ptr<const VariantCode> code);

}  // namespace tb
