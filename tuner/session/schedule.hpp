// Hands out batches to the devices of one model as they become free. Every shape gets a first batch, the
// cheapest first, before any gets a second; after that, the next goes where `calls` times the time likely
// to be saved is largest.
#pragma once

#include <condition_variable>
#include <list>
#include <queue>

#include "spaces/support/error.hpp"
#include "tuner/session/batch.hpp"

namespace tb {

class Schedule {
 public:
  struct Standing {
    Task task;
    bool has_winner = false;
    bool finished = false;
    std::string failure;  // why it was skipped
    ErrorKind failure_kind = ErrorKind::failure;
    bool had_close_final = false;
    std::size_t trials = 0;
    BatchPlan plan;
    std::optional<std::size_t> device;  // that ran its last batch, and so still has its reference's outputs
  };
  struct Ticket {
    Standing* standing = nullptr;
    std::future<Batch> batch;
  };
  struct Tally {
    std::size_t shapes = 0;
    std::size_t with_winner = 0;
    std::size_t finished = 0;
    double work = 0;
    double work_done = 0;
  };

  Schedule(Context& context, Precedents& precedents, std::size_t devices);

  // While no device is running.
  void add(std::vector<Task> tasks);
  // Likewise. Gives each shape that was asked for, and whose search has ended, one closer final. False if all
  // have had theirs.
  bool add_close_finals();

  // Waits while other devices' batches may lead to more. Empty when all is done, or the time is up.
  std::optional<Ticket> next(std::size_t device);
  // Each ticket ends in one of these.
  void ran(Standing& standing, const Batch& batch, std::size_t device);
  void skip(Standing& standing, ErrorKind kind, std::string why);
  void put_back(Standing& standing);

  [[nodiscard]] Tally tally();
  [[nodiscard]] const std::deque<Standing>& standings() const { return standings_; }

 private:
  struct Waiting {
    bool first_batch = false;
    double urgency = 0;
    Standing* standing = nullptr;
    friend bool operator<(const Waiting& a, const Waiting& b) {
      return std::tie(a.first_batch, a.urgency, b.standing) < std::tie(b.first_batch, b.urgency, a.standing);
    }
  };
  void enqueue(Standing& standing, double likely_saving_us);
  void plan_ahead();
  void count(const Standing& standing, int sign);

  Context& context_;
  Precedents& precedents_;
  std::size_t devices_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Standing> standings_;
  std::priority_queue<Waiting> waiting_;
  std::list<Ticket> planned_;
  std::size_t running_ = 0;
  Tally tally_;
};

}  // namespace tb
