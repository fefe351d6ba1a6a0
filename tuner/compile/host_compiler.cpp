// Builds CPU kernels as shared libraries with the host's C++ compiler: $CXX, or else c++.
#include <fcntl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "spaces/support/descriptor.hpp"
#include "spaces/support/error.hpp"
#include "tuner/compile/compiler.hpp"
#include "tuner/files.hpp"
#include "tuner/support/process.hpp"

namespace tb {
namespace {

struct Run {
  bool succeeded = false;
  std::string output;
};

Run run_compiler(const std::vector<std::string>& arguments) {
  // The shell splits $CXX into words, as make does; the arguments pass through it untouched.
  std::vector<std::string> command{"/bin/sh", "-c", "exec ${CXX:-c++} \"$@\"", "c++"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const Descriptor log{::open("compiler.log", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)};
  if (!log) fail(ErrorKind::failure, "cannot write to the temporary folder: {}", last_system_error());
  const int status = wait_for(spawn(command, {{log.get(), STDOUT_FILENO}, {log.get(), STDERR_FILENO}}));
  Run run{status == 0, read_file("compiler.log")};
  // A driver or a wrapper reports in its own way that the compiler proper was killed.
  constexpr std::array signs{"Killed signal", "command: Killed", "out of memory", "memory exhausted",
                             "Cannot allocate memory"};
  const auto is_said = [&](const char* sign) { return run.output.find(sign) != std::string::npos; };
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128;
  if (signal == SIGKILL || signal == SIGTERM || (!run.succeeded && std::ranges::any_of(signs, is_said)))
    fail(ErrorKind::out_of_memory, "the compiler was killed, or ran out of memory");
  return run;
}

void write_source(const std::string& name, const std::string& text) {
  if (!(std::ofstream{name} << text).flush()) {
    fail(ErrorKind::failure, "cannot write to the temporary folder: {}", last_system_error());
  }
}

class HostCompiler final : public Compiler {
 public:
  HostCompiler() {
    const Run run = run_compiler({"--version"});
    identity_ = run.output.substr(0, run.output.find('\n'));
    if (!run.succeeded)
      fail(ErrorKind::failure, "no C++ compiler runs ({}); install g++ or set CXX", identity_);
  }

  [[nodiscard]] std::string identity() const override { return identity_; }

  Compiled compile(const Unit& unit) override {
    write_source("kernel.cpp", unit.main);
    for (const auto& [name, text] : unit.headers) write_source(name, text);
    std::vector<std::string> arguments = unit.flags;
    arguments.insert(arguments.end(), {"-w", "-pipe", "-fPIC", "-fvisibility=hidden", "-shared",
                                       "-Wl,-z,defs", "-Wl,--as-needed", "kernel.cpp", "-o", "kernel.so"});
    Run run = run_compiler(arguments);
    if (!run.succeeded && run.output.find("No space left on device") != std::string::npos) {
      fail(ErrorKind::failure, "the temporary folder's disk is full");  // no fault of the config's
    }
    Compiled compiled{.object = run.succeeded ? read_file("kernel.so") : "", .log = std::move(run.output)};
    add_symbols(compiled, unit.kernels, unit.constants);
    return compiled;
  }

 private:
  std::string identity_;
};

}  // namespace

std::unique_ptr<Compiler> make_host_compiler() { return std::make_unique<HostCompiler>(); }

}  // namespace tb
