// Launches a database's collectives for one rank. Ranks that ran different configs would wait for each other
// in vain, and loading code can wait for a kernel that waits for this rank. So a config is chosen and loaded
// for each power of two when the communicator is made, and the ranks compare their choices as they connect.
// One thread at a time.
#pragma once

#include "runtime/launch/bound_operator.hpp"
#include "runtime/launch/rank_group.hpp"

namespace tb {

class Communicator {
 public:
  static constexpr std::size_t ticket_bytes = 256;

  // For the current device. `options` are the collectives' besides `ranks`.
  Communicator(std::shared_ptr<OpenBook> book, Backend backend, const RankGroup::Spec& spec,
               const std::string& options);

  Communicator(const Communicator&) = delete;

  [[nodiscard]] std::string ticket() const;
  void connect(std::string_view tickets);  // of all ranks, end to end

  [[nodiscard]] int ranks() const { return group_.spec().ranks; }
  // A collective at one size.
  struct Sized {
    struct Tensor {
      DataType type;
      std::int64_t elements;
    };
    std::array<Tensor, 2> tensors;  // what x and y must be
    std::optional<Plan> plan;       // none if there is nothing to compute
  };
  // The result lasts until the next call.
  const Sized& sized(std::string_view op, std::int64_t n);
  void launch(std::string_view op, std::int64_t n, const void* x, void* y, Stream stream);
  void check(Stream stream) const { group_.check(stream); }

 private:
  struct Collective {
    std::unique_ptr<BoundOperator> op;
    std::vector<ChosenPlan> by_class;  // entry i serves n up to 2^i
    std::map<std::int64_t, Sized> by_n;
  };
  [[noreturn]] void ask_to_tune(std::string_view op, std::int64_t n) const;
  void choose(const std::string& name);
  Sized resolve(std::string_view op, const Collective& collective, std::int64_t n);

  std::shared_ptr<OpenBook> book_;
  Device& device_;
  RankGroup group_;
  std::string options_;  // with the ranks
  std::map<std::string, Collective, std::less<>> collectives_;
  std::uint64_t choices_ = 0;  // a hash of all that the ranks must have in common
};

}  // namespace tb
