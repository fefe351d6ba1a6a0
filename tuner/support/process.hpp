// Starts other programs.
#pragma once

#include <sys/types.h>

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "spaces/support/descriptor.hpp"

namespace tb {

struct Redirect {
  int from = -1;  // in this process
  int to = -1;    // in the child
};

// As exec takes them; they point into `command`.
std::vector<char*> argument_vector(const std::vector<std::string>& command);

// `command[0]` is a path. The child gets default signal handling, no descriptors but the standard and the
// redirected ones, and this process's environment unless `variables` are given.
pid_t spawn(const std::vector<std::string>& command, const std::vector<Redirect>& redirects,
            const std::vector<std::string>& variables = {});

// The status, as waitpid gives it.
int wait_for(pid_t child);

std::array<Descriptor, 2> socket_pair();

std::filesystem::path this_program();

}  // namespace tb
