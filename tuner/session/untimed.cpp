#include "tuner/session/untimed.hpp"

#include <nlohmann/json.hpp>

#include "db/schema.hpp"
#include "spaces/definition/json.hpp"
#include "spaces/support/error.hpp"
#include "tuner/compile/signatures.hpp"
#include "tuner/session/pretuned.hpp"
#include "tuner/session/stale.hpp"
#include "tuner/session/tuning.hpp"
#include "tuner/session/untried.hpp"

namespace tb {
namespace {

struct Pending {
  const Task* task;
  Essentials essentials;
  std::vector<Candidate> choices;
  std::vector<std::vector<Candidate>> generals;
};

// Only AMD's compilers say so.
bool spills(const Candidate& candidate, SharedDatabase& shared_database) {
  const CodeRow code = shared_database.read(
      [&](const Database& database) { return database.get<CodeRow>(candidate.kernel.code); });
  return std::ranges::any_of(Json::parse(code.resources),
                             [](const Json& function) { return function.value("spilled_registers", 0) > 0; });
}

// The first that builds. With nothing timed, one that spills registers is the last resort.
const Candidate* first_choice(std::vector<Candidate>& candidates, SharedDatabase& shared_database,
                              CompilePool& compilers, Console& console) {
  const Candidate* spilling = nullptr;
  for (Candidate& candidate : candidates) {
    const Build& build = candidate.submit(compilers).build();
    if (build.status != status::ok) {
      console.note_once(
          fmt::format("{}: {}: {}", candidate.name(), build.status, first_error(build.message)));
    } else if (!spills(candidate, shared_database)) {
      return &candidate;
    } else if (spilling == nullptr) {
      spilling = &candidate;
    }
  }
  return spilling;
}

void store(Pending& pending, SharedDatabase& shared_database, CompilePool& compilers, Console& console) {
  const Task& task = *pending.task;
  if (const auto failure = pending.essentials.failure())
    fail(ErrorKind::failure, "{}: {}", task.label(), *failure);
  const Candidate* winner = first_choice(pending.choices, shared_database, compilers, console);
  if (winner == nullptr)
    fail(ErrorKind::failure, "{}: none of its most promising configs compiles", task.label());
  std::vector<const Candidate*> generals;
  for (auto& list : pending.generals) {
    if (const Candidate* general = first_choice(list, shared_database, compilers, console))
      generals.push_back(general);
  }
  const Essentials& essentials = pending.essentials;
  std::vector<const Candidate*> shipped{winner, &essentials.plain, &essentials.reference};
  if (essentials.prepare) shipped.push_back(&*essentials.prepare);
  shipped.insert(shipped.end(), generals.begin(), generals.end());
  for (const Candidate* each : shipped) {
    if (const auto misfit = find_misfit(task.problem(), each->config, each->code(shared_database).object))
      fail(ErrorKind::failure, "{}: {}: {}", task.label(), each->name(), *misfit);
  }
  shared_database.write([&](Database& database) {
    essentials.store(database);
    store_fallback(database, essentials.plain, role::plain);
    for (const Candidate* general : generals) store_fallback(database, *general, role::general);
    winner->store(database);
    database.add(ShapeRow{task.op->row.op, task.key, task.name, task.calls});
    database.put(WinnerRow{.device = task.model->row.id,
                           .op = task.op->row.op,
                           .shape = task.key,
                           .kernel = winner->kernel.id,
                           .fingerprint = winner->fingerprint,
                           .written_by = tunebook_version()});
  });
}

}  // namespace

void compile_untimed(const Workload& workload, std::vector<Task> tasks, const Fleet& fleet,
                     Database& database, Stop& stop, Console& console) {
  SharedDatabase shared_database{database};
  const BansAndPins bans_and_pins{database.all<RuleRow>()};
  CompilePool compilers{fleet, shared_database, stop, compile_timeout({})};
  compilers.harness(fleet.models.front());  // one clear error if the compiler does not know the target
  enrol(workload, fleet, shared_database, console);
  add_stale_shapes(tasks, workload, fleet.models.front(), shared_database, console);

  constexpr std::size_t most_tries = 4;
  constexpr std::size_t most_ahead = 256;
  std::set<std::pair<const Operator*, std::string>> option_sets;
  std::deque<Pending> ahead;
  for (std::size_t done = 0, next = 0; done < tasks.size(); ++done, ahead.pop_front()) {
    for (; next < tasks.size() && ahead.size() < most_ahead && !stop.requested(); ++next) {
      const Task& task = tasks[next];
      const Problem problem = task.problem();
      const bool is_first =
          option_sets.emplace(task.op, options_key(task.definition(), task.shape.options)).second;
      const SearchState state{.first = pretuned_configs(problem),
                              .allow = unbanned(task.definition(), task.key, bans_and_pins)};
      auto choices = propose(problem, state, most_tries).configs;
      ahead.push_back({&task,
                       Essentials{task, problem, compilers},
                       standing_by(task, problem, std::move(choices), compilers),
                       {}});
      if (is_first) ahead.back().generals = general_candidates(task, problem, bans_and_pins, compilers);
    }
    if (stop.requested()) throw Stopped{};
    console.progress(fmt::format("{}/{} shapes are compiled", done, tasks.size()));
    store(ahead.front(), shared_database, compilers, console);
  }
}

}  // namespace tb
