#include "runtime/launch/switches.hpp"

#include <fcntl.h>

#include "runtime/driver/library.hpp"
#include "spaces/support/descriptor.hpp"
#include "spaces/support/text.hpp"

namespace tb {

Switches Switches::from_environment() {
  const auto unless_zero = [](const char* name) { return environment(name) == "0" ? "" : environment(name); };
  Switches switches{.record = unless_zero("TUNEBOOK_RECORD"),
                    .log = unless_zero("TUNEBOOK_LOG"),
                    .check = !unless_zero("TUNEBOOK_CHECK").empty()};
  if (switches.record == "1") switches.record = ".";
  const std::string disabled = environment("TUNEBOOK_DISABLE");
  for (const auto name : split(disabled, ", ")) switches.disabled.emplace_back(name);
  return switches;
}

// One write for each line, so that threads and processes can share a file. A log that cannot be written
// must not fail a launch.
void Switches::write_log(const std::string& line) const {
  const Descriptor file{log == "1" ? ::dup(STDERR_FILENO)
                                   : ::open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)};
  static_cast<void>(file.write_all("tunebook: " + line + '\n'));
}

}  // namespace tb
