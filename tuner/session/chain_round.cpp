#include "tuner/session/chain_round.hpp"

#include <algorithm>
#include <ranges>

#include "tuner/session/untried.hpp"

namespace tb {
namespace {

// Whether it overlaps its neighbours, and takes at most half of each compute unit's shared memory.
bool leaves_room(const Problem& problem, const Config& config) {
  const DeviceInfo& device = problem.device();
  return std::ranges::all_of(problem.launch(config).steps, [&](const Step& step) {
    const std::int64_t each = (step.blocks() + device.compute_units - 1) / device.compute_units;
    return step.overlap && 2 * each * step.shared_bytes <= device.shared_memory;
  });
}

// The search favoured what is fast alone. So it may have passed over the configs next to the winner, and
// those that leave room.
void add_untried_configs(Context& context, Batch& batch) {
  constexpr std::size_t most_roomy = 4;
  const Config& winner = batch.history.winner_config.value();
  const Task& task = *batch.task;
  const auto is_new = [&](const Config& config) {
    const std::string id = config_id(task.definition(), config);
    return batch.history.find(id) == nullptr && !context.bans_and_pins.bans(task.key, id);
  };
  std::vector<Config> configs;
  if (!leaves_room(batch.problem, winner)) {
    configs = most_promising(batch.problem, most_roomy, [&](const Config& config) {
      return config.variant != task.definition().plain && leaves_room(batch.problem, config);
    });
  }
  const std::vector<Param>& params = task.definition().variants[winner.variant].params;
  for (std::size_t index = 0; index < params.size(); ++index) {
    const std::vector<Value>& values = params[index].values;
    const auto own = std::ranges::find(values, winner.params[index]) - values.begin();
    for (const auto next : {own - 1, own + 1}) {
      if (next < 0 || next >= std::ssize(values)) continue;
      Config config = winner;
      config.params[index] = values[static_cast<std::size_t>(next)];
      if (batch.problem.admits(config) && std::ranges::count(configs, config) == 0)
        configs.push_back(std::move(config));
    }
  }
  for (const Config& config : configs | std::views::filter(is_new))
    batch.candidates.emplace_back(task, batch.problem, config, context.settings.must_repeat)
        .submit(context.compilers);
}

// The first is what runs today, which may be a library's algorithm.
TrialList finalists_of(BatchRun& run) {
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
      add_untried_configs(context, batch);
  }

  ChainRequest request{.order = chain.order};
  std::deque<BatchRun> runs;
  std::vector<TrialList> rounds;
  for (Batch& batch : batches) {
    BatchRun& run = runs.emplace_back(BatchRun{context, device, batch});
    ChainRequest::Shape& shape = request.links.emplace_back(ChainRequest::Shape{stage_of(run)});
    device.set_stage(shape.stage);
    for (const TrialRow* trial : rounds.emplace_back(finalists_of(run)))
      shape.candidates.push_back(run.candidate_of(*trial).code(context.shared_database));
    if (shape.candidates.empty()) return std::nullopt;
    const auto roomy = std::ranges::find_if(rounds.back(), [&](const TrialRow* trial) {
      const Candidate& candidate = run.candidate_of(*trial);
      return !candidate.is_of_library() && leaves_room(batch.problem, candidate.config);
    });
    request.roomy.push_back(roomy == rounds.back().end() ? 0 : roomy - rounds.back().begin());
  }
  const auto choice = device.ask(request);
  if (!choice) return std::nullopt;

  ChainOutcome outcome{.before_us = choice->before_us, .after_us = choice->after_us};
  for (std::size_t link = 0; link < runs.size(); ++link) {
    if (choice->chosen[link] == 0) continue;
    device.set_stage(request.links[link].stage);
    const Candidate* winner = replace_winner(runs[link], *rounds[link][choice->chosen[link]]);
    if (winner == nullptr) continue;
    keep_fallbacks(runs[link], *winner);
    time_lone_calls(runs[link]);
    ++outcome.changed;
  }
  return outcome;
}

}  // namespace tb
