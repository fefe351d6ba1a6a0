#include "tests/kernels/support/programs.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <utility>

#include "tuner/files.hpp"
#include "tuner/support/process.hpp"

namespace tb::test {
namespace {

std::string content(const Descriptor& file) {
  return read_file("/proc/self/fd/" + std::to_string(file.get()));
}

}  // namespace

Running::Running(std::vector<std::string> words)
    : output_(::memfd_create("output", MFD_CLOEXEC)), errors_(::memfd_create("errors", MFD_CLOEXEC)) {
  words.insert(words.begin(), "/usr/bin/env");
  pid_ = spawn(words, {{output_.get(), STDOUT_FILENO}, {errors_.get(), STDERR_FILENO}});
}

Running::~Running() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  wait_for(pid_);
}

std::string Running::errors_so_far() const { return content(errors_); }

Finished Running::wait() {
  int status = 0;
  rusage usage{};
  ::wait4(std::exchange(pid_, 0), &status, 0, &usage);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, content(output_), content(errors_),
          static_cast<std::size_t>(usage.ru_maxrss) * 1024};
}

Finished run_program(std::vector<std::string> words) { return Running{std::move(words)}.wait(); }

}  // namespace tb::test
