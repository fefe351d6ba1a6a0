#include "tuner/cluster/ranks.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include "runtime/driver/library.hpp"
#include "spaces/support/error.hpp"
#include "tuner/support/process.hpp"

namespace tb {
namespace {

int number_in(const char* variable) {
  const std::string text = environment(variable);
  return text.empty() ? 0 : static_cast<int>(std::strtol(text.c_str(), nullptr, 10));
}

// A rank's number, with one descriptor attached.
struct Envelope {
  int rank = 0;
  iovec body{&rank, sizeof rank};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> attachment{};
  msghdr header{.msg_iov = &body,
                .msg_iovlen = 1,
                .msg_control = attachment.data(),
                .msg_controllen = attachment.size()};
};

void hand_over_if_under_mpi() {
  const int ranks =
      std::max({number_in("OMPI_COMM_WORLD_SIZE"), number_in("PMI_SIZE"), number_in("SLURM_STEP_NUM_TASKS")});
  if (ranks == 1) unbind();
  if (ranks < 2 || number_in(ranks_variable) > 0) return;
  std::vector<std::string> words{this_program().replace_filename("tune-mpi"), this_program()};
  std::ifstream own{"/proc/self/cmdline"};
  own.ignore(std::numeric_limits<std::streamsize>::max(), '\0');
  for (std::string word; std::getline(own, word, '\0');) words.push_back(word);
  ::execv(words[0].c_str(), argument_vector(words).data());
  fail(ErrorKind::failure, "running on {} ranks needs {}, which is built where MPI is installed: {}", ranks,
       words[0], last_system_error());
}

}  // namespace

void unbind() {
  cpu_set_t every;
  CPU_ZERO(&every);
  for (int core = 0; core < CPU_SETSIZE; ++core) CPU_SET(core, &every);
  ::sched_setaffinity(0, sizeof every, &every);
}

std::vector<Host> hosts_of_this_job() {
  hand_over_if_under_mpi();
  std::vector<Host> hosts{local_host(this_program())};
  const int ranks = number_in(ranks_variable);
  if (ranks > 0) ::prctl(PR_SET_PDEATHSIG, SIGTERM);  // with tune-mpi gone, stop as on Ctrl-C
  for (int rank = 1; rank < ranks; ++rank) {
    hosts.emplace_back([rank] {
      auto [ours, theirs] = socket_pair();
      send_worker_request(control_descriptor, rank, theirs);
      return Line{std::move(ours)};
    });
  }
  return hosts;
}

void send_worker_request(int control, int rank, const Descriptor& socket) {
  Envelope envelope{.rank = rank};
  cmsghdr* attached = CMSG_FIRSTHDR(&envelope.header);
  *attached = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  const int number = socket.get();
  std::memcpy(CMSG_DATA(attached), &number, sizeof number);
  if (::sendmsg(control, &envelope.header, MSG_NOSIGNAL) < 0) {
    fail(ErrorKind::failure, "the MPI job has ended: {}", last_system_error());
  }
}

std::optional<std::pair<int, Descriptor>> receive_worker_request(int control) {
  Envelope envelope;
  if (::recvmsg(control, &envelope.header, MSG_CMSG_CLOEXEC) <= 0) return std::nullopt;
  const cmsghdr* attached = CMSG_FIRSTHDR(&envelope.header);
  if (attached == nullptr)
    fail(ErrorKind::failure, "too many open files for another worker; raise `ulimit -n`");
  int number = -1;
  std::memcpy(&number, CMSG_DATA(attached), sizeof number);
  return std::pair{envelope.rank, Descriptor{number}};
}

}  // namespace tb
