// The fixture of the gemm tests that need an NVIDIA GPU.
#pragma once

#include <gtest/gtest.h>

#include "spaces/support/error.hpp"
#include "tests/kernels/support/gemm_cases.hpp"

namespace tb::test {

class GemmOnNvidia : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      static Rig shared{open_device(Backend::cuda, 0)};
      rig_ = &shared;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::device) throw;
      GTEST_SKIP() << error.what();
    }
  }

  [[nodiscard]] Rig& rig() const { return *rig_; }
  [[nodiscard]] Stream stream() const { return rig_->harness().stream(); }
  [[nodiscard]] Problem problem_of(const std::string& shape) const {
    return gemm_problem(rig_->device().info(), shape);
  }

  Expected run_reference(const Problem& problem, Bench& bench) const {
    return bench.run_reference(rig_->plan(gemm(), problem, most_promising(problem, "reference").value()));
  }

  // How many elements of C differ from the reference's by more than the operator allows.
  [[nodiscard]] std::uint64_t wrong_elements(const Problem& problem, const void* c,
                                             const Expected& expected) const {
    const Tolerance bound = problem.test_data()[c_index].tolerance;
    return rig()
        .harness()
        .compare(c, expected.outputs[c_index].data(), rows_of(problem.operands()[c_index]), 0, bound.relative,
                 bound.absolute + bound.of_rms * expected.rms[c_index])
        .count;
  }

  static constexpr std::size_t c_index = 2;

 private:
  Rig* rig_ = nullptr;
};

class GemmOnHopper : public GemmOnNvidia {
 protected:
  void SetUp() override {
    GemmOnNvidia::SetUp();
    if (IsSkipped()) return;
    if (rig().device().info().target != "sm_90a") GTEST_SKIP() << "the GPU is not a Hopper";
  }
};

}  // namespace tb::test
