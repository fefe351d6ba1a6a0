// Compiles and checks single configs in this process, through the tuner's own compilers, plans and check.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tuner/compile/compiler.hpp"
#include "tuner/trial/bench.hpp"

namespace tb::test {

// Makes an empty folder the current one, and removes it.
class InTemporaryFolder {
 public:
  InTemporaryFolder();
  InTemporaryFolder(const InTemporaryFolder&) = delete;
  ~InTemporaryFolder();

 private:
  std::filesystem::path before_ = std::filesystem::current_path();
  std::string path_;
};

// Throws with the log if the source has errors.
Compiled compile_unit(const Unit& unit);

Unit unit_of(const OperatorSource& op, const Problem& problem, const Config& config);

// `count` admitted configs, the same in every run; none if the variant admits none.
std::vector<Config> sample_configs(const Problem& problem, std::string_view variant, int count, int seed);

// The config of lowest cost, of one variant or of all but the reference ones, among those that have the
// parameters in `with`, such as "SPLITS=3 TILE_N=64".
std::optional<Config> most_promising(const Problem& problem, std::string_view variant = {},
                                     std::string_view with = {});

// One launch of a CUDA kernel that is given as text, and takes `parameters` values of 8 bytes.
Plan cuda_kernel(Device& device, std::string_view source, const std::string& name, Step step,
                 std::size_t parameters);

// The value that a scalar argument has in tests.
double tuned_scalar(const Problem& problem, std::string_view name);

// The e2m1 float whose bits are those of a signed 4-bit integer.
double e2m1_of_nibble(double integer);

// TUNEBOOK_SAMPLES, by default 1: multiplies the number of configs that tests draw.
int sample_factor();

// A change to a kernel's source or headers, for showing that a check can fail.
struct Edit {
  std::string from;
  std::string to;
};

class Rig {
 public:
  explicit Rig(Device& device);

  [[nodiscard]] Device& device() const { return harness_.device(); }
  [[nodiscard]] Harness& harness() { return harness_; }

  Plan plan(const OperatorSource& op, const Problem& problem, const Config& config, const Edit& edit = {});

  // An operand's memory, padding included, as numbers; and the way back.
  std::vector<double> download(const Operand& operand, const void* data);
  GuardedBuffer upload(const Operand& operand, const std::vector<double>& values);

 private:
  Harness harness_;
  std::map<std::string, std::shared_ptr<const Program>> programs_;
};

// An operand's memory, padding included.
struct HostTensor {
  Operand operand;
  std::vector<double> values;

  // An axis of extent 1 is broadcast.
  double& at(std::initializer_list<std::int64_t> indices);
};

using HostTensors = std::map<std::string, HostTensor>;

// Downloads a bench's tensors, has `compute` write the outputs among them, and uploads those.
Expected float64_outputs(Rig& rig, const Bench& bench, const std::function<void(HostTensors&)>& compute);

}  // namespace tb::test
