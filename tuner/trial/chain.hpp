// Chooses among the configs of calls that follow each other, as those of a model's layer do. A kernel that is
// fastest after itself may leave the next no room to start early, so only the whole chain's time counts.
#pragma once

#include "tuner/trial/timing.hpp"

namespace tb {

// One shape of a chain. Its first launcher is the one in use.
struct Link {
  const Rotation* rotation = nullptr;
  std::vector<Launcher> launchers;
};

struct ChainChoice {
  std::vector<std::size_t> chosen;  // a launcher for each link
  double before_us = 0, after_us = 0;
};

// Gives the time of each of some choices, measured in turns.
using ChainTimer = std::function<std::vector<double>(const std::vector<std::vector<std::size_t>>&)>;

// `order` lists the links as they run, and may name one twice. Both must outlive the timer.
ChainTimer chain_timer(std::span<const Link> links, std::span<const std::size_t> order);

// Changes one link at a time, while that shortens the chain. `counts` are the links' numbers of launchers.
// Two kernels overlap only if both leave room, which no single change finds, so it also starts from `roomy`.
ChainChoice choose_in_chain(std::span<const std::size_t> counts, const std::vector<std::size_t>& roomy,
                            const ChainTimer& time);

}  // namespace tb
