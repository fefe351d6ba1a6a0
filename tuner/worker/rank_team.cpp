#include "tuner/worker/rank_team.hpp"

#include <future>

namespace tb {
namespace {

constexpr std::chrono::seconds patience{10};

struct LeftAlone {};  // another rank has its answer, and will come to no more meetings

}  // namespace

std::vector<int> RankTeam::devices_for(Backend backend, int own, int ranks) {
  const int first = own / ranks * ranks;
  std::vector<int> devices(static_cast<std::size_t>(ranks), own);
  for (int rank = 0; rank < ranks && first + ranks <= count_devices(backend); ++rank)
    devices[rank] = first + rank;
  return devices;
}

RankTeam::RankTeam(Backend backend, std::vector<int> devices, std::string_view harness_code,
                   std::size_t most_bytes)
    : backend_(backend), devices_(std::move(devices)), ranks_(devices_.size()) {
  std::vector<PeerTicket> tickets(ranks_.size());
  on_every_rank([&](std::size_t index) {
    Rank& rank = ranks_[index];
    rank.device = &device_for_rank(backend_, devices_[index], static_cast<int>(index));
    rank.group = std::make_unique<RankGroup>(
        *rank.device,
        RankGroup::Spec{static_cast<int>(index), static_cast<int>(ranks_.size()), most_bytes, patience});
    tickets[index] = rank.group->ticket();
  });
  on_every_rank([&](std::size_t index) {
    Rank& rank = ranks_[index];
    rank.group->connect(tickets);
    rank.runner = std::make_unique<TrialRunner>(
        *rank.device, harness_code,
        Company{rank.group.get(), [this](const auto& values) { return meet(values); }});
  });
}

RankTeam::~RankTeam() {
  try {
    on_every_rank([&](std::size_t index) {
      ranks_[index].runner.reset();
      ranks_[index].group.reset();
    });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a broken device frees nothing
  }
}

void RankTeam::on_every_rank(const std::function<void(std::size_t)>& body) {
  one_has_left_ = false;
  arrived_ = 0;
  gathering_.clear();
  std::vector<std::future<void>> threads;
  threads.reserve(ranks_.size());
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    threads.push_back(std::async(std::launch::async, [&, rank] {
      const std::shared_ptr<void> leave{nullptr, [this](void*) {
                                          const std::scoped_lock lock{mutex_};
                                          one_has_left_ = true;
                                          changed_.notify_all();
                                        }};
      open_device(backend_, devices_[rank]);
      try {
        body(rank);
      } catch (const LeftAlone&) {  // NOLINT(bugprone-empty-catch)
      }
    }));
  }
  for (auto& thread : threads) thread.wait();
  for (auto& thread : threads) thread.get();
}

std::vector<double> RankTeam::meet(const std::vector<double>& values) {
  std::unique_lock lock{mutex_};
  gathering_.resize(values.size());
  for (std::size_t index = 0; index < values.size(); ++index)
    gathering_[index] = std::max(gathering_[index], values[index]);
  const std::size_t meeting = meetings_;
  if (++arrived_ == ranks_.size()) {
    agreed_ = std::exchange(gathering_, {});
    arrived_ = 0;
    ++meetings_;
    changed_.notify_all();
  }
  changed_.wait(lock, [&] { return meetings_ != meeting || one_has_left_; });
  if (meetings_ == meeting) throw LeftAlone{};
  return agreed_;
}

}  // namespace tb
