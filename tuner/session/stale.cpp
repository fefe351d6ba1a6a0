#include "tuner/session/stale.hpp"

#include <algorithm>
#include <set>

#include "db/keys.hpp"
#include "runtime/select/catalog.hpp"
#include "spaces/definition/json.hpp"
#include "spaces/support/error.hpp"
#include "tuner/session/history.hpp"

namespace tb {
namespace {

Problem problem_of(const Definition& definition, const DeviceInfo& device, const WinnerRow& winner) {
  return {definition, device, make_shape(definition, parse_settings(winner.shape), device.fp8())};
}

// Each stored reference for the winner's shape is compared with what the same compiler would make of today's
// source, so that neither a device nor that compiler is needed.
bool has_todays_reference(const Catalog& file, const Operator& op, const WinnerRow& winner) {
  const Contents& contents = file.contents();
  const DeviceInfo device = file.device(winner.device);
  const Problem today = problem_of(*op.definition, device, winner);
  const Config config = first_config(today, op.definition->reference);
  bool found = false;
  for (const FallbackRow& row : contents.fallbacks) {
    if (row.role != role::reference || row.device != winner.device || row.op != winner.op ||
        row.options != contents.kernels.at(winner.kernel).options)
      continue;
    const KernelRow& kernel = contents.kernels.at(row.kernel);
    const Problem then = problem_of(file.definition(kernel.definition), device, winner);
    const Config stored = file.config(kernel);
    if (!then.admits(stored) || macros_key(then.macros(stored)) != kernel.macros) continue;
    const std::string code = op.sources[config.variant]->code_id(device, today.macros(config),
                                                                 contents.code.at(kernel.code).compiler);
    if (code != kernel.code || to_string(today.launch(config)) != to_string(then.launch(stored)))
      return false;
    found = true;
  }
  return found;
}

}  // namespace

void mark_stale_winners(Database& database, const Operator& op, const Fleet& fleet) {
  const Catalog file{read_contents(database)};
  std::vector<WinnerRow> stale;
  for (const WinnerRow& winner : file.contents().winners) {
    if (winner.op != op.row.op) continue;
    try {
      if (has_todays_reference(file, op, winner)) continue;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): today's definition does not have this shape
    }
    stale.push_back(winner);
  }
  if (stale.empty()) return;

  Transaction transaction = database.transaction(Database::Access::write);
  std::set<std::pair<std::string, std::string>> renewed;  // a device and options
  for (WinnerRow& winner : stale) {
    winner.searched = WinnerRow::stale;
    database.put(winner);
    const auto is_its_model = [&](const DeviceModel& model) { return model.row.id == winner.device; };
    if (std::ranges::none_of(fleet.models, is_its_model)) continue;
    // What else passed against the old reference goes, and this run finds it again.
    database.erase<LibraryWinnerRow>(winner.device, winner.op, winner.shape);
    const std::string& options = file.contents().kernels.at(winner.kernel).options;
    if (!renewed.emplace(winner.device, options).second) continue;
    database.remove<FallbackRow>("WHERE device = ? AND op = ? AND options = ? AND role IN (?, ?)",
                                 winner.device, winner.op, options, role::general, role::spare);
    for (KernelRow& kernel :
         database.all<KernelRow>("WHERE options = ? AND ragged != ? AND id IN (SELECT kernel FROM trials "
                                 "WHERE device = ?3 AND op = ?4 "
                                 "UNION SELECT kernel FROM fallbacks WHERE device = ?3 AND op = ?4)",
                                 options, ragged::unchecked, winner.device, winner.op)) {
      kernel.ragged = ragged::unchecked;
      kernel.message.clear();
      database.put(kernel);
    }
  }
  transaction.commit();
}

void add_stale_shapes(std::vector<Task>& tasks, const Workload& workload, const DeviceModel& model,
                      SharedDatabase& shared_database, Console& console) {
  std::set<std::pair<const Operator*, std::string>> asked;
  for (const Task& task : tasks) asked.emplace(task.op, task.key);
  const std::size_t before = tasks.size();
  shared_database.read([&](const Database& database) {
    for (const Operator& op : workload.operators()) {
      for (const WinnerRow& winner : database.all<WinnerRow>("WHERE device = ? AND op = ? AND searched = ?",
                                                             model.row.id, op.row.op, WinnerRow::stale)) {
        if (asked.contains({&op, winner.shape})) continue;
        const ShapeRow label = database.find<ShapeRow>(winner.op, winner.shape).value_or(ShapeRow{});
        Task task{.op = &op, .model = &model, .name = label.name, .calls = label.calls, .is_recheck = true};
        try {
          task.shape = problem_of(*op.definition, model.info, winner).shape();
          task = with_dims(task, task.shape.dims);
        } catch (const Error&) {
          continue;  // it stays stale
        }
        const auto config =
            stored_config(database, *op.definition, database.get<KernelRow>(winner.kernel).config);
        if (config) task.contest = {*config};
        tasks.push_back(std::move(task));
      }
    }
  });
  if (tasks.size() > before)
    console.note(fmt::format("The source has changed, so the file's other winners are renewed too: {}",
                             tasks.size() - before));
}

}  // namespace tb
