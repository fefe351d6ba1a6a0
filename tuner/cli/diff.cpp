// `tune diff A B`
#include <cmath>
#include <nlohmann/json.hpp>

#include "db/bans_and_pins.hpp"
#include "runtime/driver/chips.hpp"
#include "spaces/support/error.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/results/text_table.hpp"
#include "tuner/session/shared_database.hpp"

namespace tb {
namespace {

struct DiffFlags {
  std::string before;
  std::string after;
  std::optional<std::int64_t> threshold;
  bool fail_on_slowdown = false;
  bool json = false;
};

struct Pair {
  const Result* before = nullptr;
  const Result* after = nullptr;
};

std::string launch_of(const Result& winner) {
  const Problem problem{*winner.definition, winner.device, winner.shape};
  return to_string(
      problem.launch(find_config(*winner.definition, winner.config.variant, winner.config.params).value()));
}

std::string lone_time(const Result& winner) {
  return winner.lone_call_us ? format_figure(winner.lone_call_us) : "";
}

// Whether the earlier winner's code lost to the later winner in the later run itself.
bool has_beaten(const Result& now, const Result& old, const Database& later) {
  const std::string& op = now.definition->name;
  const BansAndPins rules{later.all<RuleRow>()};
  if (now.config.id == old.config.id || rules.bans(now.key, old.config.id) || rules.pinned(op, now.key))
    return false;
  return !later
              .all<TrialRow>(
                  "WHERE device = ? AND op = ? AND shape = ? AND config = ? AND status = ? AND kernel IN "
                  "(SELECT id FROM kernels WHERE code = ?)",
                  now.device_id, op, now.key, old.config.id, status::ok, old.code_id)
              .empty();
}

// The two files were not timed in one round, so a difference must exceed both spreads and the threshold. Runs
// can differ by more than that, so times are not compared where the code says that nothing was lost.
std::string_view change_of(const Pair& pair, double threshold, const Database& later) {
  if (pair.before == nullptr) return "added";
  if (pair.after == nullptr) return "removed";
  const Result &old = *pair.before, &now = *pair.after;
  const std::string_view otherwise = now.is_stale ? "stale" : "";
  if (old.code_id == now.code_id && old.config.id == now.config.id && launch_of(old) == launch_of(now))
    return otherwise;
  if (!old.us || !now.us) return old.config.id != now.config.id ? "changed" : otherwise;
  const double noise = std::max(threshold, old.spread.value_or(0) + now.spread.value_or(0));
  const double ratio = *now.us / *old.us;
  if (ratio > 1 + noise && !has_beaten(now, old, later)) return "slower";
  return ratio < 1 / (1 + noise) && !now.is_stale ? "faster" : otherwise;
}

// For each device of `after`, the id under which `before` has that model.
std::map<std::string, std::string> ids_before(const std::vector<Result>& before,
                                              const std::vector<Result>& after) {
  std::map<std::string, std::string> ids;
  for (const Result& each : after) ids.emplace(each.device_id, "");
  for (auto& [id, id_before] : ids) {
    const DeviceInfo& device = std::ranges::find(after, id, &Result::device_id)->device;
    const auto renamed = std::ranges::find_if(before, [&](const Result& old) {
      return !ids.contains(old.device_id) && is_same_model(old.device, device);
    });
    id_before = renamed == before.end() || std::ranges::count(before, id, &Result::device_id) != 0
                    ? id
                    : renamed->device_id;
  }
  return ids;
}

Exit diff(const DiffFlags& flags) {
  const std::vector<Result> before = read_winners(*open_for_reading(flags.before));
  const auto later = open_for_reading(flags.after);
  const std::vector<Result> after = read_winners(*later);
  std::map<std::tuple<std::string, std::string, std::string>, Pair> pairs;
  for (const Result& each : before) pairs[{each.definition->name, each.device_id, each.key}].before = &each;
  const auto ids = ids_before(before, after);
  for (const Result& each : after)
    pairs[{each.definition->name, ids.at(each.device_id), each.key}].after = &each;

  constexpr std::int64_t usual_threshold = 3;
  const double threshold = static_cast<double>(flags.threshold.value_or(usual_threshold)) / 100;
  std::map<std::string_view, std::size_t> counts;
  JsonArrayPrinter printer;
  TextTable table{{"change", "op", "shape", "device", ">µs before", ">µs after", ">time", ">lone µs before",
                   ">lone µs after", "config before", "config after"}};
  for (const auto& [key, pair] : pairs) {
    const std::string_view change = change_of(pair, threshold, *later);
    ++counts[change];
    if (change.empty()) continue;
    const Result none;
    const Result& old = pair.before != nullptr ? *pair.before : none;
    const Result& now = pair.after != nullptr ? *pair.after : none;
    const Result& any = pair.after != nullptr ? now : old;
    table.add({std::string{change}, any.definition->name, any.key,
               any.device.name.empty() ? any.device.target : any.device.name, format_figure(old.us),
               format_figure(now.us),
               old.us && now.us ? fmt::format("{:+.1f}%", 100 * (*now.us / *old.us - 1)) : "", lone_time(old),
               lone_time(now), old.config.id, now.config.id});
    if (!flags.json) continue;
    printer.add({{"change", change},
                 {"op", any.definition->name},
                 {"shape", to_json(*any.definition, any.shape)},
                 {"before", pair.before != nullptr ? to_json(old) : Json{}},
                 {"after", pair.after != nullptr ? to_json(now) : Json{}}});
  }
  if (flags.json) {
    printer.finish();
  } else {
    if (counts[""] < pairs.size()) table.print();
    fmt::print("{} of {} shapes changed beyond the noise.\n", pairs.size() - counts[""] - counts["stale"],
               pairs.size());
  }
  std::fflush(stdout);
  if (const std::string stale = stale_warning(after, flags.after); !stale.empty())
    fmt::print(stderr, "{}\n", stale);
  return flags.fail_on_slowdown && counts["slower"] + counts["removed"] > 0 ? Exit::failure : Exit::success;
}

}  // namespace

void add_diff(Command& root) {
  Command command = root.subcommand("diff", "The winners that changed beyond the noise");
  auto& flags = command.flags<DiffFlags>();
  command.option("before", flags.before, "The earlier database", Command::Need::required);
  command.option("after", flags.after, "The later database", Command::Need::required);
  command.option("--threshold", flags.threshold, "The least change that counts, in percent; default 3", 0);
  command.flag("--fail-on-slowdown", flags.fail_on_slowdown,
               "Exit with 1 if a shape got slower or lost its winner");
  command.flag("--json", flags.json, "Print JSON");
  command.on_run([&flags] { return diff(flags); });
}

}  // namespace tb
