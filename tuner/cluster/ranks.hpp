// `tune` under mpirun or srun. It hands over to its sibling tune-mpi, which starts `tune` again on rank 0 as
// the coordinator, and carries its workers' sockets to and from the other ranks. So `tune` itself needs no
// MPI, and a remote worker looks like a local one.
#pragma once

#include <string>
#include <vector>

#include "tuner/worker/worker.hpp"

namespace tb {

// Set by tune-mpi for the coordinator: the number of ranks. Its control socket is descriptor 3.
constexpr const char* ranks_variable = "TUNEBOOK_RANKS";
constexpr int control_descriptor = 3;

// This machine, and under tune-mpi each other rank. Does not return if this process is one of several ranks
// that a launcher has just started.
std::vector<Host> hosts_of_this_job();

// Asks for a worker on `rank` at the other end of `socket`, and the relay's side of that.
void send_worker_request(int control, int rank, const Descriptor& socket);
std::optional<std::pair<int, Descriptor>> receive_worker_request(int control);

// A launcher binds a rank to one core, and its children would compile there. A job's cpuset still applies.
void unbind();

}  // namespace tb
