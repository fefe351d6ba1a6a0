#include "tuner/session/task.hpp"

#include <algorithm>
#include <bit>

#include "db/keys.hpp"
#include "spaces/problem/cliff.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/trial/user_data.hpp"

namespace tb {
namespace {

template <class Body>
auto at_place(const ShapeEntry& entry, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    reject("{}: {}", entry.place, error.what());
  }
}

// Its ends, and the powers of two between them.
std::vector<std::int64_t> first_points(const ShapeEntry::Range& range) {
  std::vector<std::int64_t> points{range.from};
  for (auto power = std::bit_ceil(static_cast<std::uint64_t>(range.from) + 1); std::cmp_less(power, range.to);
       power *= 2) {
    points.push_back(static_cast<std::int64_t>(power));
  }
  if (range.to > range.from) points.push_back(range.to);
  return points;
}

// Shapes that are slow for the same cause share a line.
void note_cliffs(const std::vector<Task>& tasks, Console& console) {
  std::map<std::string, std::vector<const Task*>> by_cause;
  for (const Task& task : tasks) {
    if (const auto cause = find_cliff(task.problem())) by_cause[*cause].push_back(&task);
  }
  for (const auto& [cause, slow] : by_cause) {
    console.note(fmt::format("warning: {}{} will be slow on {}: {}", slow.front()->label(),
                             slow.size() > 1 ? fmt::format(" and {} more", slow.size() - 1) : "",
                             slow.front()->model->info.target, cause));
  }
}

constexpr std::size_t no_link = SIZE_MAX;  // in the place of a row that cannot be tuned

void join_chains(std::vector<Chain>& chains, const Task& task,
                 const std::vector<ShapeEntry::InChain>& places) {
  for (const auto& [number, position] : places) {
    chains.resize(std::max(chains.size(), number + 1));
    Chain& chain = chains[number];
    const auto known = std::ranges::find_if(
        chain.links, [&](const Task& link) { return link.op == task.op && link.key == task.key; });
    chain.order.resize(std::max(chain.order.size(), position + 1), no_link);
    chain.order[position] = static_cast<std::size_t>(known - chain.links.begin());
    if (known == chain.links.end()) chain.links.push_back(task);
  }
}

}  // namespace

Operator::Operator(const OperatorSource& origin)
    : definition(origin.definition),
      row(definition_row(*definition)),
      folder(std::filesystem::absolute(origin.folder / ".").lexically_normal()),
      user_data(hash_user_data(*definition, folder)) {
  for (const Variant& variant : definition->variants) sources.push_back(variant_code(origin, variant));
  // What passed against another reference is known by the id of that one's code.
  if (!user_data.empty()) sources[definition->reference] = tied_to(user_data, sources[definition->reference]);
}

std::string Task::label() const {
  return fmt::format("{} {}{}", definition().name, key, name.empty() ? "" : " " + quote(name));
}

Seconds trial_time(const Task& task, bool is_compiled) {
  constexpr double launches = 14;  // the check, the samples and the finals, at a usual share of the peak
  const double overhead = task.model->info.backend == Backend::cpu && !is_compiled ? 0.3 : 0.015;
  return Seconds{overhead + launches * task.work_us * 1e-6};
}

Task with_dims(Task task, std::vector<std::int64_t> dims) {
  task.shape.dims = std::move(dims);
  task.shape = canonical(task.definition(), std::move(task.shape));
  task.key = shape_key(task.definition(), task.shape);
  const Problem problem = task.problem();
  const DeviceInfo& device = task.model->info;
  task.work_us = std::max(problem.flops() / static_cast<double>(device.flops_per_us),
                          problem.bytes() / static_cast<double>(device.bytes_per_us));
  return task;
}

Workload::Workload(const std::string& op, ShapeQuery query, const std::vector<std::string>& inline_shape,
                   Console& console) {
  if (!op.empty()) query.definition = operators_.emplace_back(load_operator(op)).definition;
  if (query.definition) query.op = query.definition->name;
  if (query.files.empty() && inline_shape.empty()) {
    reject("no shapes are given; use --shapes FILE, or name one as in m=7 n=8192 k=8192");
  }
  ShapeList list = query.files.empty() ? ShapeList{} : read_shapes(query);
  for (Settings& settings : read_shape_words(inline_shape))
    list.entries.push_back({.op = query.op, .settings = std::move(settings), .place = "the command line"});
  for (const std::string& note : list.notes) console.note(note);
  for (ShapeEntry& entry : list.entries) {
    if (!entry.unsupported.empty()) {
      console.note_once(fmt::format("{}: no operator can run this yet: {}", entry.place, entry.unsupported));
      ++unsupported_rows_;
      continue;
    }
    const Operator& owner = operator_for(entry);
    at_place(entry, [&] {
      if (entry.is_recorded) use_capacities(*owner.definition, entry.settings);
      return make_shape(*owner.definition, entry.settings, DeviceInfo{}.fp8());
    });
    entries_.emplace_back(&owner, std::move(entry));
  }
  if (unsupported_rows_ > 0) {
    console.note(fmt::format("{} of the {} rows cannot be tuned", unsupported_rows_, list.entries.size()));
  }
  if (entries_.empty() && unsupported_rows_ > 0) console.release_held_notes();
  if (entries_.empty()) reject("{}: has no shape that can be tuned", join_words(query.files));
}

bool Workload::is_recording() const {
  return std::ranges::any_of(entries_, [](const auto& pair) { return pair.second.is_recorded; });
}

const Operator& Workload::operator_for(const ShapeEntry& entry) {
  if (entry.op.empty()) reject("{}: names no operator; give --op, or \"op\" in the file", entry.place);
  for (const Operator& known : operators_) {
    if (known.definition->name == entry.op) return known;
  }
  const auto names = built_in_operators();
  if (std::ranges::count(names, entry.op) == 0)
    reject("{}: {}", entry.place, unknown_name("operator", entry.op, names));
  return operators_.emplace_back(load_operator(entry.op));
}

Workload::Tasks Workload::tasks_for(const DeviceModel& model, Console& console) const {
  Tasks result;
  std::map<std::pair<const Operator*, std::string>, std::size_t> positions;
  const auto add = [&](Task task) {
    if (task.problem().is_empty())
      return console.note(task.label() + " computes nothing, and needs no tuning");
    const auto [position, is_new] = positions.try_emplace({task.op, task.key}, result.tasks.size());
    if (is_new) return result.tasks.push_back(std::move(task));
    result.tasks[position->second].calls += task.calls;
  };
  for (const auto& pair : entries_) {
    const ShapeEntry& entry = pair.second;
    const Definition& definition = *pair.first->definition;
    const Task task{.op = pair.first,
                    .model = &model,
                    .shape = shape_as_given(definition, entry.settings, model.info.fp8()),
                    .name = entry.name,
                    .calls = entry.calls};
    if (!entry.range) {
      const Task whole = at_place(entry, [&] { return with_dims(task, task.shape.dims); });
      add(whole);
      join_chains(result.chains, whole, entry.in_chains);
      continue;
    }
    const auto dim = find_named(definition.dims, entry.range->dim);
    if (!dim) reject("{}: {} is not a dim, so it cannot have a range", entry.place, quote(entry.range->dim));
    result.ranges.push_back({task, *dim, entry.range->to});
    for (const std::int64_t point : first_points(*entry.range)) {
      std::vector<std::int64_t> dims = task.shape.dims;
      dims[*dim] = point;
      add(at_place(entry, [&] { return with_dims(task, dims); }));
    }
  }
  for (Chain& chain : result.chains) std::erase(chain.order, no_link);
  std::erase_if(result.chains, [](const Chain& chain) { return chain.links.size() < 2; });
  // If a budget ends among them, those that were timed are spread over the token counts.
  std::ranges::stable_partition(result.chains, [](const Chain& chain) {
    return std::has_single_bit(static_cast<std::uint64_t>(chain.links[0].shape.dims[0]));
  });
  note_cliffs(result.tasks, console);
  return result;
}

}  // namespace tb
