// What a database offers to launch, read from one snapshot: the winners and fallbacks, and every row that
// they refer to. Trials and the losers' code stay on disk.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "db/bans_and_pins.hpp"
#include "db/database.hpp"

namespace tb {

template <class Row>
using ById = std::map<std::string, Row, std::less<>>;

struct Contents {
  std::string name;
  std::vector<WinnerRow> winners;                 // by device, op and shape
  std::vector<LibraryWinnerRow> library_winners;  // likewise; each has one of `winners` beside it
  std::vector<LoneWinnerRow> lone_winners;        // likewise
  std::vector<FallbackRow> fallbacks;
  ById<DeviceRow> devices;
  ById<KernelRow> kernels;
  ById<DefinitionRow> definitions;
  ById<ConfigRow> configs;
  ById<CodeRow> code;
  BansAndPins rules;
  std::vector<BaselineRow> baselines;  // by their key

  // Null unless this winner was timed against an engine.
  [[nodiscard]] const BaselineRow* baseline(const WinnerRow& winner) const;
};

// Of rows that are sorted by their key, that of the winner's device and shape; null if there is none.
template <class Row>
const WinnerRow* beside(const WinnerRow& winner, const std::vector<Row>& rows) {
  const auto key = [](const WinnerRow& row) { return std::tie(row.device, row.op, row.shape); };
  const auto found = std::ranges::lower_bound(rows, key(winner), {}, key);
  return found != rows.end() && key(*found) == key(winner) ? &*found : nullptr;
}

// The kernel that lone calls launch in this winner's place, if there is one. It goes when the winner is
// replaced or becomes stale, and gives way to a ban or a pin.
std::optional<LoneWinnerRow> lone_winner(const Database& database, const WinnerRow& winner,
                                         const BansAndPins& rules);

// `self_contained` leaves out the library winners.
Contents read_contents(const Database& database, bool self_contained = false);

}  // namespace tb
