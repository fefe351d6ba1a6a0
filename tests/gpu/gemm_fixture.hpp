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

struct HopperConfig {
  std::string_view shape, variant, params;

  friend std::ostream& operator<<(std::ostream& out, const HopperConfig& each) {
    return out << each.shape << ", " << each.variant << ' ' << each.params;
  }
};

// Between them, every main loop and every way in which blocks work together, on ragged shapes.
inline const auto hopper_cases = ::testing::Values(
    HopperConfig{"m=200 n=520 k=456", "hopper_persistent", "TILE_M=128 TILE_N=256 CLUSTER_M=1 CLUSTER_N=1"},
    HopperConfig{"m=200 n=520 k=456 bias=true residual=true", "hopper_persistent",
                 "TILE_M=128 TILE_N=160 CLUSTER_M=2 CLUSTER_N=2"},
    HopperConfig{"m=260 n=200 k=456 activation=gated_silu out_dtype=f32", "hopper_persistent",
                 "TILE_M=128 TILE_N=128 PING_PONG=true CLUSTER_M=2 CLUSTER_N=4"},
    HopperConfig{"m=1100 n=3080 k=136", "hopper_persistent",
                 "TILE_M=128 TILE_N=96 PING_PONG=true CLUSTER_M=2"},
    HopperConfig{"m=200 n=520 k=720 dtype=fp8", "hopper_persistent", "TILE_M=128 TILE_N=128 SLABS=1"},
    HopperConfig{"m=200 n=520 k=720 dtype=fp8 scale=block", "hopper_persistent", "TILE_M=256 TILE_N=128"},
    HopperConfig{"m=200 n=520 k=720 dtype=i8", "hopper_persistent", "TILE_M=128 TILE_N=256 CLUSTER_M=2"},
    HopperConfig{"m=5 n=203 k=1160", "hopper_split", "TILE_M=8 TILE_N=64 SPLITS=1"},
    HopperConfig{"m=5 n=203 k=1160", "hopper_split", "TILE_M=8 TILE_N=64 SPLITS=4"},
    HopperConfig{"m=100 n=400 k=1160 activation=gated_silu", "hopper_split",
                 "TILE_M=64 TILE_N=128 SPLITS=2 CLUSTER_M=2"},
    HopperConfig{"m=13 n=203 k=1168 dtype=fp8", "hopper_split", "TILE_M=16 SPLITS=3"},
    HopperConfig{"m=13 n=203 k=1168 dtype=i8", "hopper_split", "TILE_M=16 SPLITS=2"},
    HopperConfig{"m=13 n=208 k=1152 b_dtype=i4 zero_points=true", "hopper_split",
                 "TILE_M=16 TILE_N=64 SPLITS=2"},
    HopperConfig{"m=13 n=208 k=1152 b_dtype=i4", "hopper_split", "TILE_M=16 TILE_N=128 SPLITS=2"},
    HopperConfig{"m=13 n=203 k=1184 b_dtype=i4 group_size=32 zero_points=true", "hopper_any_n",
                 "TILE_M=16 SPLITS=2"},
    HopperConfig{"m=13 n=203 k=1184 b_dtype=i4 group_size=0", "hopper_split", "TILE_M=16 DEPTH=2 SPLITS=2"},
    HopperConfig{"m=13 n=208 k=1184 b_dtype=mxfp4", "hopper_split", "TILE_M=16 SPLITS=2"},
    HopperConfig{"m=13 n=203 k=1168 b_dtype=fp8 scale=channel", "hopper_split", "TILE_M=16 DEPTH=1 SPLITS=2"},
    HopperConfig{"m=40 n=406 k=1168 b_dtype=fp8 scale=block activation=gated_silu", "hopper_split",
                 "TILE_M=32 TILE_N=128 DEPTH=2 SPLITS=2"});

}  // namespace tb::test
