// The order in which a Selector offers its kernels for one shape.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <compare>

#include "db/keys.hpp"
#include "runtime/driver/chips.hpp"
#include "runtime/driver/device.hpp"
#include "runtime/select/selector.hpp"
#include "spaces/support/error.hpp"

namespace tb {
namespace {

constexpr std::size_t most_rivals = 10;
constexpr float most_capacity_distance = 0.1F;  // between shapes that differ in nothing else
// A scaled time is less sure the further it was carried: this much for each factor of e in a dim.
constexpr double doubt_per_distance = 0.05;
// Winners were timed at different temperatures, so half of an estimate's error, up to this much, is put down
// to that.
constexpr double most_drift = 0.15;
// A general kernel was never timed, so it goes before a winner only if its estimate is this much lower.
constexpr double fallback_handicap = 2;

}  // namespace

class Selector::Round {
 public:
  Round(const Selector& selector, const Problem& problem, const Layout& layout, const Take& take)
      : selector_(selector), problem_(problem), layout_(layout), take_(take) {
    if (!bans_and_pins().rows().empty()) key_ = shape_key(problem.definition(), problem.shape());
  }

  bool offer_winners(const Shelf& shelf) {
    const std::vector<std::int64_t>& dims = problem_.shape().dims;
    std::vector<float> logs;
    logs.reserve(dims.size());
    for (const std::int64_t size : dims) logs.push_back(selector_.log_of(logs.size(), size));
    std::vector<Neighbour> own;
    std::vector<Neighbour> neighbours(shelf.entries.size());
    for (std::size_t entry = 0; entry < neighbours.size(); ++entry) {
      // Each dim counts by itself: shapes of one volume can be nothing alike.
      float distance = 0;
      for (std::size_t dim = 0; dim < dims.size(); ++dim)
        distance += std::abs(shelf.log_dims[entry * dims.size() + dim] - logs[dim]);
      neighbours[entry] = {static_cast<std::uint32_t>(entry), distance};
      if (distance < most_capacity_distance && selector_.agrees(shelf, entry, dims))
        own.push_back(neighbours[entry]);
    }
    std::sort(own.begin(), own.end());  // the nearest capacities first
    for (const auto [entry, distance] : own) {
      const StoredKernel& kernel = *shelf.entries[entry].kernel;
      const bool as_checked = shelf.match == Match::exact && is_dense_and_aligned() &&
                              std::equal(dims.begin(), dims.end(), &shelf.dims[entry * dims.size()]);
      if (as_checked && offer_specialists(shelf, shelf.entries[entry])) return true;
      if ((as_checked || travels(shelf, kernel)) && admits(kernel) &&
          offer(shelf, kernel, shelf.entries[entry].row, shelf.match)) {
        return true;
      }
    }
    return offer_rivals(shelf, std::move(neighbours));
  }

  bool offer_role(const Shelf& shelf, std::string_view wanted) {
    return std::ranges::any_of(shelf.fallbacks, [&](const auto& fallback) {
      const auto& [role, kernel] = fallback;
      return role == wanted && fits(*kernel) && offer(shelf, *kernel, nullptr, Match::fallback);
    });
  }

 private:
  struct Neighbour {
    std::uint32_t entry = 0;
    float distance = 0;
    // One comparison orders by distance, which is never negative, and then by entry.
    friend std::strong_ordering operator<=>(Neighbour left, Neighbour right) {
      return std::bit_cast<std::uint64_t>(left) <=> std::bit_cast<std::uint64_t>(right);
    }
  };
  struct Rival {
    double score = 0;
    const StoredKernel* kernel = nullptr;
    const WinnerRow* winner = nullptr;
    double calibration = 1;
    double doubt = 1;
    bool is_spare = false;
  };

  [[nodiscard]] const BansAndPins& bans_and_pins() const { return selector_.catalog_.contents().rules; }

  // The library's winner and that of lone calls, the faster beside a foreign kernel first.
  bool offer_specialists(const Shelf& shelf, const Entry& entry) {
    std::array order{&entry.library, &entry.lone};
    if (entry.library.row != nullptr && entry.lone.row != nullptr &&
        entry.lone.row->lone_us < entry.library.row->lone_us)
      std::swap(order[0], order[1]);
    return std::ranges::any_of(order, [&](const Winner* each) {
      return each->kernel != nullptr && admits(*each->kernel) &&
             offer(shelf, *each->kernel, each->row, shelf.match, each == &entry.lone);
    });
  }

  bool offer_rivals(const Shelf& shelf, std::vector<Neighbour> neighbours) {
    std::make_heap(neighbours.begin(), neighbours.end(), std::greater{});
    std::vector<const StoredKernel*> seen;
    std::vector<Rival> rivals;
    // A check costs as much as an estimate, so only those that lead are checked.
    while (rivals.empty() && !neighbours.empty()) {
      rivals = next_rivals(shelf, neighbours, seen);
      rivals.erase(rivals.begin(),
                   std::ranges::find_if(rivals, [&](const Rival& rival) { return admits(*rival.kernel); }));
    }
    const Rival leader = rivals.empty() ? Rival{} : rivals.front();
    std::vector<const StoredKernel*> general;
    std::vector<bool> are_spare;
    for (const auto& [role, kernel] : shelf.fallbacks) {
      if (role != role::general && role != role::spare) continue;
      if (!travels(shelf, *kernel) || problem_for(*kernel) == nullptr) continue;
      general.push_back(kernel);
      are_spare.push_back(role == role::spare);
    }
    for (std::size_t index = 0; const auto& [formula, problem, cost] : estimate(general)) {
      const double handicap = are_spare[index] ? spare_handicap * leader.doubt : fallback_handicap;
      insert(rivals, {.score = cost ? *cost * leader.calibration * handicap : HUGE_VAL,
                      .kernel = general[index],
                      .is_spare = are_spare[index]});
      ++index;
    }
    return std::ranges::any_of(rivals, [&](const Rival& rival) {
      const Match own_device = rival.winner != nullptr ? Match::near_shape : Match::fallback;
      return (rival.kernel == leader.kernel || admits(*rival.kernel)) &&
             offer(shelf, *rival.kernel, rival.winner, shelf.match == Match::exact ? own_device : shelf.match,
                   false, rival.is_spare);
    });
  }

  // Takes the nearest winners off the heap, and returns their kernels, the most promising first.
  std::vector<Rival> next_rivals(const Shelf& shelf, std::vector<Neighbour>& heap,
                                 std::vector<const StoredKernel*>& seen) {
    std::vector<Neighbour> nearest;
    std::vector<const StoredKernel*> kernels;
    nearest.reserve(most_rivals);
    kernels.reserve(most_rivals);
    seen.reserve(seen.size() + most_rivals);
    for (; !heap.empty() && kernels.size() < most_rivals; heap.pop_back()) {
      std::pop_heap(heap.begin(), heap.end(), std::greater{});
      const StoredKernel* kernel = shelf.entries[heap.back().entry].kernel;
      if (std::ranges::count(seen, kernel) != 0) continue;
      seen.push_back(kernel);
      if (!travels(shelf, *kernel) || problem_for(*kernel) == nullptr) continue;
      nearest.push_back(heap.back());
      kernels.push_back(kernel);
    }
    std::vector<Rival> rivals;
    rivals.reserve(most_rivals + shelf.fallbacks.size());
    for (std::size_t next = 0; const auto& [formula, problem, cost] : estimate(kernels)) {
      const auto [index, distance] = nearest[next++];
      const Entry& entry = shelf.entries[index];
      const double calibration = cost ? selector_.calibration(shelf, index) : 1;
      const double doubt = 1 + doubt_per_distance * distance;
      // Without an estimate only nearness speaks, and those with one go first.
      const double score = cost ? *cost * calibration * doubt : 1e30 * (1 + distance);
      insert(rivals, {score, entry.kernel, entry.row, calibration, doubt});
    }
    return rivals;
  }

  static void insert(std::vector<Rival>& rivals, const Rival& rival) {
    rivals.insert(std::ranges::upper_bound(rivals, rival.score, {}, &Rival::score), rival);
  }

  std::vector<CostFormula::Estimate> estimate(const std::vector<const StoredKernel*>& kernels) {
    std::vector<CostFormula::Estimate> estimates;
    estimates.reserve(kernels.size());
    for (const StoredKernel* kernel : kernels) {
      const Problem* problem = problem_for(*kernel);
      StoredKernel::Learned& learned = *kernel->learned;
      std::call_once(learned.once, [&] { learned.cost.emplace(*problem, kernel->config); });
      estimates.push_back({&*learned.cost, problem});
    }
    CostFormula::estimate(estimates);
    return estimates;
  }

  // Untimed code was checked on no shape at all, and says so in its match.
  static bool travels(const Shelf& shelf, const StoredKernel& kernel) {
    return kernel.row->ragged == ragged::passed ||
           (shelf.match == Match::untimed && kernel.row->ragged != ragged::failed);
  }

  [[nodiscard]] bool is_dense_and_aligned() const {
    if (std::ranges::any_of(layout_.aligns,
                            [](std::uint8_t align) { return align != Layout::full_alignment; }))
      return false;
    if (std::ranges::all_of(layout_.strides, [](std::int64_t stride) { return stride == Layout::dense; }))
      return true;
    const auto given = problem_.operands();
    const auto dense = selector_.problem(problem_.shape().dims).operands();
    return std::ranges::equal(given, dense, {}, &Operand::bytes, &Operand::bytes);
  }

  // Null if that edition cannot express this call.
  const Problem* problem_for(const StoredKernel& kernel) {
    if (kernel.edition == 0) return &problem_;
    auto [entry, is_new] = earlier_editions_.try_emplace(kernel.edition);
    if (is_new) entry->second = narrowed(selector_.editions_[kernel.edition]);
    return entry->second ? &*entry->second : nullptr;
  }

  [[nodiscard]] std::optional<Problem> narrowed(const Edition& edition) const {
    const Definition& definition = *edition.definition;
    Shape shape{problem_.shape().dims, edition.options};
    for (std::size_t dim = definition.dims.size(); dim < shape.dims.size(); ++dim) {
      if (shape.dims[dim] != problem_.definition().dims[dim].fallback) return std::nullopt;
    }
    shape.dims.resize(definition.dims.size());
    Layout layout = layout_;
    for (std::size_t stride = definition.strides.size(); stride < layout.strides.size(); ++stride) {
      if (layout.strides[stride] != Layout::dense) return std::nullopt;
    }
    if (!layout.strides.empty()) layout.strides.resize(definition.strides.size());
    const auto arguments =
        static_cast<std::size_t>(std::ranges::count_if(definition.args, &Argument::from_caller));
    if (arguments < layout.least_arguments) return std::nullopt;
    if (!layout.aligns.empty()) layout.aligns.resize(arguments);
    try {
      return Problem{definition, problem_.device(), std::move(shape), layout};
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  bool admits(const StoredKernel& kernel) {
    const Problem* problem = problem_for(kernel);
    return !kernel.disabled && !bans_and_pins().bans(key_, kernel.row->config) && problem != nullptr &&
           problem->admits(kernel.config);
  }

  // For `plain` and the reference, which cannot be ruled out.
  bool fits(const StoredKernel& kernel) {
    const Problem* problem = problem_for(kernel);
    return problem != nullptr && problem->admits(kernel.config);
  }

  static bool has_its_macros(const StoredKernel& kernel, const Problem& problem) {
    std::atomic<bool>& always = kernel.learned->macros_always_match;
    if (always.load(std::memory_order_relaxed)) return true;
    if (macros_key(problem.macros(kernel.config)) != kernel.row->macros) return false;
    always.store(!problem.bakes_shape(kernel.config), std::memory_order_relaxed);
    return true;
  }

  bool offer(const Shelf& shelf, const StoredKernel& kernel, const WinnerRow* winner, Match match,
             bool is_lone_winner = false, bool is_spare = false) {
    const Problem& problem = *problem_for(kernel);
    Choice choice{&kernel, winner, shelf.row, match, {}, is_lone_winner, is_spare};
    try {
      if (!has_its_macros(kernel, problem)) return false;
      choice.launch = problem.launch(kernel.config);
      for (const Step& step : choice.launch.steps) check_geometry(problem.device(), step);
    } catch (const Error&) {
      return false;  // its sizes overflow at this shape, and another's may not
    }
    return take_(choice);
  }

  const Selector& selector_;
  const Problem& problem_;
  const Layout& layout_;
  const Take& take_;
  std::string key_;
  std::map<std::size_t, std::optional<Problem>> earlier_editions_;
};

double Selector::calibration(const Shelf& shelf, std::size_t index) const {
  const Entry& entry = shelf.entries[index];
  float ratio = entry.calibration.load(std::memory_order_relaxed);
  if (ratio > 0) return ratio;
  const Edition& edition = editions_[entry.kernel->edition];
  const auto* dims = &shelf.dims[index * interface().dims.size()];
  const Problem tuned{
      *edition.definition, shelf.info, {{dims, dims + edition.definition->dims.size()}, edition.options}};
  const auto cost = tuned.cost(entry.kernel->config);
  const double error = cost && entry.row->us ? std::log(*entry.row->us / *cost) : 0;
  ratio = static_cast<float>(std::exp(error - std::clamp(error / 2, -most_drift, most_drift)));
  entry.calibration.store(ratio, std::memory_order_relaxed);
  return ratio;
}

void Selector::choose(const Problem& problem, const Layout& layout, const Take& take) const {
  Round round{*this, problem, layout, take};
  if (std::ranges::any_of(shelves_, [&](const Shelf& shelf) { return round.offer_winners(shelf); })) return;
  if (std::ranges::any_of(shelves_, [&](const Shelf& shelf) { return round.offer_role(shelf, role::plain); }))
    return;
  const std::string key = shape_key(interface(), problem.shape());
  const std::string lack =
      fmt::format("{} has no {} for {} on {}", catalog_.contents().name, interface().name,
                  kernels_.empty() && !options_key_.empty() ? options_key_ : key, describe(device_));
  catalog_.ask_to_tune(lack, device_.backend, interface().name, key);
}

std::optional<Choice> Selector::reference(const Problem& problem, const Layout& layout) const {
  std::optional<Choice> found;
  const Take take = [&](Choice& choice) { return (found = std::move(choice)).has_value(); };
  Round round{*this, problem, layout, take};
  for (const auto role : {role::reference, role::plain}) {
    if (std::ranges::any_of(shelves_, [&](const Shelf& shelf) { return round.offer_role(shelf, role); }))
      break;
  }
  return found;
}

}  // namespace tb
