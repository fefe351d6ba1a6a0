// Chooses what to launch, for one operator and set of options on one device. It needs no device present,
// so `tune query` gives the very answer that an application gets.
//
// The stored devices are tried in order: this one, then those whose code runs here, the most alike first,
// then untimed code. On each, the shape's own winner comes first. For another shape, the winners of the
// nearest shapes compete: each one's measured time is scaled by its definition's cost estimate, which
// knows where tiles and waves end. The general fallbacks follow, and `plain` is last.
#pragma once

#include <atomic>
#include <deque>
#include <functional>

#include "runtime/select/catalog.hpp"
#include "spaces/definition/outline.hpp"
#include "spaces/problem/cost_formula.hpp"
#include "spaces/problem/problem.hpp"

namespace tb {

// The numbers are part of the C API.
enum class Match : std::uint8_t { exact, near_shape, other_device, untimed, fallback };
std::string_view name_of(Match match);  // `fallback` is "default"

struct StoredKernel {
  const KernelRow* row = nullptr;
  const ConfigRow* config_row = nullptr;
  const CodeRow* code = nullptr;
  const Definition* definition = nullptr;
  std::size_t edition = 0;
  Config config;
  bool disabled = false;

  [[nodiscard]] const Variant& variant() const { return definition->variants[config.variant]; }
  [[nodiscard]] bool is_of_library() const { return variant().is_library(); }

  struct Learned {  // on first use, to make later choices quick
    std::once_flag once;
    std::optional<CostFormula> cost;
    std::atomic<bool> macros_always_match = false;
  };
  std::unique_ptr<Learned> learned = std::make_unique<Learned>();
};

struct Choice {
  const StoredKernel* kernel = nullptr;
  const WinnerRow* winner = nullptr;  // the shape that it won on; null for a fallback
  const DeviceRow* device = nullptr;  // that it is stored for
  Match match = Match::exact;
  Launch launch;
  bool is_lone_winner = false;
  bool is_spare = false;  // a fallback that stands in for the winners on either side

  // Whether it beat the vendor's library on this shape and device by more than the noise: beside a foreign
  // kernel, if it was timed so.
  [[nodiscard]] bool beats_vendor() const;
  [[nodiscard]] std::string reason() const;
};

class Selector {
 public:
  // `disabled` holds variants' names and configs' ids. Rejects unknown options, and throws not_found if
  // the file lacks the operator or has nothing for this device. Lone calls run among other people's kernels,
  // which ours cannot overlap, and get the kernel that was fastest there.
  Selector(const Catalog& catalog, std::string_view op, const Settings& options, DeviceInfo device,
           const std::vector<std::string>& disabled = {}, bool for_lone_calls = false);

  [[nodiscard]] const Definition& interface() const { return *editions_.front().definition; }
  [[nodiscard]] const std::vector<Outline>& outlines() const { return outlines_; }
  [[nodiscard]] Problem problem(std::vector<std::int64_t> dims, const Layout& layout = {}) const;

  // Offers the choices, best first, until one is taken. If none is, throws not_found with the `tune`
  // command that adds the shape.
  using Take = std::function<bool(Choice& choice)>;
  void choose(const Problem& problem, const Layout& layout, const Take& take) const;

  // How this device's winners fared against their baseline, which is an engine's kernel where one was timed,
  // and else the vendor's library. For a shape that was not tuned, the two winners count that differ from it
  // only in the first dim and lie nearest on either side.
  enum class Standing : std::uint8_t { untuned, not_faster, faster };
  [[nodiscard]] Standing standing(const Problem& problem, const Choice& choice) const;

  // Why a GPU got `plain` or the reference, unless that won against faster kinds of kernel.
  [[nodiscard]] std::optional<std::string> cliff(const Problem& problem, const Choice& choice) const;

  // What launches are checked against.
  [[nodiscard]] std::optional<Choice> reference(const Problem& problem, const Layout& layout) const;

 private:
  struct Edition {
    const Definition* definition = nullptr;
    std::vector<Value> options;
  };
  struct Winner {
    const WinnerRow* row = nullptr;
    const StoredKernel* kernel = nullptr;
  };
  struct Entry : Winner {
    Entry(const WinnerRow* winner, const StoredKernel* stored) : Winner{winner, stored} {}
    Winner library, lone;                        // they go first, but only on this very shape and device
    mutable std::atomic<float> calibration = 0;  // measured over estimated time; worked out on first use
  };
  struct Shelf {  // what one stored device has
    const DeviceRow* row = nullptr;
    DeviceInfo info;
    Match match = Match::exact;
    std::deque<Entry> entries;
    std::vector<std::int64_t> dims;  // of each entry in turn
    std::vector<float> log_dims;     // those of capacities weigh next to nothing
    std::vector<std::pair<std::string_view, const StoredKernel*>> fallbacks;  // with their roles
  };
  class Round;

  [[nodiscard]] float log_of(std::size_t dim, std::int64_t size) const;
  // Whether an entry has these dims from `first` on, capacities apart.
  [[nodiscard]] bool agrees(const Shelf& shelf, std::size_t entry, const std::vector<std::int64_t>& dims,
                            std::size_t first = 0) const;

  std::optional<std::size_t> edition_of(const Definition& definition);
  const StoredKernel* kernel(const std::string& id);
  void stock(Shelf& shelf, const DeviceRow& device);
  [[nodiscard]] double calibration(const Shelf& shelf, std::size_t entry) const;

  const Catalog& catalog_;
  DeviceInfo device_;
  std::vector<std::string> disabled_;
  bool for_lone_calls_;
  std::string options_key_;
  std::vector<Outline> outlines_;
  std::vector<Edition> editions_;  // the interface first
  std::map<std::string_view, StoredKernel> kernels_;
  std::deque<Shelf> shelves_;
};

}  // namespace tb
