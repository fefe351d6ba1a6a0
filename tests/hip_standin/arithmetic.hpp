// The arithmetic of the matrix instructions and of the 8-bit floats. It shares no code with the kernels'.
#pragma once

#include <cstdint>
#include <span>

#include "tests/hip_standin/abi.hpp"
#include "tests/hip_standin/targets.hpp"

namespace standin {

float decode_fp8(const Target& target, std::uint8_t bits);
std::uint8_t encode_fp8(const Target& target, float value);  // too large a value gives NaN, as on the chip

// One lane's registers.
struct MatrixOperands {
  const void* a;
  const void* b;
  void* sums;
  Scaling of_a, of_b;
};

// Runs instruction `number` of instructions() for a whole wave.
void multiply(const Target& target, int number, std::span<const MatrixOperands> lanes);

}  // namespace standin
