// Everything that a compiler is given, with no reference to a file system, so that it can be hashed and
// sent to a worker on another machine.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "spaces/problem/problem.hpp"
#include "tuner/import/operator_source.hpp"

namespace tb {

struct Unit {
  Backend backend = Backend::cpu;
  std::string target;
  std::string main;
  std::vector<std::pair<std::string, std::string>> headers;  // name and text
  std::vector<std::string> flags;
};

// A variant's source and all that it includes, read once. Each file is renamed, and opens with a #line
// that keeps the user's own name in the compiler's messages.
class Source {
 public:
  // Rejects a source that cannot be read. An include that is not found is left for the compiler to report,
  // since it may be under an #if.
  Source(const OperatorSource& origin, const Variant& variant);

  [[nodiscard]] Unit unit(const DeviceInfo& device, const Macros& macros) const;

  // Changes whenever the code object would. The files' names are no part of it, so a project can move.
  [[nodiscard]] std::string code_id(const DeviceInfo& device, const Macros& macros,
                                    std::string_view compiler) const;

 private:
  struct File {
    std::filesystem::path path;
    bool built_in = false;
    std::string text;
  };
  std::size_t add(File file, const std::vector<File>& folders);
  [[nodiscard]] std::vector<std::string> flags(const DeviceInfo& device) const;

  DefinitionPtr definition_;
  Variant variant_;
  std::vector<File> files_;  // the main file first
  std::string hash_;
};

// The checking kernels, kernels/harness/.
const Source& harness_source();

}  // namespace tb
