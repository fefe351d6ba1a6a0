// One problem's tensors on the device: random inputs, the reference's outputs, and the check that every
// candidate must pass before it is timed. A tuner selects for kernels that are fast because they are wrong.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tuner/trial/guarded_buffer.hpp"

namespace tb {

// The reference's outputs, by operand. They can be kept for a later Bench of the same problem, whose
// inputs will be the same.
struct Expected {
  std::vector<GuardedBuffer> outputs;
  std::vector<double> rms;
};

// For each operand, what its memory holds; empty for those that are left out.
using TensorBytes = std::vector<std::string>;

struct Checked {
  std::optional<std::string> fault;  // after one, the Bench must not be used again
  double us = 0;                     // the quicker of the check's launches
};

class Bench {
 public:
  // Fills the inputs that are not `given`, and runs `prepare` if there is one. With `skewed`, each tensor
  // starts one element past its alignment. Throws out_of_memory if the problem does not fit.
  Bench(Harness& harness, const Problem& problem, const Plan* prepare, bool skewed = false,
        const TensorBytes& given = {});

  [[nodiscard]] Harness& harness() const { return harness_; }
  [[nodiscard]] const std::vector<Operand>& operands() const { return operands_; }
  [[nodiscard]] const std::vector<CallArgument>& arguments() const { return arguments_; }

  // Rejects a reference that strays from its buffers or gives nothing finite.
  Expected run_reference(const Plan& reference);
  // For a reference on the host.
  [[nodiscard]] std::string download_input(std::size_t operand) const;
  Expected expect(const TensorBytes& outputs);

  // Launches twice, with outputs and scratch poisoned differently each time.
  Checked check(const Plan& plan, const Expected& expected, bool must_repeat);

  // An `inout` operand's first contents.
  [[nodiscard]] const GuardedBuffer& original(std::size_t operand) const { return originals_[operand]; }

 private:
  struct Run {
    std::optional<std::string> fault;
    double us = 0;
  };
  Run run(const Plan& plan, std::uint8_t poison);
  void upload(std::size_t operand, const std::string& bytes) const;
  Expected keep_outputs();
  [[nodiscard]] bool is(std::size_t operand, Use use) const;
  [[nodiscard]] bool is_written(std::size_t operand) const {
    return is(operand, Use::out) || is(operand, Use::inout);
  }
  [[nodiscard]] std::string describe_mismatch(std::size_t operand, const Harness::Tally& tally,
                                              const Expected& expected) const;

  Harness& harness_;
  std::vector<Operand> operands_;
  std::vector<TestData> test_data_;
  std::vector<GuardedBuffer> buffers_;
  std::vector<GuardedBuffer> originals_;
  std::vector<std::uint64_t> input_hashes_;
  std::vector<CallArgument> arguments_;
};

// The device memory that a Bench and its Expected take.
std::size_t bench_bytes(const std::vector<Operand>& operands);

}  // namespace tb
