// An operator with its options fixed, as an application calls it: from dims and pointers to a launch, on
// whichever device is current. Safe from many threads.
#pragma once

#include <memory>
#include <span>

#include "runtime/launch/open_book.hpp"

namespace tb {

struct Call {
  std::span<const std::int64_t> dims;
  std::span<const std::int64_t> strides;    // the first few; the rest are dense
  std::span<const CallArgument> arguments;  // the first few; the rest are null, or at their defaults
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  Stream stream;
};

// A scalar that a plan's kernels do not read, so that a call may only give its default.
struct FixedScalar {
  std::size_t index = 0;  // among the call's arguments
  DataType type = DataType::f32;
  std::uint64_t bits = 0;
  bool by_edition = false;  // the kernels are of an edition that lacks it; otherwise its `when` fails

  [[nodiscard]] bool is_contradicted(std::span<const CallArgument> arguments) const {
    return index < arguments.size() && (arguments[index].bits ^ bits) << (64 - bits_of(type)) != 0;
  }
};

struct ChosenPlan {
  Device* device = nullptr;
  bool declined = false;
  bool is_between = false;         // two tuned counts; known only where the mode or a recording asks
  bool awaits_library = false;     // it stands in for a library that could not be started during a capture
  std::optional<Plan> plan;        // empty if it is declined, or there is nothing to compute
  Choice choice;                   // its launch has moved into the plan
  std::vector<std::int64_t> dims;  // as the caller gave them
  Layout layout;
  std::uint64_t needed = 0;  // a bit for each argument that must not be null
  std::uint64_t unused = 0;  // and for each that must be, since the options leave it out
  std::size_t least_arguments = 0;
  std::vector<FixedScalar> fixed;
  std::vector<std::array<std::uint8_t, 2>> apart;  // a written tensor, and one that must have another address

  // How many arguments an edition must take to honour these; 0 if the plan's own does.
  [[nodiscard]] std::size_t arguments_to_honour(std::span<const CallArgument> arguments) const {
    std::size_t count = 0;
    for (const FixedScalar& scalar : fixed) {
      if (scalar.by_edition && scalar.is_contradicted(arguments)) count = scalar.index + 1;
    }
    return count;
  }

  [[nodiscard]] std::size_t workspace_bytes() const { return plan ? plan->workspace_bytes() : 0; }
};

class BoundOperator {
 public:
  struct Spec {
    std::string name;
    std::string dims;     // their names, in the order that calls give them; empty for the definition's
    std::string options;  // "dtype=f16 bias=true"
    std::optional<Backend> backend;
    bool only_if_faster = false;  // decline wherever ours is not known to beat the vendor's library
    bool between = false;         // with that, go by Selector::standing
    bool lone = false;            // among other people's kernels, as `only_if_faster` is without `between`
  };

  // Rejects unknown dims and options. That the file lacks the operator shows only in a call, so that the
  // call can be recorded or declined.
  BoundOperator(std::shared_ptr<OpenBook> book, Spec spec);

  [[nodiscard]] Backend backend() const { return backend_; }
  [[nodiscard]] const Definition* interface() const { return interface_; }  // null if the file lacks it

  // The best plan that needs at most call.workspace_bytes. Of the tensors, only the alignment matters.
  [[nodiscard]] ChosenPlan choose(const Call& call) const;
  // The same from this thread's cache; valid until the thread's next lookup.
  [[nodiscard]] const ChosenPlan& lookup(const Call& call) const;
  // What the plan's arguments must be.
  [[nodiscard]] Problem problem(const ChosenPlan& plan) const;

  // These return false if the call is declined.
  [[nodiscard]] bool launch(const Call& call) const;
  [[nodiscard]] bool launch(const ChosenPlan& plan, const Call& call) const;

 private:
  [[nodiscard]] const Selector& selector(const ChosenPlan& plan) const;
  [[nodiscard]] std::string shape_words(const ChosenPlan& plan) const;  // each after a space
  [[nodiscard]] std::vector<std::int64_t> all_dims(std::span<const std::int64_t> given) const;
  [[nodiscard]] Layout layout_of(const Call& call) const;
  [[nodiscard]] std::uint8_t alignment(const Call& call, std::size_t argument) const;
  [[nodiscard]] const ChosenPlan& cached(Device& device, const Call& call, std::size_t workspace_bytes,
                                         std::size_t least_arguments = 0) const;
  [[nodiscard]] ChosenPlan make_plan(Device& device, const Call& call, std::size_t workspace_bytes,
                                     std::size_t least_arguments) const;
  void select(ChosenPlan& chosen, std::size_t workspace_bytes, Stream stream) const;
  bool plan_library(ChosenPlan& chosen, const Problem& problem, Choice& choice, Stream stream) const;
  void keep_apart(ChosenPlan& chosen, const Problem& problem) const;
  void fix_scalars(ChosenPlan& chosen, const Problem& problem) const;
  void check_scalars(const ChosenPlan& plan, const Call& call) const;
  void run(const ChosenPlan& plan, const Call& call) const;
  void run_checked(const ChosenPlan& plan, const Call& call) const;
  void record(std::span<const std::int64_t> dims, const ChosenPlan* plan, Stream stream) const;
  void log(const ChosenPlan& plan, const std::string& why_declined) const;

  std::shared_ptr<OpenBook> book_;
  Spec spec_;
  Backend backend_;
  std::uint64_t id_;  // never reused, unlike its address
  Settings options_;
  const Definition* interface_ = nullptr;
  std::vector<std::string> dim_names_;
  std::vector<std::size_t> dim_positions_;
  std::vector<const Argument*> arguments_;  // those that are from_caller
  std::uint64_t tensors_ = 0;               // a bit for each of those that is a tensor
  bool is_collective_ = false;
  mutable std::mutex mutex_;
  mutable std::map<const Device*, Selector> selectors_;
};

}  // namespace tb
