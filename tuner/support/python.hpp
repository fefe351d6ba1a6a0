// Runs one of the scripts in tuner/python/, in $TUNEBOOK_PYTHON or else python3. The interpreter starts with
// the first request and stays, since its imports take longer than most requests do.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "spaces/definition/json.hpp"
#include "spaces/support/descriptor.hpp"

namespace tb {

class PythonScript {
 public:
  explicit PythonScript(std::string name) : name_(std::move(name)) {}
  PythonScript(const PythonScript&) = delete;
  ~PythonScript() { end(); }

  static std::string interpreter();

  // Calls its function `answer`, and replaces `blobs` with those of the reply. An exception there is
  // rejected with its message, as is the interpreter's death, unless it was killed for want of memory.
  Json ask(const Json& request, std::vector<std::string>& blobs);

 private:
  void start();
  int end();
  [[nodiscard]] bool send(std::string_view bytes) const;
  [[nodiscard]] bool receive(std::string& bytes) const;

  std::string name_;
  pid_t process_ = 0;
  Descriptor socket_;
  Descriptor log_;
};

}  // namespace tb
