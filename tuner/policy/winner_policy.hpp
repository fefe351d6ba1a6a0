// Who wins a shape. Tuning, bans, pins and merging all ask here, and nothing here touches a device, a file
// or a clock.
//
// A banned config never wins, and a pinned one wins wherever it has passed. Otherwise the fastest of a final
// round wins. Trials are short and are taken at different temperatures, so they only say who is in that
// round, and who stands in until it has been run.
//
// Our own kernels and the algorithms of vendors' libraries have standings of their own, so that a shape
// always has a winner that needs no library. An algorithm goes before that winner if it has beaten it, or is
// pinned. For lone calls among other people's kernels, another of ours may go before it too.
// For an engine, the last word goes to the time of the whole layer; see session/chain_round.hpp.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "db/bans_and_pins.hpp"

namespace tb {

using TrialList = std::vector<const TrialRow*>;

// What is known of one shape on one device.
struct Standings {
  TrialList trials;  // the latest of each config that is not banned
  const WinnerRow* winner = nullptr;
  std::string winner_config;
  bool winner_is_current = false;  // its code, launch and check are still those that it won with
  std::optional<std::string> pinned;

  // The trials that passed, fastest first.
  [[nodiscard]] TrialList ranked() const;
  // These are null unless the config has passed.
  [[nodiscard]] const TrialRow* pin() const;
  [[nodiscard]] const TrialRow* incumbent() const;  // the winner's, if it won a round and is current
};

// Whether a new trial becomes the winner until the final round, so that a stopped run loses nothing.
bool stands_in(const Standings& standings, const TrialRow& trial);

// Who meets in the next final round. The incumbent comes first, and so keeps its place in a tie. If it is
// alone, no round is needed.
TrialList finalists(const Standings& standings);

// The position of a round's winner. `us` has the times of `finalists`, and then perhaps those of candidates
// that were timed only for comparison. Those may win too, unless there is a pin.
std::size_t winner_of_round(const Standings& standings, std::span<const double> us, std::size_t finalists);

// Who meets in a closer final: the incumbent, and more of those that came close, whether it has met them or
// not. Empty without an incumbent.
TrialList close_finalists(const Standings& standings);

constexpr double longest_lone_us = 500;  // overlap saves a few microseconds, which is a hundredth of this

// Who is timed beside a foreign kernel, the incumbent first. Kernels of one kind tend to lose the same there,
// so the fastest of each other kind goes before the runners-up. Empty without an incumbent, or if its
// launches are too long for their neighbours to matter.
using KindOf = std::function<std::string(const TrialRow&)>;
TrialList lone_finalists(const Standings& standings, const KindOf& kind_of);

// Who is timed in a layer's chain: more of them, chosen in the same way. Empty only without an incumbent.
TrialList chain_finalists(const Standings& standings, const KindOf& kind_of);

// The position of the one that lone calls launch, by those times. It is 0 unless another is clearly faster.
std::size_t lone_winner_of_round(std::span<const double> us);

// What bans and pins make of a stored winner.
struct Succession {
  const TrialRow* successor = nullptr;
  bool is_removed = false;     // it is banned, and nothing else has passed
  bool pin_must_wait = false;  // the pinned config has not passed here
};
Succession apply_rules(const Standings& standings, bool winner_is_banned);

// Whether it won a round that rules from that time on had no part in.
inline bool won_before(const WinnerRow& winner, std::int64_t time) {
  return winner.at != 0 && winner.at < time;
}

// The trial that takes the winner's place when the rules on a config, which began at `ruled_since`, are
// lifted. Null if the winner stays.
const TrialRow* successor_after_lifting(const Standings& standings, std::int64_t ruled_since);

// Of two files' winners for one shape, that with the lesser rank is kept.
std::tuple<bool, bool, bool, bool, double> merge_rank(const WinnerRow& winner, const std::string& config,
                                                      const BansAndPins& rules);

// The algorithms that meet our winner: the closest to the best, the holder, and the library's default, which
// is the one tried first. None that is far behind our best trial is among them.
TrialList library_finalists(const Standings& own, const Standings& library);

// Whether they need a round although our own winner has no challenger.
bool library_needs_round(const Standings& own, const Standings& library, bool search_ends);

// The position of the library finalist that goes before our winner. `apart` are their times with another
// kernel after each launch, as `own_us` is, and `together` those back to back.
std::optional<std::size_t> library_winner_of_round(const Standings& library, const TrialList& round,
                                                   double own_us, std::span<const double> apart,
                                                   std::span<const double> together);

// The algorithm that goes before our winner by the trials alone, after a change of rules. Null if none does.
const TrialRow* library_successor(const Standings& own, const Standings& library);

// Whether a stored library winner stays, after a merge or a change of rules.
bool library_winner_stands(const Standings& own, const Standings& library, bool is_banned);

}  // namespace tb
