// Judges a collective: one TrialRunner for each rank, each on a thread of its own. They meet before every
// timed launch and share the slowest rank's times after it, so all take the same decisions and stay in step.
#pragma once

#include <condition_variable>
#include <mutex>

#include "runtime/launch/rank_group.hpp"
#include "tuner/worker/trial_runner.hpp"

namespace tb {

class RankTeam {
 public:
  // The devices of `ranks` ranks: the aligned run of that many that holds `own`, or else `own` for all.
  static std::vector<int> devices_for(Backend backend, int own, int ranks);

  RankTeam(Backend backend, std::vector<int> devices, std::string_view harness_code, std::size_t most_bytes);
  RankTeam(const RankTeam&) = delete;
  ~RankTeam();

  [[nodiscard]] const std::vector<int>& devices() const { return devices_; }

  // The first rank's failure, or else rank 0's reply.
  template <class Request>
  typename Request::Reply judge(const Request& request, const TrialRunner::Progress& progress) {
    std::vector<std::optional<typename Request::Reply>> replies(ranks_.size());
    on_every_rank([&](std::size_t rank) {
      replies[rank] =
          ranks_[rank].runner->judge(request, rank == 0 ? progress : TrialRunner::Progress{[] {}});
    });
    if constexpr (std::is_same_v<typename Request::Reply, Outcome>) {
      for (std::size_t rank = 0; rank < replies.size(); ++rank) {
        if (replies[rank] && !replies[rank]->message.empty())
          return {replies[rank]->status, "rank " + std::to_string(rank) + ": " + replies[rank]->message, {}};
      }
    }
    return replies.front().value();
  }

 private:
  struct Rank {
    Device* device = nullptr;
    std::unique_ptr<RankGroup> group;
    std::unique_ptr<TrialRunner> runner;
  };

  // Throws the first rank's exception.
  void on_every_rank(const std::function<void(std::size_t rank)>& body);
  // Waits for all ranks, and gives the largest of each of their values.
  std::vector<double> meet(const std::vector<double>& values);

  Backend backend_;
  std::vector<int> devices_;
  std::vector<Rank> ranks_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t arrived_ = 0;
  std::size_t meetings_ = 0;
  bool one_has_left_ = false;
  std::vector<double> gathering_, agreed_;
};

}  // namespace tb
