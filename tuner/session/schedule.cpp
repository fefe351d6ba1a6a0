#include "tuner/session/schedule.hpp"

#include <algorithm>

namespace tb {
namespace {

// Under a budget a first batch is brief, so that every shape gets one.
std::size_t batch_size(const TuneSettings& settings, const Schedule::Standing& standing) {
  const bool on_cpu = standing.task.model->info.backend == Backend::cpu;
  if (settings.budget && !standing.has_winner) return on_cpu ? 2 : 4;
  return settings.strategy != Strategy::guided ? 32 : on_cpu ? 8 : 12;
}

}  // namespace

Schedule::Schedule(Context& context, Precedents& precedents, std::size_t devices)
    : context_(context), precedents_(precedents), devices_(devices) {}

void Schedule::add(std::vector<Task> tasks) {
  const TuneSettings& settings = context_.settings;
  std::set<std::pair<const Operator*, std::string>>
      option_sets;  // the cheapest shape of each picks its fallbacks
  std::map<const Operator*, std::string> search_ids;
  std::ranges::stable_sort(tasks, {}, &Task::work_us);
  context_.shared_database.write([&](Database& database) {
    for (Task& each : tasks) {
      // A recording has no names, and a shape given as words has no calls either.
      if (const auto label = database.find<ShapeRow>(each.op->row.op, each.key); label && each.name.empty()) {
        each.name = label->name;
        if (each.calls == 1) each.calls = label->calls;
      }
      Standing& standing = standings_.emplace_back(Standing{.task = std::move(each)});
      const Task& task = standing.task;
      database.put(ShapeRow{task.op->row.op, task.key, task.name, task.calls});
      const auto winner = database.find<WinnerRow>(task.model->row.id, task.op->row.op, task.key);
      if (!search_ids.contains(task.op)) search_ids[task.op] = search_id(*task.op, *task.model, settings);
      standing.has_winner = winner && winner->us && !winner->is_stale();
      standing.finished =
          settings.stops_itself() && winner && winner->searched.starts_with(search_ids[task.op]);
      standing.had_close_final = standing.finished && winner->searched.ends_with(after_close_final);
      count(standing, 1);
      if (standing.finished) continue;
      enqueue(standing, standing.has_winner ? *winner->us : 0);
      standing.plan.with_general =
          (task.contest.empty() || task.is_recheck) && !task.gap &&
          option_sets.emplace(task.op, options_key(task.definition(), task.shape.options)).second;
    }
  });
}

bool Schedule::add_close_finals() {
  context_.shared_database.read([&](const Database& database) {
    for (Standing& standing : standings_) {
      const Task& task = standing.task;
      if (task.gap || !standing.failure.empty() || std::exchange(standing.had_close_final, true)) continue;
      const auto winner = database.find<WinnerRow>(task.model->row.id, task.op->row.op, task.key);
      if (!winner || !winner->us || winner->searched.empty() || winner->is_stale() || task.is_recheck ||
          !task.contest.empty())
        continue;
      standing.plan.is_close_final = true;
      enqueue(standing, *winner->us);
    }
  });
  return !waiting_.empty();
}

void Schedule::enqueue(Standing& standing, double likely_saving_us) {
  const Task& task = standing.task;
  const double at_first = task.gap ? task.gap->likely_loss_us : -task.work_us;
  // An engine's shapes come at every token count, and its few long steps would take the whole budget. So
  // there a saving counts for each token, from where a step's time grows with them.
  constexpr double tokens_for_free = 128;
  const bool by_token = context_.settings.is_for_engine && !task.shape.dims.empty();
  const double share =
      by_token ? tokens_for_free / std::max(tokens_for_free, static_cast<double>(task.shape.dims[0])) : 1;
  waiting_.push({!standing.has_winner, standing.has_winner ? share * task.calls * likely_saving_us : at_first,
                 &standing});
}

void Schedule::plan_ahead() {
  // A GPU's next batches compile while it runs. On the CPU that would disturb the timings.
  const bool on_cpu = standings_.front().task.model->info.backend == Backend::cpu;
  for (; !waiting_.empty() && planned_.size() < (on_cpu ? 1 : devices_ + 5); waiting_.pop()) {
    Standing& standing = *waiting_.top().standing;
    standing.plan.size = batch_size(context_.settings, standing);
    planned_.push_back(
        {&standing, std::async(std::launch::async, plan_batch, std::ref(context_), std::ref(precedents_),
                               std::cref(standing.task), standing.plan)});
  }
}

std::optional<Schedule::Ticket> Schedule::next(std::size_t device) {
  std::unique_lock lock{mutex_};
  changed_.wait(lock, [&] { return !planned_.empty() || !waiting_.empty() || running_ == 0; });
  if ((planned_.empty() && waiting_.empty()) || context_.out_of_time() || context_.stop.requested())
    return std::nullopt;
  plan_ahead();
  auto ticket = std::ranges::find_if(
      planned_, [&](const Ticket& each) { return each.standing->device.value_or(device) == device; });
  if (ticket == planned_.end()) ticket = planned_.begin();
  Ticket taken = std::move(*ticket);
  planned_.erase(ticket);
  ++running_;
  return taken;
}

void Schedule::ran(Standing& standing, const Batch& batch, std::size_t device) {
  const auto& winner = batch.history.winner;
  if (winner) precedents_.add(standing.task);
  const std::scoped_lock lock{mutex_};
  count(standing, -1);
  standing.has_winner = winner && winner->us && !winner->is_stale();
  standing.finished = batch.is_last && batch.candidates.empty();
  if (standing.task.is_recheck && !standing.task.contest.empty()) {
    standing.finished = winner && winner->at > 0 && !winner->is_stale();
    standing.task.contest.clear();
  }
  standing.trials = batch.history.trials.size();
  standing.plan.with_general = standing.plan.with_general && !standing.has_winner;
  standing.plan.default_config = batch.default_config;
  standing.device = device;
  count(standing, 1);
  // Strategies that predict no gain still go round the shapes in turn.
  const double gain = std::max(batch.likely_gain, 0.01 / static_cast<double>(standing.trials + 1));
  if (!standing.finished) enqueue(standing, standing.has_winner ? *winner->us * gain : 0);
  --running_;
  changed_.notify_all();
}

void Schedule::skip(Standing& standing, ErrorKind kind, std::string why) {
  const std::scoped_lock lock{mutex_};
  count(standing, -1);
  standing.finished = true;
  standing.failure_kind = kind;
  standing.failure = std::move(why);
  count(standing, 1);
  --running_;
  changed_.notify_all();
}

void Schedule::put_back(Standing& standing) {
  const std::scoped_lock lock{mutex_};
  enqueue(standing, standing.task.work_us);
  --running_;
  changed_.notify_all();
}

void Schedule::count(const Standing& standing, int sign) {
  const auto change = [sign](std::size_t& total, bool counts) {
    total += counts ? static_cast<std::size_t>(sign) : 0;
  };
  change(tally_.shapes, true);
  change(tally_.with_winner, standing.has_winner);
  change(tally_.finished, standing.finished);
  const double expected_trials = static_cast<double>(context_.settings.evals.value_or(usual_trials));
  const double share = std::min(static_cast<double>(standing.trials) / expected_trials, 0.95);
  const double work = trial_time(standing.task).count();
  tally_.work += sign * work;
  tally_.work_done += sign * work * (standing.finished ? 1 : share);
}

Schedule::Tally Schedule::tally() {
  const std::scoped_lock lock{mutex_};
  return tally_;
}

}  // namespace tb
