#include "tuner/session/chain_round.hpp"

#include <algorithm>

namespace tb {
namespace {

// The search favoured what is fast alone, so it may have passed over the configs next to the winner.
void add_adjacent_configs(Context& context, Batch& batch) {
  const Config& winner = batch.history.winner_config.value();
  const Task& task = *batch.task;
  const std::vector<Param>& params = task.definition().variants[winner.variant].params;
  for (std::size_t index = 0; index < params.size(); ++index) {
    const std::vector<Value>& values = params[index].values;
    const auto own = std::ranges::find(values, winner.params[index]) - values.begin();
    for (const auto next : {own - 1, own + 1}) {
      if (next < 0 || next >= std::ssize(values)) continue;
      Config config = winner;
      config.params[index] = values[static_cast<std::size_t>(next)];
      const std::string id = config_id(task.definition(), config);
      if (!batch.problem.admits(config) || batch.history.find(id) != nullptr ||
          context.bans_and_pins.bans(task.key, id))
        continue;
      batch.candidates.emplace_back(task, batch.problem, std::move(config), context.settings.must_repeat)
          .submit(context.compilers);
    }
  }
}

// The first is what runs today, which may be a library's algorithm.
TrialList finalists_of(BatchRun& run) {
  stage_shape(run);
  run_trials(run);
  TrialList round = checked(run, [&] {
    return chain_finalists(run.history.standings(),
                           [&](const TrialRow& trial) { return kind_of(run, trial); });
  });
  const Standings library = run.library_standings();
  if (library.pin() != nullptr) round.clear();
  if (library.incumbent() != nullptr) round.insert(round.begin(), library.incumbent());
  return round;
}

}  // namespace

std::optional<ChainOutcome> run_chain_round(Context& context, DeviceWorker& device, const Chain& chain) {
  std::deque<Batch> batches;
  for (const Task& task : chain.links) {
    if (batches.emplace_back(empty_batch(context, task)).history.standings().incumbent() == nullptr)
      return std::nullopt;
  }
  for (Batch& batch : batches) {
    if (!context.settings.evals && batch.history.standings().pin() == nullptr)
      add_adjacent_configs(context, batch);
  }

  ChainRequest request{.order = chain.order};
  std::deque<BatchRun> runs;
  std::vector<TrialList> rounds;
  for (Batch& batch : batches) {
    BatchRun& run = runs.emplace_back(BatchRun{context, device, batch});
    ChainRequest::Shape& shape = request.links.emplace_back(ChainRequest::Shape{stage_of(run)});
    for (const TrialRow* trial : rounds.emplace_back(finalists_of(run)))
      shape.candidates.push_back(run.candidate_of(*trial).code(context.shared_database));
    if (shape.candidates.empty()) return std::nullopt;
  }
  const auto choice = device.ask(request);
  if (!choice) return std::nullopt;

  ChainOutcome outcome{.before_us = choice->before_us, .after_us = choice->after_us};
  for (std::size_t link = 0; link < runs.size(); ++link) {
    if (choice->chosen[link] == 0) continue;
    stage_shape(runs[link]);
    const Candidate* winner = replace_winner(runs[link], *rounds[link][choice->chosen[link]]);
    if (winner == nullptr) continue;
    keep_fallbacks(runs[link], *winner);
    time_lone_calls(runs[link]);
    ++outcome.changed;
  }
  return outcome;
}

}  // namespace tb
