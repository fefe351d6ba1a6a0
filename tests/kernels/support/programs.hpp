// Runs other programs in the current folder.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "spaces/support/descriptor.hpp"

namespace tb::test {

struct Finished {
  int status = 0;  // the exit status, or -1 after a signal
  std::string output;
  std::string errors;
  std::size_t peak_bytes = 0;  // resident, of its largest process
};

// The words are env(1)'s: any NAME=VALUE, then a program, which is looked up on the PATH, and its arguments.
Finished run_program(std::vector<std::string> words);

// The same in the background. It is killed if it is not waited for.
class Running {
 public:
  explicit Running(std::vector<std::string> words);
  Running(const Running&) = delete;
  ~Running();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] std::string errors_so_far() const;
  Finished wait();

 private:
  Descriptor output_;
  Descriptor errors_;
  pid_t pid_ = 0;
};

}  // namespace tb::test
