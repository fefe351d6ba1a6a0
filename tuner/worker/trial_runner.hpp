// Checks and times candidates on the one device that a worker owns.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "tuner/trial/user_data.hpp"
#include "tuner/worker/messages.hpp"

namespace tb {

class TrialRunner {
 public:
  using Progress = std::function<void()>;

  // Throws unless the device runs a known-good kernel.
  TrialRunner(Device& device, std::string_view harness_code, Company company = {});

  // A warning if something else seems to be using the device; otherwise empty.
  std::string look_for_other_load();

  Done judge(const StageRequest& request, const Progress& progress);
  Outcome judge(const TrialRequest& request, const Progress& progress);
  FinalsRequest::Reply judge(const FinalsRequest& request, const Progress& progress);
  ChainChoice judge(const ChainRequest& request, const Progress& progress);
  Outcome judge(const RaggedRequest& request, const Progress& progress);
  AlgorithmsRequest::Reply judge(const AlgorithmsRequest& request, const Progress& progress);

 private:
  struct Loaded {
    const Definition* definition = nullptr;
    Config config;
    std::string macros;
    std::string maker;
    Device* device = nullptr;
    std::shared_ptr<const Program> program;  // null for a library's algorithm

    [[nodiscard]] bool serves(const Problem& problem) const;
    [[nodiscard]] Plan plan(const Problem& problem) const;
  };
  struct Staged {
    std::string shape;
    std::string folder;
    Loaded reference;
    std::optional<Loaded> prepare;
    std::vector<std::unique_ptr<Bench>> benches;  // one for each config of `prepare`
    std::shared_ptr<const std::vector<Expected>> expected;
    std::unique_ptr<Rotation> rotation;
  };
  struct Remembered {
    std::string key;
    std::shared_ptr<const std::vector<Expected>> expected;
    TensorBytes inputs;  // the user's own
    std::size_t bytes = 0;
  };

  Loaded load(const CandidateCode& candidate);
  [[nodiscard]] Problem staged_problem(const Loaded& candidate) const;
  std::vector<std::unique_ptr<Bench>> make_benches(const Problem& problem, bool skewed,
                                                   const TensorBytes& inputs);
  TensorBytes user_inputs(const Problem& problem);
  Expected run_reference(const Problem& problem, Bench& bench);
  void stage_bench(const std::string& key, const Problem& problem);
  Rotation& rotation();
  // For the staged shape. The plans grow `workspace` to what they need, and launch with it.
  std::vector<Launcher> launchers_of(const std::vector<CandidateCode>& candidates, Buffer& workspace);

  Harness harness_;
  UserData user_data_;
  std::map<std::string, DefinitionPtr> definitions_;
  std::deque<Remembered> remembered_;  // so that a shape's reference runs once, however often it is staged
  std::unique_ptr<Staged> staged_;
};

}  // namespace tb
