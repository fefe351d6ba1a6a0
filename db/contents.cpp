#include "db/contents.hpp"

#include <algorithm>

namespace tb {
namespace {

template <class Row>
const Row& fetch(const Database& database, ById<Row>& rows, const std::string& id) {
  auto found = rows.find(id);
  if (found == rows.end()) found = rows.emplace(id, database.get<Row>(id)).first;
  return found->second;
}

bool stands(const LoneWinnerRow& lone, const WinnerRow& winner, const Database& database,
            const BansAndPins& rules) {
  return winner.lone_us && !winner.is_stale() && lone.at == winner.at &&
         !rules.pinned(winner.op, winner.shape) &&
         !rules.bans(winner.shape, database.get<KernelRow>(lone.kernel).config);
}

}  // namespace

const BaselineRow* Contents::baseline(const WinnerRow& winner) const {
  const auto key = [](const auto& row) { return std::tie(row.device, row.op, row.shape, row.kernel); };
  const auto found = std::ranges::lower_bound(baselines, key(winner), {}, key);
  return found != baselines.end() && key(*found) == key(winner) ? &*found : nullptr;
}

std::optional<LoneWinnerRow> lone_winner(const Database& database, const WinnerRow& winner,
                                         const BansAndPins& rules) {
  if (!winner.lone_us) return std::nullopt;
  const auto lone = database.find<LoneWinnerRow>(winner.device, winner.op, winner.shape);
  return lone && stands(*lone, winner, database, rules) ? lone : std::nullopt;
}

Contents read_contents(const Database& database, bool self_contained) {
  const Transaction snapshot = database.transaction(Database::Access::read);
  // A row that is looked up by its key is missed if it is gone; one of these would be lost in silence.
  for (const auto table :
       {WinnerRow::table, LibraryWinnerRow::table, LoneWinnerRow::table, FallbackRow::table, RuleRow::table})
    database.check_pages(table);
  Contents contents{.name = database.name(),
                    .winners = database.all<WinnerRow>("ORDER BY device, op, shape"),
                    .fallbacks = database.all<FallbackRow>("ORDER BY device, op, options, role, kernel"),
                    .rules = BansAndPins{database.all<RuleRow>("ORDER BY op, shape, config")},
                    .baselines = database.all<BaselineRow>("ORDER BY device, op, shape, kernel")};
  const auto fetch_referred = [&](const auto& row) {
    fetch(database, contents.devices, row.device);
    if (contents.kernels.contains(row.kernel)) return;
    const KernelRow& kernel = fetch(database, contents.kernels, row.kernel);
    fetch(database, contents.definitions, kernel.definition);
    fetch(database, contents.configs, kernel.config);
    fetch(database, contents.code, kernel.code);
  };
  for (const WinnerRow& winner : contents.winners) fetch_referred(winner);
  for (LoneWinnerRow& lone : database.all<LoneWinnerRow>("ORDER BY device, op, shape")) {
    const WinnerRow* winner = beside(lone, contents.winners);
    if (winner != nullptr && stands(lone, *winner, database, contents.rules))
      fetch_referred(contents.lone_winners.emplace_back(std::move(lone)));
  }
  if (!self_contained)
    contents.library_winners = database.all<LibraryWinnerRow>("ORDER BY device, op, shape");
  for (const WinnerRow& winner : contents.library_winners) fetch_referred(winner);
  for (const FallbackRow& fallback : contents.fallbacks) fetch_referred(fallback);
  return contents;
}

}  // namespace tb
