// tune-mpi PROGRAM ARGUMENTS..., which `tune` hands over to; see tuner/cluster/ranks.hpp.
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "tuner/cluster/mpi/relay.hpp"
#include "tuner/cluster/ranks.hpp"
#include "tuner/support/process.hpp"

namespace tb {
namespace {

// With these, a library in a worker would take itself for the rank.
std::vector<std::string> environment_without_mpi() {
  constexpr std::array<std::string_view, 9> prefixes{
      "OMPI_", "PMIX_", "PMI_", "OPAL_", "ORTE_", "PRTE_", "HYDRA_", "MPI_", "SLURM_STEP_NUM_TASKS="};
  std::vector<std::string> kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (std::ranges::none_of(prefixes, [&](std::string_view prefix) { return variable.starts_with(prefix); }))
      kept.emplace_back(variable);
  }
  return kept;
}

pid_t coordinator = 0;

int coordinate(const std::vector<std::string>& command, int ranks) {
  auto [control, theirs] = socket_pair();
  std::vector<std::string> variables = environment_without_mpi();
  variables.push_back(std::string{ranks_variable} + "=" + std::to_string(ranks));
  coordinator = spawn(command, {{theirs.get(), control_descriptor}}, variables);
  theirs = {};
  for (const int signal : {SIGINT, SIGTERM})
    std::signal(signal, [](int number) { ::kill(coordinator, number); });

  Relay relay;
  while (true) {
    if (!relay.step(control.get())) continue;
    auto request = receive_worker_request(control.get());
    if (!request) break;
    relay.open(request->first, std::move(request->second));
  }
  for (relay.finish_all(ranks); !relay.is_finished();) relay.step();
  const int status = wait_for(coordinator);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int host_workers(const std::string& program) {
  const std::vector<std::string> variables = environment_without_mpi();
  std::vector<pid_t> workers;
  Relay relay{[&] {
    std::erase_if(workers, [](pid_t worker) { return ::waitpid(worker, nullptr, WNOHANG) != 0; });
    auto [ours, theirs] = socket_pair();
    workers.push_back(spawn({program, "worker"}, {{theirs.get(), STDIN_FILENO}}, variables));
    return std::move(ours);
  }};
  while (!relay.is_finished()) relay.step();
  for (const pid_t worker : workers) wait_for(worker);
  return 0;
}

}  // namespace
}  // namespace tb

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("tune-mpi: run `mpirun tune ...`, which starts this program\n", stderr);
    return 2;
  }
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  try {
    if (ranks < 2)
      throw std::runtime_error{
          "MPI sees one rank, and the launcher started several; with srun, give --mpi=pmix"};
    tb::unbind();
    const int status = rank == 0 ? tb::coordinate({argv + 1, argv + argc}, ranks) : tb::host_workers(argv[1]);
    MPI_Finalize();
    return status;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tune: rank %d: %s\n", rank, error.what());
    return MPI_Abort(MPI_COMM_WORLD, 1);
  }
}
