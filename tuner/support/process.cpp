#include "tuner/support/process.hpp"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "spaces/support/error.hpp"

namespace tb {

std::vector<char*> argument_vector(const std::vector<std::string>& command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  return words;
}

pid_t spawn(const std::vector<std::string>& command, const std::vector<Redirect>& redirects,
            const std::vector<std::string>& variables) {
  const std::vector<char*> words = argument_vector(command);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  int last_kept = STDERR_FILENO;
  for (const Redirect& redirect : redirects) {
    ::posix_spawn_file_actions_adddup2(&actions, redirect.from, redirect.to);
    last_kept = std::max(last_kept, redirect.to);
  }
  ::posix_spawn_file_actions_addclosefrom_np(&actions, last_kept + 1);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t child = 0;
  errno = ::posix_spawn(&child, words[0], &actions, &attributes, words.data(),
                        variables.empty() ? environ : argument_vector(variables).data());
  const std::string cause = errno != 0 ? last_system_error() : "";
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (!cause.empty()) fail(ErrorKind::failure, "cannot start {}: {}", command[0], cause);
  return child;
}

int wait_for(pid_t child) {
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

std::array<Descriptor, 2> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail(ErrorKind::failure, "cannot make a socket: {}", last_system_error());
  }
  return {Descriptor{ends[0]}, Descriptor{ends[1]}};
}

std::filesystem::path this_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace tb
