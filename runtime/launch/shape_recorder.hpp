// Counts the shapes that a process asks for, and keeps them in FOLDER/tunebook-shapes-HOST-PID.json, which
// `tune --shapes` takes as it is. A server may never exit cleanly, so the file is also rewritten, whole,
// for each new shape and every few seconds while there are calls.
#pragma once

#include <string>

#include "spaces/definition/shape.hpp"

namespace tb {

struct CallOutcome {
  std::string_view match;  // of static text
  bool declined = false;
  bool captured = false;  // the call was made during graph capture, so its replays go uncounted
};

// Throws if the file cannot be written the first time.
void record_shape(const std::string& folder, const std::string& op, const Settings& shape,
                  const CallOutcome& outcome);

void flush_recorded_shapes() noexcept;

}  // namespace tb
