#include "runtime/launch/rank_group.hpp"

#include "kernels/primitives/group_layout.h"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb {

int ranks_of(const Problem& problem) {
  const Definition& definition = problem.definition();
  if (!find_named(definition.args, group_argument) || !find_named(definition.options, "ranks")) return 0;
  return static_cast<int>(option_of(definition, problem.shape(), "ranks").integer());
}

std::size_t staged_bytes(const Problem& problem) {
  return problem.placed(problem.definition().args.front()).bytes;
}

RankGroup::RankGroup(Device& device, const Spec& spec) : device_(device), spec_(spec) {
  if (spec.ranks < 2 || spec.ranks > most_ranks)
    reject("ranks is {}, and a group has 2 to {}", spec.ranks, most_ranks);
  if (spec.rank < 0 || spec.rank >= spec.ranks)
    reject("rank is {}, and must be 0 to {}", spec.rank, spec.ranks - 1);
  if (spec.most_bytes > std::size_t{1} << 40)
    reject("max_bytes is {}, more than a device has", spec.most_bytes);
  const std::size_t staging = (spec.most_bytes / alignof(Exchange) + 2) * alignof(Exchange);
  own_ = allocate_peer_memory(device.info().backend, sizeof(Exchange) + 2 * staging);
  // Before the ticket leaves, since a peer may then signal at any time.
  const Exchange fresh{
      .rank = static_cast<unsigned>(spec.rank),
      .patience_us = static_cast<unsigned long long>(std::chrono::microseconds{spec.patience}.count()),
      .staging_bytes = staging};
  write(0, &fresh, sizeof fresh);
}

void RankGroup::connect(std::span<const PeerTicket> tickets) {
  if (is_connected()) reject("the ranks are connected already");
  std::vector<std::shared_ptr<void>> peers;
  std::array<void*, most_ranks> addresses{};
  for (int rank = 0; rank < spec_.ranks; ++rank) {
    peers.push_back(rank == spec_.rank ? own_.memory
                                       : reach_peer_memory(device_.info().backend, tickets[rank]));
    addresses.at(rank) = peers.back().get();
  }
  write(offsetof(Exchange, peers), addresses.data(), sizeof addresses);
  peers_ = std::move(peers);
}

void RankGroup::check(Stream stream) const {
  unsigned missing = 0;
  device_.synchronize(stream);
  device_.copy(&missing, &static_cast<Exchange*>(address())->missing, sizeof missing,
               Device::Direction::to_host, stream);
  if (missing == 0) return;
  fail(ErrorKind::device,
       "rank {} waited about {} ms for rank {}, which did not arrive; the outputs since then are NaN",
       spec_.rank, spec_.patience.count(), missing - 1);
}

void RankGroup::write(std::size_t offset, const void* bytes, std::size_t size) const {
  device_.copy(static_cast<std::byte*>(address()) + offset, bytes, size, Device::Direction::to_device, {});
}

}  // namespace tb
