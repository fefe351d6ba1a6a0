#include "tuner/session/batch.hpp"

#include <algorithm>
#include <ranges>

#include "spaces/support/hash.hpp"
#include "tuner/session/pretuned.hpp"
#include "tuner/session/untried.hpp"

namespace tb {
namespace {

// What is tried before the search has its say: a pin, an old winner, the neighbours', pre-tuned ones, the
// default, and the best of what a change made stale.
std::vector<Config> first_configs(Context& context, Batch& batch,
                                  const std::function<bool(const Config&)>& allow) {
  const Task& task = *batch.task;
  std::vector<Config> first;
  if (const auto& pinned = batch.history.pinned) {
    const auto config = context.shared_database.read(
        [&](const Database& database) { return stored_config(database, task.definition(), *pinned); });
    if (config) first.push_back(*config);
  }
  if (batch.history.winner_config) first.push_back(*batch.history.winner_config);
  if (task.gap) std::ranges::copy(task.gap->winners, std::back_inserter(first));
  if (!context.settings.ignore_pretuned) {
    std::ranges::copy(pretuned_configs(batch.problem), std::back_inserter(first));
  }
  if (batch.default_config.empty()) {
    for (Config& config : most_promising(batch.problem, 1, allow)) {
      batch.default_config = config_id(task.definition(), config);
      first.push_back(std::move(config));
    }
  }
  constexpr std::size_t most_stale = 4;
  for (std::size_t index = 0; index < std::min(most_stale, batch.history.stale.size()); ++index) {
    first.push_back(batch.history.stale[index].config);
  }
  std::erase_if(first, [&](const Config& config) {
    return !batch.problem.admits(config) ||
           batch.history.find(config_id(task.definition(), config)) != nullptr || (allow && !allow(config));
  });
  return first;
}

// A point inside a range only has to tell a few configs apart.
std::optional<Proposal> propose_contest(const Batch& batch, const std::function<bool(const Config&)>& allow) {
  Proposal proposal;
  for (const Config& config : batch.task->contest) {
    const bool tried = batch.history.find(config_id(batch.task->definition(), config)) != nullptr;
    if (!tried && batch.problem.admits(config) && (!allow || allow(config)))
      proposal.configs.push_back(config);
  }
  const bool decided = !batch.task->contest.empty() && batch.history.any_passed();
  return decided || !proposal.configs.empty() ? std::optional{proposal} : std::nullopt;
}

Proposal propose_next(Context& context, Precedents& precedents, Batch& batch, std::size_t count) {
  const TuneSettings& settings = context.settings;
  const Task& task = *batch.task;
  SearchState state{.strategy = settings.strategy,
                    .seed = hash_bytes(task.key, settings.seed),
                    .allow = unbanned(task.definition(), task.key, context.bans_and_pins),
                    .cost_is_fitted = has_fitted_costs(batch.problem)};
  if (auto contest = propose_contest(batch, state.allow)) return std::move(*contest);
  state.first = first_configs(context, batch, state.allow);
  if (count == 0) return {};
  for (const auto& [candidate, row] : batch.history.trials)
    state.trials.push_back({candidate.config, row.us});
  if (settings.strategy == Strategy::guided) {
    state.precedents = precedents.near(task);
    if (!batch.history.stale.empty())
      state.precedents.push_back({task.shape, task.model->info, batch.history.stale});
  }
  Proposal proposal = propose(batch.problem, state, count);
  if (proposal.converged && !settings.evals && batch.history.any_passed()) {
    std::erase_if(proposal.configs,
                  [&](const Config& config) { return std::ranges::count(state.first, config) == 0; });
  }
  return proposal;
}

// The search seldom tries the best configs without overlap, since trials run back to back. But a lone call
// often prefers them so.
std::vector<Config> for_lone_calls(const Context& context, const Batch& batch, std::size_t most) {
  constexpr std::size_t leaders = 3;
  const Task& task = *batch.task;
  const TrialList ranked = batch.history.standings().ranked();
  std::vector<Config> configs;
  for (const TrialRow* trial : ranked | std::views::take(leaders)) {
    if (*trial->us > longest_lone_us || configs.size() == most) break;
    const auto config = without_overlap(batch.problem, batch.history.candidate_of(*trial).config);
    if (!config || std::ranges::count(configs, *config) != 0) continue;
    const std::string id = config_id(task.definition(), *config);
    if (batch.history.find(id) == nullptr && !context.bans_and_pins.bans(task.key, id))
      configs.push_back(*config);
  }
  return configs;
}

}  // namespace

bool has_fitted_costs(const Problem& problem) {
  const DeviceInfo& device = problem.device();
  const auto is_fitted = [&](const Variant& variant) {
    return std::ranges::count(variant.fitted_targets, device.target) != 0;
  };
  return device.backend == Backend::cpu || std::ranges::any_of(problem.definition().variants, is_fitted) ||
         std::ranges::count(built_in_pretuned(), device.target, &PretunedFile::target) != 0;
}

std::string search_id(const Operator& op, const DeviceModel& model, const TuneSettings& settings) {
  std::string id = hash_id({op.row.id, settings.must_repeat ? "repeats" : ""});
  for (const auto& source : op.sources)
    id = hash_id({id, source->code_id(model.info, {}, model.maker_of(*source))});
  return id;
}

std::vector<std::size_t> library_variants(const Problem& problem) {
  std::vector<std::size_t> found;
  for (std::size_t index = 0; index < problem.definition().variants.size(); ++index) {
    if (problem.definition().variants[index].is_library() && problem.admits({index, {0, 0}}))
      found.push_back(index);
  }
  return found;
}

Batch empty_batch(Context& context, const Task& task) {
  const Problem problem = task.problem();
  const Essentials essentials{task, problem, context.compilers};
  Batch batch{.task = &task,
              .problem = problem,
              .essentials = essentials,
              .history = History{context, task, problem, essentials.reference}};
  if (std::ranges::any_of(task.definition().variants, &Variant::is_library) &&
      task.model->info.backend != Backend::cpu)
    batch.library_history.emplace(context, task, problem, essentials.reference, History::Of::libraries);
  return batch;
}

Batch plan_batch(Context& context, Precedents& precedents, const Task& task, const BatchPlan& plan) {
  const TuneSettings& settings = context.settings;
  Batch batch = empty_batch(context, task);
  const Problem& problem = batch.problem;
  batch.default_config = plan.default_config;
  if (plan.is_close_final) {
    first_configs(context, batch,
                  unbanned(task.definition(), task.key, context.bans_and_pins));  // finds the default
    batch.is_last = batch.ends_search = batch.is_close_final = true;
    return batch;
  }
  const std::size_t tried = batch.history.trials.size();
  const std::size_t allowed = settings.evals ? *settings.evals - std::min(*settings.evals, tried) : SIZE_MAX;
  Proposal proposal = propose_next(context, precedents, batch, std::min(plan.size, allowed));
  if (proposal.configs.empty() && task.contest.empty() && !settings.is_for_engine)
    proposal.configs = for_lone_calls(context, batch, allowed);
  // A search ends with `plain`, where that is quick enough to be the reference: no winner may be slower.
  const Definition& definition = task.definition();
  const bool has_one_plain =
      definition.plain == definition.reference && definition.variants[definition.plain].params.empty();
  const std::string plain = has_one_plain ? config_id(definition, {definition.plain}) : "";
  if (proposal.configs.empty() && allowed > 0 && task.contest.empty() && has_one_plain &&
      batch.history.find(plain) == nullptr && !context.bans_and_pins.bans(task.key, plain)) {
    proposal.configs.push_back({definition.plain});
  }
  for (Config& config : proposal.configs) {
    batch.candidates.emplace_back(task, problem, std::move(config), settings.must_repeat)
        .submit(context.compilers);
  }
  batch.likely_gain = proposal.likely_gain;
  batch.is_last = batch.candidates.empty() || batch.candidates.size() >= allowed;
  batch.ends_search = batch.candidates.empty() && allowed > 0 && task.contest.empty();
  if (plan.with_general)
    batch.generals = general_candidates(task, problem, context.bans_and_pins, context.compilers);
  return batch;
}

}  // namespace tb
