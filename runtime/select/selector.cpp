// Gathers what a file has for one operator, set of options and device. selection.cpp chooses among it.
#include "runtime/select/selector.hpp"

#include <algorithm>
#include <cmath>

#include "db/keys.hpp"
#include "runtime/driver/chips.hpp"
#include "spaces/problem/cliff.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb {

std::string_view name_of(Match match) {
  constexpr std::array<std::string_view, 5> names{"exact", "near_shape", "other_device", "untimed",
                                                  "default"};
  return names[static_cast<std::size_t>(match)];
}

namespace {

bool is_faster_than_vendor(const WinnerRow& winner, bool as_lone_call = false) {
  const auto [us, vendor_us] = as_lone_call && winner.vendor_lone_us
                                   ? std::pair{winner.lone_us, winner.vendor_lone_us}
                                   : std::pair{winner.us, winner.vendor_us};
  return us && vendor_us && *us * (1 + winner.spread.value_or(0)) < *vendor_us;
}

}  // namespace

bool Choice::beats_vendor() const {
  return match == Match::exact && is_faster_than_vendor(*winner, /*as_lone_call=*/true);
}

std::string Choice::reason() const {
  switch (match) {
    case Match::exact:
      if (is_lone_winner) return "it was the fastest beside a foreign kernel, on this shape and device";
      if (!kernel->is_of_library()) return "it won on this shape and device";
      return fmt::format("it won on this shape and device, and runs where {} is installed",
                         kernel->code->compiler);
    case Match::near_shape:
      return fmt::format(
          "it won at {}, and of the nearby winners that can run this shape, it promises the least time",
          winner->shape);
    case Match::other_device:
      return fmt::format(
          "it {} on {} with {} compute units, and this device has nothing that can run this shape",
          winner != nullptr ? "won at " + winner->shape : "is a fallback", device->name,
          device->compute_units);
    case Match::untimed:
      return fmt::format("it was compiled for {} by its estimated cost, and was never checked or timed",
                         device->target);
    default:
      if (is_spare) return "it is a spare kernel, which promises less time here than the nearby winners";
      return "no winner suits this shape and layout, so a fallback runs";
  }
}

Selector::Selector(const Catalog& catalog, std::string_view op, const Settings& options, DeviceInfo device,
                   const std::vector<std::string>& disabled, bool for_lone_calls)
    : catalog_(catalog), device_(std::move(device)), disabled_(disabled), for_lone_calls_(for_lone_calls) {
  const Contents& contents = catalog.contents();
  const Definition& definition = catalog.interface(op);
  editions_.push_back({&definition, make_options(definition, options, device_.fp8())});
  options_key_ = options_key(definition, editions_.front().options);
  outlines_ = outline(definition, device_, editions_.front().options);

  std::vector<std::tuple<Match, bool, double, const DeviceRow*>> usable;
  for (const auto& [id, row] : contents.devices) {
    if (!runs_on(row.target, device_)) continue;
    const bool same = is_same_model({device_.backend, row.target, row.name, row.compute_units}, device_);
    const double ratio = static_cast<double>(row.compute_units) / static_cast<double>(device_.compute_units);
    usable.emplace_back(row.name.empty() ? Match::untimed
                        : same           ? Match::exact
                                         : Match::other_device,
                        same ? row.name != device_.name : row.target != device_.target,
                        std::abs(std::log(ratio)), &row);
  }
  if (usable.empty()) {
    fail(ErrorKind::not_found, "{} has nothing for {}; it has {}", contents.name, describe(device_),
         catalog.device_list());
  }
  std::ranges::stable_sort(
      usable, {}, [](const auto& each) { return std::tuple{get<0>(each), get<1>(each), get<2>(each)}; });
  for (const auto& [match, is_second_best, distance, row] : usable) {
    if (shelves_.empty() || match != Match::exact)  // one model may be stored under several names
      shelves_.emplace_back(Shelf{.row = row, .info = catalog.device(row->id), .match = match});
    stock(shelves_.back(), *row);
  }
}

std::optional<std::size_t> Selector::edition_of(const Definition& definition) {
  const auto known = std::ranges::find(editions_, &definition, &Edition::definition);
  if (known != editions_.end()) return static_cast<std::size_t>(known - editions_.begin());
  if (!extends(interface(), definition)) return std::nullopt;
  Edition edition{&definition, make_options(definition, parse_settings(options_key_), device_.fp8())};
  for (std::size_t index = 0; index < definition.options.size(); ++index) {  // a default may have changed
    const auto same_name = find_named(interface().options, definition.options[index].name);
    if (same_name && editions_.front().options[*same_name] != edition.options[index]) return std::nullopt;
  }
  editions_.push_back(std::move(edition));
  return editions_.size() - 1;
}

// Null unless it is for these options.
const StoredKernel* Selector::kernel(const std::string& id) {
  if (const auto known = kernels_.find(id); known != kernels_.end()) return &known->second;
  const Contents& contents = catalog_.contents();
  const KernelRow& row = contents.kernels.at(id);
  if (row.options != options_key_) return nullptr;
  const Definition& definition = catalog_.definition(row.definition);
  const auto edition = edition_of(definition);
  if (!edition) return nullptr;
  const ConfigRow& config = contents.configs.at(row.config);
  const bool disabled =
      std::ranges::count(disabled_, config.variant) + std::ranges::count(disabled_, config.id) > 0;
  return &(kernels_[row.id] = {&row, &config, &contents.code.at(row.code), &definition, *edition,
                               catalog_.config(row), disabled});
}

void Selector::stock(Shelf& shelf, const DeviceRow& device) {
  const Contents& contents = catalog_.contents();
  const auto is_ours = [&](const auto& row) { return row.device == device.id && row.op == interface().name; };
  for (const WinnerRow& winner : contents.winners) {
    const StoredKernel* stored = is_ours(winner) ? kernel(winner.kernel) : nullptr;
    if (stored == nullptr) continue;
    const std::string_view dims_key =
        trim(std::string_view{winner.shape}.substr(0, winner.shape.size() - options_key_.size()));
    for (std::size_t dim = 0; const std::int64_t size : parse_dims_key(interface(), dims_key)) {
      shelf.dims.push_back(size);
      shelf.log_dims.push_back(log_of(dim++, size));
    }
    Entry& entry = shelf.entries.emplace_back(&winner, stored);
    if (const WinnerRow* row = beside(winner, contents.library_winners))
      entry.library = {row, kernel(row->kernel)};
    if (const WinnerRow* row = for_lone_calls_ ? beside(winner, contents.lone_winners) : nullptr)
      entry.lone = {row, kernel(row->kernel)};
  }
  for (const FallbackRow& fallback : contents.fallbacks) {
    if (const StoredKernel* stored = is_ours(fallback) ? kernel(fallback.kernel) : nullptr) {
      shelf.fallbacks.emplace_back(fallback.role, stored);
    }
  }
}

float Selector::log_of(std::size_t dim, std::int64_t size) const {
  return std::log1p(static_cast<float>(size)) * (interface().dims[dim].capacity ? 1e-4F : 1);
}

bool Selector::agrees(const Shelf& shelf, std::size_t entry, const std::vector<std::int64_t>& dims,
                      std::size_t first) const {
  for (std::size_t dim = first; dim < dims.size(); ++dim) {
    if (shelf.dims[entry * dims.size() + dim] != dims[dim] && !interface().dims[dim].capacity) return false;
  }
  return true;
}

Selector::Standing Selector::standing(const Problem& problem, const Choice& choice) const {
  const auto wins = [&](const WinnerRow* winner) {
    const BaselineRow* baseline = catalog_.contents().baseline(*winner);
    return baseline != nullptr ? baseline->speed > 1 : is_faster_than_vendor(*winner);
  };
  if (choice.match == Match::exact) return wins(choice.winner) ? Standing::faster : Standing::not_faster;
  const std::vector<std::int64_t>& dims = problem.shape().dims;
  const bool is_near =
      choice.match == Match::near_shape || (choice.match == Match::fallback && choice.is_spare);
  if (!is_near || dims.empty()) return Standing::untuned;
  const Shelf& shelf = shelves_.front();
  std::map<std::int64_t, const WinnerRow*> counts;
  for (std::size_t entry = 0; entry < shelf.entries.size(); ++entry) {
    if (agrees(shelf, entry, dims, 1))
      counts.emplace(shelf.dims[entry * dims.size()], shelf.entries[entry].row);
  }
  const auto above = counts.lower_bound(dims[0]);
  if (above == counts.begin() || above == counts.end() || above->first == dims[0]) return Standing::untuned;
  return wins(std::prev(above)->second) && wins(above->second) ? Standing::faster : Standing::not_faster;
}

std::optional<std::string> Selector::cliff(const Problem& problem, const Choice& choice) const {
  const auto is_slow = [&](const StoredKernel& kernel) {
    const auto variant = interface().find_variant(kernel.variant().name);
    return variant && is_last_resort(problem, *variant);
  };
  if (!is_slow(*choice.kernel)) return std::nullopt;
  if (auto cause = find_cliff(problem)) return cause;
  if (choice.match == Match::exact) return std::nullopt;
  const std::string advice = "no fast kernel of the file serves this call, so tune its shape";
  for (const auto& [id, kernel] : kernels_) {
    if (is_slow(kernel) || kernel.is_of_library() || kernel.edition != 0) continue;
    if (kernel.disabled) return fmt::format("the stored {} is disabled", kernel.variant().name);
    if (const auto objection = problem.objection(kernel.config))
      return fmt::format("{}: the stored {} requires that {}", advice, kernel.variant().name, *objection);
    if (macros_key(problem.macros(kernel.config)) != kernel.row->macros)
      return fmt::format("{}: the stored {} was compiled for other sizes", advice, kernel.variant().name);
  }
  return has_fast_variants(problem) ? std::optional{advice} : std::nullopt;
}

Problem Selector::problem(std::vector<std::int64_t> dims, const Layout& layout) const {
  return {interface(), device_, canonical(interface(), {std::move(dims), editions_.front().options}), layout};
}

}  // namespace tb
