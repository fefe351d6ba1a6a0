// The environment variables that let a user watch and steer the runtime (docs/runtime.md). They are read
// when a database is opened.
#pragma once

#include <string>
#include <vector>

namespace tb {

struct Switches {
  std::string record;                 // TUNEBOOK_RECORD: the folder for shape files
  std::string log;                    // TUNEBOOK_LOG: 1 for standard error, or a file
  std::vector<std::string> disabled;  // TUNEBOOK_DISABLE: variants and config ids
  bool check = false;                 // TUNEBOOK_CHECK

  static Switches from_environment();

  void write_log(const std::string& line) const;
};

}  // namespace tb
