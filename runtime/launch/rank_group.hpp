// One rank's place in a group: its exchange memory (kernels/primitives/group_layout.h), and the way to the
// other ranks'. The tuner and communicators both launch collectives through it.
#pragma once

#include <chrono>

#include "runtime/driver/peer_memory.hpp"
#include "spaces/problem/problem.hpp"

namespace tb {

// A collective is an operator with an option `ranks` and a scalar argument `rank_group`, which gets a
// RankGroup's address. It may stage its first argument, with 16 bytes of padding for each rank.
constexpr std::string_view group_argument = "rank_group";
int ranks_of(const Problem& problem);  // 0 if it is no collective
std::size_t staged_bytes(const Problem& problem);

class RankGroup {
 public:
  struct Spec {
    int rank = 0;
    int ranks = 0;
    std::size_t most_bytes = 0;  // that a call may stage
    std::chrono::milliseconds patience{};
  };

  // `device` must be the current one in all calls.
  RankGroup(Device& device, const Spec& spec);

  [[nodiscard]] const Spec& spec() const { return spec_; }
  [[nodiscard]] const PeerTicket& ticket() const { return own_.ticket; }
  // Takes every rank's ticket, in order.
  void connect(std::span<const PeerTicket> tickets);
  [[nodiscard]] bool is_connected() const { return !peers_.empty(); }
  [[nodiscard]] void* address() const { return own_.memory.get(); }

  // Waits for the stream, and throws if a rank has ever failed to arrive.
  void check(Stream stream) const;

 private:
  void write(std::size_t offset, const void* bytes, std::size_t size) const;

  Device& device_;
  Spec spec_;
  PeerMemory own_;
  std::vector<std::shared_ptr<void>> peers_;
};

}  // namespace tb
