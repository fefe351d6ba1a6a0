// What a run is asked to do: operators with their sources, and their shapes.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "tuner/compile/unit.hpp"
#include "tuner/import/shape_source.hpp"
#include "tuner/session/fleet.hpp"

namespace tb {

struct Operator {
  explicit Operator(const OperatorSource& origin);

  DefinitionPtr definition;
  DefinitionRow row;
  std::vector<std::shared_ptr<const VariantCode>> sources;  // one for each variant
  std::string folder;                                       // the definition's, as an absolute path
  std::string user_data;                                    // a hash of its test data and Python reference
};

// One shape on one model of device.
struct Task {
  const Operator* op = nullptr;
  const DeviceModel* model = nullptr;
  Shape shape;
  std::string key;
  std::string name;
  double calls = 1;
  double work_us = 0;           // the least time that a launch could take
  std::vector<Config> contest;  // for a point inside a range: only its neighbours' winners are tried
  bool is_recheck = false;      // of a stale winner, which is the contest; a search follows only if it fails
  struct Gap {
    std::vector<Config> winners;  // on either side, which are tried first
    double likely_loss_us = 0;    // of the calls in it, while it stays untuned
  };
  std::optional<Gap> gap;  // for a token count that nobody asked for, which spare time goes to

  [[nodiscard]] const Definition& definition() const { return *op->definition; }
  [[nodiscard]] Problem problem() const { return {definition(), model->info, shape}; }
  [[nodiscard]] std::string label() const;
};

// A dim to be covered from one value to another, at a Task's other dims.
struct TaskRange {
  Task first;
  std::size_t dim = 0;
  std::int64_t last = 0;
};

// The calls of a model's layer at one token count.
struct Chain {
  std::vector<Task> links;
  std::vector<std::size_t> order;  // the links as they run
};

class Workload {
 public:
  // `op` is --op: a name, a definition's path, or empty. Reads every file that is named, and rejects bad
  // input before any device or database is touched.
  Workload(const std::string& op, ShapeQuery query, const std::vector<std::string>& inline_shape,
           Console& console);

  struct Tasks {
    std::vector<Task> tasks;
    std::vector<TaskRange> ranges;
    std::vector<Chain> chains;
  };
  // With duplicates joined, and without shapes that compute nothing.
  [[nodiscard]] Tasks tasks_for(const DeviceModel& model, Console& console) const;

  [[nodiscard]] const std::deque<Operator>& operators() const { return operators_; }
  [[nodiscard]] std::size_t unsupported_rows() const { return unsupported_rows_; }
  [[nodiscard]] bool is_recording() const;

 private:
  const Operator& operator_for(const ShapeEntry& entry);

  std::deque<Operator> operators_;
  std::vector<std::pair<const Operator*, ShapeEntry>> entries_;
  std::size_t unsupported_rows_ = 0;
};

// For estimates of the time left: how many trials a guided search takes, and how long one of them does,
// with its share of compiling unless its code is there already.
constexpr std::size_t usual_trials = 48;
Seconds trial_time(const Task& task, bool is_compiled = false);

// The task with other dims. Rejects a shape that the operator does not allow.
Task with_dims(Task task, std::vector<std::int64_t> dims);

}  // namespace tb
