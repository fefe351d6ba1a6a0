// A config for one task, with the keys that it is stored under.
#pragma once

#include "tuner/session/compile_pool.hpp"
#include "tuner/session/task.hpp"

namespace tb {

struct Candidate {
  // `must_repeat` is part of the check, and so of the fingerprint.
  Candidate(const Task& task, const Problem& problem, Config chosen, bool must_repeat);

  // Starts the compile, unless the config is known not to launch.
  Candidate& submit(CompilePool& compilers);
  // Waits for it.
  [[nodiscard]] const Build& build() const { return refusal ? *refusal : compiled.get(); }
  [[nodiscard]] bool is_built() const;

  [[nodiscard]] std::string name() const { return describe(*op->definition, config); }
  [[nodiscard]] bool is_of_library() const { return op->definition->variants[config.variant].is_library(); }
  // These two need a build that is `ok`.
  [[nodiscard]] CandidateCode code(SharedDatabase& shared_database) const;
  void store(Database& database) const;

  const Operator* op;
  const DeviceModel* model;
  Config config;
  Macros macros;
  ConfigRow config_row;
  KernelRow kernel;
  std::string fingerprint;  // changes when anything that a trial measures does
  std::optional<Build> refusal;
  std::shared_future<Build> compiled;
};

// The kernels that every set of options keeps, and that candidates are checked with.
struct Essentials {
  Essentials(const Task& task, const Problem& problem, CompilePool& compilers);

  // The first that did not build, with its message; waits for them.
  [[nodiscard]] std::optional<std::string> failure() const;
  // All but `plain`, which is checked first. They replace those of an earlier source or definition.
  void store(Database& database) const;

  Candidate plain;
  Candidate reference;
  std::optional<Candidate> prepare;
};

// Makes it a fallback in place of any earlier edition of itself.
void store_fallback(Database& database, const Candidate& candidate, std::string_view role);

// The first config of a variant, such as `plain`, that has no choice to make. Rejects if none is admitted.
Config first_config(const Problem& problem, std::size_t variant);

}  // namespace tb
