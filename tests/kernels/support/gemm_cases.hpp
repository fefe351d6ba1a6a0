// gemm's family as test cases, and its meaning in float64 host code that shares nothing with the kernels.
#pragma once

#include <string>
#include <vector>

#include "tests/kernels/support/cases.hpp"

namespace tb::test {

const OperatorSource& gemm();

// gemm's table has settings without dims, since each variant needs its own. The small ones have between them
// every value of every option, and the first is plain bf16. The large ones combine them further, for a real
// GPU. A model's have a number of tokens too, and are only compiled.
const std::vector<std::string>& gemm_family(Size size = Size::small);

// The small members from this one on each show one more kind of weights that are narrower than A.
inline constexpr int first_kind_of_weights = 12;

struct HopperConfig {
  std::string_view shape, variant, params;

  friend std::ostream& operator<<(std::ostream& out, const HopperConfig& each) {
    return out << each.shape << ", " << each.variant << ' ' << each.params;
  }
};

// Between them, every main loop and every way in which blocks work together, on ragged shapes.
const std::vector<HopperConfig>& hopper_cases();

bool has_4_bit_weights(std::string_view settings);

Problem gemm_problem(const DeviceInfo& device, const std::string& settings, Rows rows = Rows::dense);

// One problem on the device, with the float64 result to check configs against.
class GemmCase {
 public:
  GemmCase(Rig& rig, const std::string& settings, Rows rows = Rows::dense);

  [[nodiscard]] const Problem& problem() const { return problem_; }

  // Empty if the config passes the tuner's check; otherwise what is wrong, with the shape and the config.
  std::string fault_of(const Config& config, const Edit& edit = {});
  std::string fault_of(const Plan& plan);
  // The same for `count` configs of a variant, drawn by `seed`. That it admits none is a fault too.
  std::string fault_of_sample(std::string_view variant, int count, int seed);

 private:
  Rig& rig_;
  std::string name_;
  Problem problem_;
  Bench bench_;
  Expected expected_;
};

// The last element of C, where the last rows of A and B hold only `a` and `b`, in tensors of more than 2^31
// elements. The variants for few tokens get few, so only their B is that large.
double far_corner_product(Rig& rig, std::string_view variant, double a, double b);

}  // namespace tb::test
