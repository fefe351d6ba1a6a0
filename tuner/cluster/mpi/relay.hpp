// Carries byte streams between local sockets and their counterparts on other ranks. MPI has no descriptor to
// wait on, so the relay polls, and waits longer the longer it has been idle.
#pragma once

#include <mpi.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <string>

#include "spaces/support/descriptor.hpp"

namespace tb {

class Relay {
 public:
  // `accept` gives this rank's end of a stream that rank 0 opens.
  explicit Relay(std::function<Descriptor()> accept = {}) : accept_(std::move(accept)) {}

  // On rank 0.
  void open(int rank, Descriptor socket);
  void finish_all(int ranks);

  // Moves what can be moved. Returns whether `also` is readable.
  bool step(int also = -1);
  [[nodiscard]] bool is_finished() const { return finished_ && sends_.empty(); }

 private:
  enum Tag : std::uint8_t { opened, data, closed, finished };
  struct Link {
    int rank = 0;
    Descriptor socket;
    std::string to_write;
    bool reading = true;
    bool peer_closed = false;
    bool shut_down = false;
  };
  struct Send {
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void send(int rank, Tag tag, std::uint64_t link, std::string_view payload = {});
  bool receive();
  bool move_bytes(std::uint64_t id, Link& link);

  std::function<Descriptor()> accept_;
  std::map<std::uint64_t, Link> links_;
  std::list<Send> sends_;
  std::uint64_t links_opened_ = 0;
  std::chrono::steady_clock::time_point last_moved_;
  bool finished_ = false;
};

}  // namespace tb
