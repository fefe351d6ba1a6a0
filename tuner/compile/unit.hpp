// The kind of variant that is compiled from HIP or CUDA source.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tuner/compile/cpp_source.hpp"
#include "tuner/compile/variant_code.hpp"

namespace tb {

// A variant's source and all that it includes, read once. Each file is renamed, and opens with a #line
// that keeps the user's own name in the compiler's messages.
class Source final : public VariantCode {
 public:
  // Rejects a source that cannot be read. An include that is not found is left for the compiler to report,
  // since it may be under an #if.
  Source(const OperatorSource& origin, const Variant& variant);

  [[nodiscard]] Unit unit(const DeviceInfo& device, const Macros& macros) const;

  // The files' names are no part of it, so a project can move.
  [[nodiscard]] std::string code_id(const DeviceInfo& device, const Macros& macros,
                                    std::string_view compiler) const override;
  [[nodiscard]] std::variant<Unit, std::string> code(const DeviceInfo& device,
                                                     const Macros& macros) const override {
    return unit(device, macros);
  }

 private:
  struct File {
    std::filesystem::path path;
    bool built_in = false;
    std::string text;
  };
  std::size_t add(File file, const std::vector<File>& folders);
  [[nodiscard]] std::optional<std::size_t> find_built_in(std::string_view path) const;
  void name_symbols(Unit& unit, const DeviceInfo& device, const Macros& macros) const;
  [[nodiscard]] std::vector<std::string> flags(const DeviceInfo& device) const;

  DefinitionPtr definition_;
  Variant variant_;
  std::vector<File> files_;  // the main file first
  std::set<std::string> standard_headers_;
  bool has_cpp_names_ = false;
  std::string hash_;
};

// The checking kernels, kernels/harness/.
const Source& harness_source();

}  // namespace tb
