#include "tuner/session/lane.hpp"

#include <algorithm>

namespace tb {
namespace {

using Entry = History::Entry;

// Trials are short and are taken at different temperatures, so those this close to the best meet it again.
constexpr double challenge_margin = 1.08;
constexpr std::size_t most_challengers = 3;
constexpr std::size_t most_failures_shown = 20;

class Visitor {
 public:
  Visitor(Context& context, DeviceWorker& device, Visit& visit)
      : context_(context), device_(device), visit_(visit), task_(*visit.task), history_(visit.history) {}

  void run() {
    begin();
    run_batch();
    const Entry* winner = settle();
    if (visit_.is_last && visit_.batch.empty() && history_.winner && !history_.trials.empty() &&
        history_.ranked().empty())
      throw ShapeFailed{ErrorKind::failure,
                        "every config now fails, so it keeps its winner from before the change"};
    if (winner == nullptr) return;
    const bool is_general =
        serves_others(winner->candidate) && !visit_.problem.bakes_shape(winner->candidate.config);
    keep_general(is_general);
    if (!visit_.ends_search) return;
    history_.winner->searched = search_id(*task_.op, *task_.model, context_.settings);
    context_.shared_database.write([&](Database& database) { database.put(*history_.winner); });
  }

 private:
  void begin() {
    const Essentials& essentials = visit_.essentials;
    if (const auto failure = essentials.failure()) {
      const bool too_large = essentials.reference.refusal || essentials.plain.refusal;
      throw ShapeFailed{too_large ? ErrorKind::out_of_memory : ErrorKind::failure, *failure};
    }
    context_.shared_database.write([&](Database& database) { essentials.store(database); });
    StageRequest stage{task_.key, essentials.reference.entrant(context_.shared_database), {}};
    if (essentials.prepare) stage.prepare.push_back(essentials.prepare->entrant(context_.shared_database));
    device_.set_stage(std::move(stage));
  }

  void run_batch() {
    std::vector<Candidate>& batch = visit_.batch;
    if (task_.model->info.backend == Backend::cpu) {  // the compilers would disturb the timings
      for (const Candidate& candidate : batch) static_cast<void>(candidate.build());
      for (const auto& list : visit_.generals) {
        if (!list.empty()) static_cast<void>(list.front().build());
      }
    }
    while (!batch.empty() && !context_.out_of_time()) {
      // The first, which is the old winner if there is one, sets the pace that losers are dropped by.
      auto next = history_.trials.empty() ? batch.begin() : std::ranges::find_if(batch, &Candidate::is_built);
      if (next == batch.end()) next = batch.begin();
      const auto ranked = history_.ranked();
      record(*next, try_out(*next, ranked.empty() ? 0 : *ranked.front()->row.us));
      batch.erase(next);
    }
  }

  Outcome try_out(const Candidate& candidate, double best_us) {
    const Build& build = candidate.build();
    if (build.status != status::ok) return {std::string{build.status}, build.message, {}};
    checked_.insert(candidate.config_row.id);
    return device_.ask(
        TrialRequest{candidate.entrant(context_.shared_database), best_us, context_.settings.must_repeat});
  }

  // `overrules` is for a config that had passed against an earlier reference.
  void record(const Candidate& candidate, const Outcome& outcome, bool overrules = false) {
    const bool passed = outcome.status == status::ok;
    const bool built = candidate.build().status == status::ok;
    const bool by_reference = overrules || outcome.status == status::wrong_result;
    const TrialRow row{
        .device = task_.model->row.id,
        .op = task_.op->row.op,
        .shape = task_.key,
        .config = candidate.config_row.id,
        .fingerprint = by_reference ? history_.with_reference(candidate) : candidate.fingerprint,
        .kernel = built ? candidate.kernel.id : "",
        .status = outcome.status,
        .us = passed ? std::optional{outcome.time.us} : std::nullopt,
        .spread = passed ? std::optional{outcome.time.spread} : std::nullopt,
        .message = outcome.message,
        .at = timestamp()};
    // Until a final round has been run, the best trial stands in, so that a stop loses nothing.
    auto& winner = history_.winner;
    const bool leads =
        passed && (!winner || !winner->us || (winner->at == 0 && *row.us < *winner->us && !pinned()));
    if (leads) crown(candidate, {.us = row.us, .spread = row.spread});
    const bool dethroned = !passed && overrules && winner && history_.winner_config_id == row.config;
    context_.shared_database.write([&](Database& database) {
      database.add(candidate.config_row);
      if (built) database.add(candidate.kernel);
      database.add(row);
      if (leads) database.put(*winner);
      if (dethroned)
        database.remove<WinnerRow>("WHERE device = ? AND op = ? AND shape = ?", row.device, row.op,
                                   row.shape);
    });
    if (dethroned) winner.reset();
    ++context_.trials;
    if (!passed && ++context_.failed_trials <= most_failures_shown) {
      context_.console.note(fmt::format("{}: {}: {}: {}", task_.label(), candidate.name(), row.status,
                                        first_error(row.message)));
    }
    const auto earlier = std::ranges::find_if(
        history_.trials, [&](const Entry& entry) { return entry.row.config == row.config; });
    if (earlier != history_.trials.end()) {
      earlier->row = row;
    } else {
      history_.trials.push_back({candidate, row});
    }
  }

  // Takes the figures from `row`.
  void crown(const Candidate& candidate, WinnerRow row) {
    row.device = task_.model->row.id;
    row.op = task_.op->row.op;
    row.shape = task_.key;
    row.kernel = candidate.kernel.id;
    row.fingerprint = history_.with_reference(candidate);
    if (row.driver == 0) row.driver = device_.driver();
    history_.winner = std::move(row);
    history_.winner_config_id = candidate.config_row.id;
  }

  [[nodiscard]] const Entry* pinned() const {
    const auto id = context_.bans_and_pins.pinned(task_.op->row.op, task_.key);
    const Entry* entry = id ? history_.find(*id) : nullptr;
    return entry != nullptr && entry->row.status == status::ok ? entry : nullptr;
  }

  // The incumbent, if there is one, comes first, and so keeps its place in a tie.
  [[nodiscard]] std::vector<const Entry*> finalists() const {
    if (const Entry* pin = pinned()) return {pin};
    const Entry* incumbent = history_.incumbent();
    std::vector<const Entry*> chosen;
    if (incumbent != nullptr) chosen.push_back(incumbent);
    const auto ranked = history_.ranked();
    std::size_t challengers = 0;
    for (const Entry* entry : ranked) {
      const bool has_met =
          incumbent != nullptr && (entry == incumbent || entry->row.at <= history_.winner->at);
      const bool is_close =
          challengers < most_challengers && *entry->row.us <= challenge_margin * *ranked.front()->row.us;
      const bool is_stored_winner = history_.winner && entry->row.config == history_.winner_config_id;
      if (has_met || !(is_close || is_stored_winner)) continue;
      chosen.push_back(entry);
      ++challengers;
    }
    return chosen;
  }

  // One that passed in an earlier visit may have done so against another reference.
  bool still_passes(const Entry& entry) {
    if (&entry == history_.incumbent() || checked_.contains(entry.row.config)) return true;
    Candidate candidate = entry.candidate;
    const Outcome outcome = try_out(candidate.submit(context_.compilers), TrialRequest::check_only);
    if (outcome.status != status::ok) record(candidate, outcome, true);
    return outcome.status == status::ok;
  }

  // Returns the winner's trial, or null if none passed or the round failed.
  const Entry* settle() {
    std::vector<const Entry*> entrants = finalists();
    while (!std::ranges::all_of(entrants, [&](const Entry* entry) { return still_passes(*entry); }))
      entrants = finalists();
    if (entrants.empty()) return nullptr;
    const Entry* winner = entrants.front();
    if (entrants.size() > 1 || winner != history_.incumbent()) {
      winner = run_finals(entrants);
    } else if (history_.winner->kernel != winner->candidate.kernel.id) {
      crown(winner->candidate, *history_.winner);  // the same code and launch, under an edited definition
    } else {
      return winner;
    }
    if (winner == nullptr) return nullptr;
    context_.shared_database.write([&](Database& database) {
      winner->candidate.store(database);
      database.put(*history_.winner);
    });
    return winner;
  }

  const Entry* run_finals(std::vector<const Entry*> entrants) {
    const std::size_t eligible = entrants.size();
    const Entry* untuned = history_.find(visit_.default_config);
    if (untuned != nullptr && untuned->row.status != status::ok) untuned = nullptr;
    if (untuned != nullptr && std::ranges::count(entrants, untuned) == 0 && still_passes(*untuned))
      entrants.push_back(untuned);
    FinalsRequest request;
    for (const Entry* entry : entrants)
      request.entrants.push_back(entry->candidate.entrant(context_.shared_database));
    const auto reply = device_.ask(std::move(request));
    if (!reply) return nullptr;

    const auto& times = reply->times;
    const auto end =
        pinned() != nullptr ? times.begin() + static_cast<std::ptrdiff_t>(eligible) : times.end();
    const auto best = std::ranges::min_element(times.begin(), end, {}, &Measurement::us);
    const Entry* winner = entrants[static_cast<std::size_t>(best - times.begin())];
    WinnerRow row{.us = best->us, .spread = best->spread, .at = timestamp()};
    if (reply->vendor_us > 0) row.vendor_us = reply->vendor_us;
    for (std::size_t index = 0; index < entrants.size(); ++index) {
      if (entrants[index] == untuned) row.default_us = times[index].us;
    }
    crown(winner->candidate, std::move(row));
    return winner;
  }

  // Checks a kernel on ragged shapes, once for all the shapes that share it.
  bool serves_others(const Candidate& candidate) {
    KernelRow row = context_.shared_database.read([&](const Database& database) {
      return database.find<KernelRow>(candidate.kernel.id).value_or(candidate.kernel);
    });
    if (row.ragged != ragged::unchecked) return row.ragged == ragged::passed;
    const Outcome outcome = device_.ask(RaggedRequest{candidate.entrant(context_.shared_database)});
    if (outcome.status.empty()) return false;
    row.ragged = outcome.status == status::ok ? ragged::passed : ragged::failed;
    row.message = outcome.message;
    context_.shared_database.write([&](Database& database) {
      database.add(candidate.config_row);
      database.put(row);
    });
    if (row.ragged == ragged::passed) return true;
    context_.console.note(fmt::format("warning: {} will serve only the shapes that it was tuned for: {}: {}",
                                      candidate.name(), outcome.status, first_error(outcome.message)));
    return false;
  }

  void keep_general(bool winner_is_general) {
    const auto keep = [&](Candidate candidate) {
      const Entry* trial = history_.find(candidate.config_row.id);
      if (trial != nullptr && trial->row.status != status::ok) return false;
      if (visit_.problem.bakes_shape(candidate.config)) return false;
      if (candidate.submit(context_.compilers).build().status != status::ok || !serves_others(candidate))
        return false;
      context_.shared_database.write(
          [&](Database& database) { store_fallback(database, candidate, role::general); });
      return true;
    };
    for (const auto& list : visit_.generals) std::ranges::find_if(list, keep);
    if (winner_is_general || !visit_.is_last) return;
    auto ranked = history_.ranked();
    ranked.resize(std::min<std::size_t>(ranked.size(), 32));
    std::ranges::find_if(ranked, [&](const Entry* entry) { return keep(entry->candidate); });
  }

  Context& context_;
  DeviceWorker& device_;
  Visit& visit_;
  const Task& task_;
  History& history_;
  std::set<std::string> checked_;  // the configs that this visit has run
};

}  // namespace

void carry_out(Context& context, DeviceWorker& device, Visit& visit) {
  Visitor{context, device, visit}.run();
}

}  // namespace tb
