#include "tests/hip_standin/arithmetic.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <vector>

namespace standin {
namespace {

constexpr float nan = std::numeric_limits<float>::quiet_NaN();

float decode(unsigned bits, int exponent_bits, int mantissa_bits, int bias) {
  const int exponent = static_cast<int>(bits >> mantissa_bits) % (1 << exponent_bits);
  const unsigned mantissa = bits % (1U << mantissa_bits) + (exponent > 0 ? 1U << mantissa_bits : 0);
  const float magnitude =
      std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - mantissa_bits);
  return bits >> (exponent_bits + mantissa_bits) != 0 ? -magnitude : magnitude;
}

float decode_element(const Target& target, Element element, unsigned bits) {
  if (element == Element::i8) return static_cast<std::int8_t>(bits);
  if (element == Element::fp8) return decode_fp8(target, bits);
  if (element == Element::bf16) return std::bit_cast<float>(bits << 16);
  if ((bits & 0x7fff) > 0x7c00) return nan;
  return decode(bits, 5, 10, 15) * ((bits & 0x7fff) == 0x7c00 ? std::numeric_limits<float>::infinity() : 1);
}

// An instruction's layouts and its type's values, as tables.
struct Tables {
  Tables(const Target& target, const Instruction& instruction) {
    for (int k = 0; k < instruction.depth; ++k) {
      for (int outer = 0; outer < instruction.size; ++outer) inputs.push_back(instruction.input(outer, k));
    }
    for (int row = 0; row < instruction.size; ++row) {
      for (int column = 0; column < instruction.size; ++column) sums.push_back(instruction.sum(row, column));
    }
    if (instruction.element == Element::f32) return;
    for (unsigned bits = 0; bits < 1U << 8 * instruction.element_bytes(); ++bits) {
      values.push_back(decode_element(target, instruction.element, bits));
    }
  }

  [[nodiscard]] float value(const void* registers, int index) const {
    if (values.empty()) return static_cast<const float*>(registers)[index];
    return values[values.size() == 256 ? static_cast<const std::uint8_t*>(registers)[index]
                                       : static_cast<const std::uint16_t*>(registers)[index]];
  }

  std::vector<Place> inputs;  // [k][outer]
  std::vector<Place> sums;    // [row][column]
  std::vector<float> values;
};

// Gives one operand of a scaled instruction, which was read as 8-bit floats, its format and its scales.
void scale_operand(std::span<float> values, const Instruction& instruction,
                   std::span<const MatrixOperands> lanes, const void* MatrixOperands::* registers,
                   Scaling MatrixOperands::* scaling) {
  for (int i = 0; i < instruction.size * instruction.depth; ++i) {
    const auto [lane, index] = instruction.fp4_input(i % instruction.size, i / instruction.size);
    const auto [is_fp4, exponent] = lanes[lane].*scaling;
    const unsigned byte = static_cast<const std::uint8_t*>(lanes[lane].*registers)[index / 2];
    if (is_fp4) values[i] = decode(index % 2 == 0 ? byte % 16 : byte / 16, 2, 1, 1);
    values[i] = exponent == 255 ? nan : std::ldexp(values[i], exponent - 127);
  }
}

// Sums of at most 128 products of 8-bit integers are exact in floats.
template <int Size>
void multiply_sized(const Instruction& instruction, const Tables& tables,
                    std::span<const MatrixOperands> lanes) {
  std::array<float, 2048> a;
  std::array<float, 2048> b;
  for (std::size_t i = 0; i < tables.inputs.size(); ++i) {
    const auto [lane, index] = tables.inputs[i];
    a[i] = tables.value(lanes[lane].a, index);
    b[i] = tables.value(lanes[lane].b, index);
  }
  if (instruction.is_scaled()) {
    scale_operand(a, instruction, lanes, &MatrixOperands::a, &MatrixOperands::of_a);
    scale_operand(b, instruction, lanes, &MatrixOperands::b, &MatrixOperands::of_b);
  }
  for (int row = 0; row < Size; ++row) {
    std::array<float, Size> products{};
    for (int k = 0; k < instruction.depth; ++k) {
      for (int column = 0; column < Size; ++column)
        products[column] += a[k * Size + row] * b[k * Size + column];
    }
    for (int column = 0; column < Size; ++column) {
      const auto [lane, index] = tables.sums[row * Size + column];
      if (instruction.element == Element::i8) {
        static_cast<std::uint32_t*>(lanes[lane].sums)[index] += static_cast<std::int32_t>(products[column]);
      } else {
        static_cast<float*>(lanes[lane].sums)[index] += products[column];
      }
    }
  }
}

}  // namespace

float decode_fp8(const Target& target, std::uint8_t bits) {
  const bool is_nan = target.fp8_bias == 8 ? bits == 0x80 : (bits & 0x7f) == 0x7f;
  return is_nan ? nan : decode(bits, 4, 3, target.fp8_bias);
}

std::uint8_t encode_fp8(const Target& target, float value) {
  const bool fnuz = target.fp8_bias == 8;
  // The first magnitude that is at least as near as the next; past the largest, 0x7f and 0x80 are the NaNs.
  unsigned bits = 0;
  for (; bits < (fnuz ? 0x80 : 0x7f); ++bits) {
    const float middle = (decode(bits, 5, 3, target.fp8_bias) + decode(bits + 1, 5, 3, target.fp8_bias)) / 2;
    if (std::abs(value) < middle || (std::abs(value) == middle && bits % 2 == 0)) break;
  }
  return std::signbit(value) && (bits != 0 || !fnuz) ? bits | 0x80 : bits;
}

void multiply(const Target& target, int number, std::span<const MatrixOperands> lanes) {
  static std::map<std::pair<const Target*, int>, Tables> known;
  const Instruction& instruction = instructions()[number];
  const Tables& tables = known.try_emplace({&target, number}, target, instruction).first->second;
  (instruction.size == 16 ? multiply_sized<16> : multiply_sized<32>)(instruction, tables, lanes);
}

}  // namespace standin
