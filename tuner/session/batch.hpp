// The candidates that a device tries next on one shape, already compiling. Batches are planned ahead, on
// other threads, so that neither the search nor the compilers keep a device waiting.
#pragma once

#include "tuner/session/history.hpp"
#include "tuner/session/precedents.hpp"

namespace tb {

struct Batch {
  const Task* task = nullptr;
  Problem problem;
  Essentials essentials;
  History history;
  std::optional<History> library_history;  // if the operator has such variants
  std::vector<Candidate> candidates;
  std::vector<std::vector<Candidate>> generals;  // of each list, the first that passes becomes a fallback
  std::string default_config;                    // the id of what would run without tuning
  double likely_gain = 0;
  bool is_last = false;
  bool ends_search = false;     // and not just this run's share of it
  bool is_close_final = false;  // no trials, and a long final round
};

struct BatchPlan {
  std::size_t size = 0;
  bool with_general = false;
  std::string default_config;  // if an earlier batch has found it
  bool is_close_final = false;
};

// The variants that name a library and admit the problem.
std::vector<std::size_t> library_variants(const Problem& problem);

// The default coefficients were fitted on CPUs, and on the targets that have pre-tuned configs.
bool has_fitted_costs(const Problem& problem);

// With no candidates.
Batch empty_batch(Context& context, const Task& task);
Batch plan_batch(Context& context, Precedents& precedents, const Task& task, const BatchPlan& plan);

// Identifies an operator's sources, space and compiler: a search that ended under one need not be repeated.
std::string search_id(const Operator& op, const DeviceModel& model, const TuneSettings& settings);
// Follows that id in the `searched` of a winner that has had its closer final.
constexpr std::string_view after_close_final = " close";

}  // namespace tb
