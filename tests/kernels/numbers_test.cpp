// The portable conversions, against the host's own, which work on doubles and share no code with them.
#include <gtest/gtest.h>

#include <cmath>

#include "spaces/expression/data_type.hpp"

// Device code and host code both call their namespace tb, and never meet except here.
#define tb device_tb
#include "primitives/activations.h"
#undef tb

namespace tb {
namespace {

using device_tb::bf16, device_tb::f16, device_tb::e4m3fn, device_tb::e4m3fnuz;
using device_tb::from_float, device_tb::to_float, device_tb::gelu, device_tb::silu;

// Every value decodes; it, and the floats at and beside the midpoint to its successor, round as they should.
template <class T>
void expect_exact_conversions(DataType type) {
  for (unsigned bits = 0; bits < 1U << bits_of(type); ++bits) {
    const float value = to_float(T{static_cast<decltype(T::bits)>(bits)});
    ASSERT_EQ(std::isnan(value), std::isnan(decode(type, bits))) << bits;
    if (std::isnan(value)) continue;
    ASSERT_EQ(value, decode(type, bits)) << bits;
    ASSERT_EQ(from_float<T>(value).bits, bits);
    const auto middle = static_cast<float>((value + decode(type, bits + 1)) / 2);
    if (!std::isfinite(middle)) continue;
    for (const float near : {std::nextafter(middle, -HUGE_VALF), middle, std::nextafter(middle, HUGE_VALF)}) {
      ASSERT_EQ(to_float(from_float<T>(near)), decode(type, encode(type, near))) << near;
    }
  }
  EXPECT_TRUE(std::isnan(to_float(from_float<T>(NAN))));
}

TEST(KernelNumbers, EveryBf16ConvertsAndRoundsToNearestEven) {
  expect_exact_conversions<bf16>(DataType::bf16);
}
TEST(KernelNumbers, EveryF16ConvertsAndRoundsToNearestEven) { expect_exact_conversions<f16>(DataType::f16); }

TEST(KernelNumbers, Every8BitFloatConvertsAndRoundsToNearestEven) {
  expect_exact_conversions<e4m3fn>(DataType::e4m3fn);
  expect_exact_conversions<e4m3fnuz>(DataType::e4m3fnuz);
}

TEST(KernelNumbers, TooLargeAValueSaturates8BitFloatsAndOverflowsF16) {
  EXPECT_EQ(to_float(from_float<e4m3fn>(1e9F)), 448);
  EXPECT_EQ(to_float(from_float<e4m3fnuz>(-HUGE_VALF)), -240);
  EXPECT_EQ(to_float(from_float<f16>(65520)), HUGE_VALF);
}

TEST(KernelActivations, AreWithinAMillionthOfTheirDefinitions) {
  for (int step = -12'000; step <= 12'000; ++step) {
    const float x = static_cast<float>(step) / 100;
    const double bound = 1e-6 * std::max(1.0F, std::abs(x));
    ASSERT_NEAR(gelu(x), x * std::erfc(-x / std::sqrt(2.0)) / 2, bound) << x;
    ASSERT_NEAR(device_tb::gelu_tanh(x),
                x * (1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))) / 2, bound)
        << x;
    ASSERT_NEAR(silu(x), x / (1 + std::exp(-static_cast<double>(x))), bound) << x;
  }
}

}  // namespace
}  // namespace tb
