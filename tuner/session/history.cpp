#include "tuner/session/history.hpp"

#include <algorithm>
#include <cmath>

#include "spaces/support/hash.hpp"

namespace tb {

std::optional<Config> stored_config(const Database& database, const Definition& definition,
                                    const std::string& id) {
  const auto row = database.get<ConfigRow>(id);
  auto config = find_config(definition, row.variant, row.params);
  return config && definition.variants[config->variant].is_library() ? std::nullopt : config;
}

History::History(Context& context, const Task& task, const Problem& problem, const Candidate& reference,
                 Of kind)
    : reference_code(reference.kernel.code), pinned(context.bans_and_pins.pinned(task.op->row.op, task.key)) {
  const Definition& definition = task.definition();
  std::map<std::string, std::vector<TrialRow>> by_config;
  std::map<std::string, ConfigRow> configs;
  context.shared_database.read([&](const Database& database) {
    database.scan<TrialRow>([&](TrialRow& row) { by_config[row.config].push_back(std::move(row)); },
                            "WHERE device = ? AND op = ? AND shape = ?", task.model->row.id, definition.name,
                            task.key);
    for (const TrialRow& row : context.unstored) {
      if (row.device == task.model->row.id && row.op == definition.name && row.shape == task.key)
        by_config[row.config].push_back(row);
    }
    for (const auto& [id, rows] : by_config) configs[id] = database.get<ConfigRow>(id);
    if (kind == Of::own_kernels)
      winner = database.find<WinnerRow>(task.model->row.id, definition.name, task.key);
    if (kind == Of::libraries)
      winner = database.find<LibraryWinnerRow>(task.model->row.id, definition.name, task.key);
    if (!winner) return;
    winner_config_id = database.get<KernelRow>(winner->kernel).config;
    winner_config = stored_config(database, definition, winner_config_id);
  });

  for (auto& [id, rows] : by_config) {
    const auto variant = definition.find_variant(configs[id].variant);
    if (!variant || definition.variants[*variant].is_library() != (kind == Of::libraries)) continue;
    auto config = find_config(definition, configs[id].variant, configs[id].params);
    if (!config || !problem.admits(*config) || context.bans_and_pins.bans(task.key, id)) continue;
    Candidate candidate{task, problem, *config, context.settings.must_repeat};
    auto row = std::ranges::find(rows, with_reference(candidate), &TrialRow::fingerprint);
    if (row == rows.end()) row = std::ranges::find(rows, candidate.fingerprint, &TrialRow::fingerprint);
    if (row != rows.end()) {
      trials.push_back({std::move(candidate), std::move(*row)});
    } else {
      stale.push_back({std::move(*config), std::ranges::max(rows, {}, &TrialRow::at).us});
    }
  }
  std::ranges::sort(trials, {}, [](const Entry& entry) { return entry.row.at; });
  std::ranges::stable_sort(stale, {}, [](const Observation& trial) { return trial.us.value_or(HUGE_VAL); });
}

std::string History::with_reference(const Candidate& candidate) const {
  return hash_id({candidate.fingerprint, reference_code});
}

const History::Entry* History::find(std::string_view config_id) const {
  const auto entry =
      std::ranges::find_if(trials, [&](const Entry& each) { return each.row.config == config_id; });
  return entry == trials.end() ? nullptr : &*entry;
}

void History::add(const Candidate& candidate, const TrialRow& row) {
  const auto earlier =
      std::ranges::find_if(trials, [&](const Entry& each) { return each.row.config == row.config; });
  if (earlier != trials.end()) {
    earlier->row = row;
  } else {
    trials.push_back({candidate, row});
  }
}

void History::set_winner(const Candidate& candidate, WinnerRow row) {
  winner = std::move(row);
  winner_config_id = candidate.config_row.id;
}

Standings History::standings() const {
  Standings standings{
      .winner = winner ? &*winner : nullptr, .winner_config = winner_config_id, .pinned = pinned};
  for (const Entry& entry : trials) standings.trials.push_back(&entry.row);
  const Entry* entry = winner ? find(winner_config_id) : nullptr;
  standings.winner_is_current =
      entry != nullptr && !winner->is_stale() && winner->fingerprint == with_reference(entry->candidate);
  return standings;
}

}  // namespace tb
