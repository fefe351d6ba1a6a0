// Finds the kernels that may serve shapes besides those that they were tuned for.
#include <algorithm>

#include "tuner/session/batch_run.hpp"

namespace tb {
namespace {

enum class Ragged : std::uint8_t { passed, failed, admits_none };

// Checks a kernel on ragged shapes, once for all the shapes that share it.
Ragged check_ragged(BatchRun& run, const Candidate& candidate) {
  SharedDatabase& shared_database = run.context.shared_database;
  KernelRow row = shared_database.read([&](const Database& database) {
    return database.find<KernelRow>(candidate.kernel.id).value_or(candidate.kernel);
  });
  if (row.ragged != ragged::unchecked) return row.ragged == ragged::passed ? Ragged::passed : Ragged::failed;
  const Outcome outcome = run.device.ask(RaggedRequest{candidate.code(shared_database)});
  if (outcome.status.empty()) return Ragged::admits_none;
  if (outcome.status == machine_failed) return Ragged::failed;
  row.ragged = outcome.status == status::ok ? ragged::passed : ragged::failed;
  row.message = outcome.message;
  shared_database.write([&](Database& database) {
    database.add(candidate.config_row);
    database.put(row);
  });
  if (row.ragged == ragged::passed) return Ragged::passed;
  run.context.console.note(fmt::format("warning: {} will serve only the shapes that it was tuned for: {}: {}",
                                       candidate.name(), outcome.status, first_error(outcome.message)));
  return Ragged::failed;
}

bool serves_others(BatchRun& run, const Candidate& candidate) {
  return check_ragged(run, candidate) == Ragged::passed;
}

}  // namespace

bool keep_as_fallback(BatchRun& run, Candidate candidate, std::string_view role) {
  const History::Entry* trial = run.history.find(candidate.config_row.id);
  if (trial != nullptr && trial->row.status != status::ok) return false;
  if (run.batch.problem.bakes_shape(candidate.config)) return false;
  if (candidate.submit(run.context.compilers).build().status != status::ok || !serves_others(run, candidate))
    return false;
  run.context.shared_database.write([&](Database& database) { store_fallback(database, candidate, role); });
  return true;
}

void keep_plain(BatchRun& run) {
  const Candidate& plain = run.batch.essentials.plain;
  const bool is_sound = check_ragged(run, plain) != Ragged::failed;
  run.context.shared_database.write([&](Database& database) {
    store_fallback(database, plain, role::plain);
    if (!is_sound)
      database.erase<FallbackRow>(plain.model->row.id, plain.op->row.op, plain.kernel.options, role::plain,
                                  plain.kernel.id);
  });
}

void keep_fallbacks(BatchRun& run, const Candidate& winner) {
  const bool winner_is_general = serves_others(run, winner) && !run.batch.problem.bakes_shape(winner.config);
  for (const auto& list : run.batch.generals)
    std::ranges::find_if(
        list, [&](const Candidate& candidate) { return keep_as_fallback(run, candidate, role::general); });
  if (winner_is_general || !run.batch.is_last) return;
  constexpr std::size_t most_tries = 32;
  TrialList ranked = run.history.standings().ranked();
  ranked.resize(std::min(ranked.size(), most_tries));
  std::ranges::find_if(ranked, [&](const TrialRow* trial) {
    return keep_as_fallback(run, run.history.candidate_of(*trial), role::general);
  });
}

}  // namespace tb
