#include "tuner/worker/trial_runner.hpp"

#include <algorithm>

#include "db/keys.hpp"
#include "runtime/launch/rank_group.hpp"
#include "spaces/problem/space.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/hash.hpp"
#include "tuner/trial/other_load.hpp"
#include "tuner/trial/probes.hpp"
#include "tuner/vendor/baseline.hpp"

namespace tb {
namespace {

// A single launch also counts the time to enqueue it, so a small kernel is given that much slack. A library's
// call can take 60 µs of the host's time.
bool is_clear_loser(double us, double best_us, bool is_of_library) {
  const double slack_us = is_of_library ? 150 : 40;
  return best_us == TrialRequest::check_only || (best_us > 0 && us > 1.5 * best_us + slack_us);
}

// What a config is to blame for is a result; a fault of the device is thrown on, and ends the worker.
template <class Attempt>
Outcome outcome_of(const Attempt& attempt) {
  try {
    return attempt();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::device || error.kind() == ErrorKind::failure) throw;
    if (error.kind() == ErrorKind::out_of_memory) return {std::string{machine_failed}, error.what(), {}};
    const bool mismatch = error.kind() == ErrorKind::bad_input;
    return {std::string{mismatch ? status::compile_error : status::over_limits}, error.what(), {}};
  }
}

}  // namespace

TrialRunner::TrialRunner(Device& device, std::string_view harness_code, Company company)
    : harness_(device, harness_code, std::move(company)) {
  harness_.test_device();
}

std::string TrialRunner::look_for_other_load() { return other_load_warning(harness_); }

bool TrialRunner::Loaded::serves(const Problem& problem) const {
  return problem.admits(config) && macros_key(problem.macros(config)) == macros;
}

Plan TrialRunner::Loaded::plan(const Problem& problem) const {
  if (program) return {program, problem.launch(config)};
  return library_plan(*device, problem, definition->variants[config.variant], config, maker,
                      problem.launch(config));
}

TrialRunner::Loaded TrialRunner::load(const CandidateCode& candidate) {
  DefinitionPtr& definition = definitions_[candidate.definition];
  if (!definition) definition = parse_definition(candidate.definition, "a stored definition");
  const Config config = find_config(*definition, candidate.variant, candidate.params).value();
  const Variant& variant = definition->variants[config.variant];
  return {definition.get(),
          config,
          candidate.macros,
          candidate.maker,
          &harness_.device(),
          variant.is_library()
              ? nullptr
              : std::make_shared<Program>(harness_.device(), candidate.object, *definition, config)};
}

Problem TrialRunner::staged_problem(const Loaded& candidate) const {
  const DeviceInfo& device = harness_.device().info();
  const Definition& definition = *candidate.definition;
  return {definition, device, make_shape(definition, parse_settings(staged_->shape), device.fp8())};
}

std::vector<std::unique_ptr<Bench>> TrialRunner::make_benches(const Problem& problem, bool skewed,
                                                              const TensorBytes& inputs) {
  std::vector<std::unique_ptr<Bench>> benches;
  if (std::optional<Loaded> prepare = staged_->prepare) {
    for (const Config& config : data_sets(problem, prepare->config.variant)) {
      prepare->config = config;
      const Plan plan = prepare->plan(problem);
      benches.push_back(std::make_unique<Bench>(harness_, problem, &plan, skewed, inputs));
    }
  } else {
    benches.push_back(std::make_unique<Bench>(harness_, problem, nullptr, skewed, inputs));
  }
  return benches;
}

TensorBytes TrialRunner::user_inputs(const Problem& problem) {
  return staged_->folder.empty() ? TensorBytes{} : user_data_.inputs(problem, staged_->folder);
}

Expected TrialRunner::run_reference(const Problem& problem, Bench& bench) {
  if (staged_->folder.empty() || problem.definition().python_reference.empty())
    return bench.run_reference(staged_->reference.plan(problem));
  return user_data_.expected(problem, bench, staged_->folder);
}

void TrialRunner::stage_bench(const std::string& key, const Problem& problem) {
  const auto known = std::ranges::find(remembered_, key, &Remembered::key);
  if (known != remembered_.end()) {
    staged_->benches = make_benches(problem, false, known->inputs);
    staged_->expected = known->expected;
    return;
  }
  Remembered entry{.key = key, .inputs = user_inputs(problem)};
  staged_->benches = make_benches(problem, false, entry.inputs);
  const auto expected = std::make_shared<std::vector<Expected>>();
  for (const auto& bench : staged_->benches) {
    expected->push_back(run_reference(problem, *bench));
    for (const GuardedBuffer& output : expected->back().outputs) entry.bytes += output.size();
  }
  staged_->expected = entry.expected = expected;
  for (const std::string& input : entry.inputs) entry.bytes += input.size();
  remembered_.push_back(std::move(entry));

  constexpr std::size_t most_remembered = 512;
  const std::size_t allowance = harness_.device().memory().total / 8;
  std::size_t bytes = 0;
  for (const Remembered& each : remembered_) bytes += each.bytes;
  for (; bytes > allowance || remembered_.size() > most_remembered; remembered_.pop_front()) {
    bytes -= remembered_.front().bytes;
  }
}

Rotation& TrialRunner::rotation() {
  const std::span benches{staged_->benches};
  if (!staged_->rotation)
    staged_->rotation = std::make_unique<Rotation>(*benches.front(), benches.subspan(1));
  return *staged_->rotation;
}

Done TrialRunner::judge(const StageRequest& request, const Progress& /*progress*/) {
  staged_ = std::make_unique<Staged>(
      Staged{.shape = request.shape, .folder = request.folder, .reference = load(request.reference)});
  if (!request.prepare.empty()) staged_->prepare = load(request.prepare.front());
  const Problem problem = staged_problem(staged_->reference);
  const double sets = staged_->prepare ? Space{problem, staged_->prepare->config.variant}.size() : 1;
  if (sets * static_cast<double>(bench_bytes(problem.operands())) >
      static_cast<double>(harness_.device().memory().free) / 2)
    remembered_.clear();
  stage_bench(hash_id({request.shape, request.reference.definition, request.reference.object}), problem);
  harness_.device().synchronize(harness_.stream());
  return {};
}

Outcome TrialRunner::judge(const TrialRequest& request, const Progress& progress) {
  return outcome_of([&]() -> Outcome {
    const Loaded candidate = load(request.candidate);
    const Plan plan = candidate.plan(staged_problem(candidate));
    double us = 0;
    for (std::size_t set = 0; set < staged_->benches.size(); ++set) {
      const Checked checked =
          staged_->benches[set]->check(plan, (*staged_->expected)[set], request.must_repeat);
      if (checked.fault) return {std::string{status::wrong_result}, *checked.fault, {}};
      us += checked.us / static_cast<double>(staged_->benches.size());
    }
    if (is_clear_loser(us, request.best_us, candidate.program == nullptr))
      return {std::string{status::ok}, "", {us, 0}};
    progress();
    const Buffer workspace{harness_.device(), plan.workspace_bytes()};
    const Launcher launcher = [&](auto arguments, Stream stream) {
      plan.launch(arguments, workspace.data(), stream);
    };
    return {std::string{status::ok}, "", time_interleaved(rotation(), {&launcher, 1}, trial_effort).front()};
  });
}

std::vector<Launcher> TrialRunner::launchers_of(const std::vector<CandidateCode>& candidates,
                                                Buffer& workspace) {
  std::vector<Launcher> launchers;
  for (const CandidateCode& each : candidates) {
    const Loaded candidate = load(each);
    const auto plan = std::make_shared<const Plan>(candidate.plan(staged_problem(candidate)));
    if (plan->workspace_bytes() > workspace.size()) {
      harness_.device().synchronize(harness_.stream());
      workspace = {harness_.device(), plan->workspace_bytes()};
    }
    launchers.emplace_back([plan, &workspace](auto arguments, Stream stream) {
      plan->launch(arguments, workspace.data(), stream);
    });
    if (plan->steps().steps.empty())
      launchers.back()(rotation().next(), harness_.stream());  // loads a library's kernel
  }
  return launchers;
}

FinalsRequest::Reply TrialRunner::judge(const FinalsRequest& request, const Progress& progress) {
  Buffer workspace;
  std::vector<Launcher> launchers = launchers_of(request.candidates, workspace);
  FinalsRequest::Reply reply;
  try {
    if (request.with_vendor) {
      for (Launcher& baseline : vendor_baselines(harness_.device(), staged_problem(staged_->reference))) {
        baseline(rotation().next(), harness_.stream());  // the library loads its kernel on the first call
        launchers.push_back(std::move(baseline));
      }
    }
  } catch (const Error& error) {
    reply.note = fmt::format("no comparison with the vendor library: {}", error.what());
  }
  progress();
  if (request.apart) {
    const Buffer elsewhere{harness_.device(), sizeof(float)};
    const Launcher foreign = [&](auto /*arguments*/, Stream /*stream*/) {
      harness_.fill(elsewhere.data(), {1, 1, 1, static_cast<int>(DataType::f32)}, 0, 0, 1);
    };
    reply.times = time_apart(rotation(), launchers, foreign, request.effort);
  } else {
    reply.times = time_interleaved(rotation(), launchers, request.effort);
  }
  if (reply.times.size() > request.candidates.size()) reply.vendor_us = reply.times.back().us;
  reply.times.resize(request.candidates.size());
  return reply;
}

ChainChoice TrialRunner::judge(const ChainRequest& request, const Progress& progress) {
  std::vector<std::unique_ptr<Staged>> shapes;
  Buffer workspace;
  std::vector<Link> links;
  std::vector<std::size_t> counts;
  for (const ChainRequest::Shape& shape : request.links) {
    judge(shape.stage, progress);
    links.push_back({&rotation(), launchers_of(shape.candidates, workspace)});
    counts.push_back(shape.candidates.size());
    shapes.push_back(std::move(staged_));
    progress();
  }
  return choose_in_chain(counts, request.roomy, chain_timer(links, request.order));
}

AlgorithmsRequest::Reply TrialRunner::judge(const AlgorithmsRequest& request, const Progress& /*progress*/) {
  const auto call = as_gemm_call(staged_problem(staged_->reference));
  if (!call || !call->is_exact) return {};
  VendorLibrary& library = vendor_library(request.library, harness_.device());
  if (library.version() != request.version)
    fail(ErrorKind::over_limits, "a machine has {}, and not {}", library.version(), request.version);
  return {library.algorithms(*call, request.most)};
}

Outcome TrialRunner::judge(const RaggedRequest& request, const Progress& progress) {
  return outcome_of([&]() -> Outcome {
    const Loaded candidate = load(request.candidate);
    const auto serves = [&](const Problem& problem) {
      if (harness_.group() != nullptr && staged_bytes(problem) > harness_.group()->spec().most_bytes)
        return false;
      return candidate.serves(problem) && staged_->reference.serves(problem) &&
             (!staged_->prepare || staged_->prepare->serves(problem));
    };
    Outcome outcome;
    if (has_input_files(*candidate.definition)) return outcome;
    for (const Probe& probe : ragged_probes(staged_problem(candidate), serves)) {
      progress();
      std::optional<Plan> plan;
      try {
        plan = candidate.plan(probe.problem);
      } catch (const Error&) {
        continue;  // the runtime passes over a config that it cannot plan, too
      }
      for (const auto& bench : make_benches(probe.problem, probe.skewed, user_inputs(probe.problem))) {
        if (const auto fault = bench->check(*plan, run_reference(probe.problem, *bench), false).fault)
          return {std::string{status::wrong_result}, fmt::format("at {}, {}", probe.name, *fault), {}};
      }
      outcome.status = status::ok;
    }
    return outcome;
  });
}

}  // namespace tb
