// The chips that the stand-in can be, and their matrix instructions with AMD's register layouts.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace standin {

enum class Element : std::uint8_t { f32, f16, bf16, i8, fp8 };

struct Target {
  std::string_view name;
  std::string_view family;  // the macro that clang defines for it
  unsigned elf_machine;     // EF_AMDGPU_MACH
  int wave_size;
  int shared_bytes;
  int widest_copy;  // bytes a lane, straight into shared memory
  int fp8_bias;     // 8: FNUZ; 7: OCP; 0: no 8-bit floats
};

const Target* find_target(std::string_view name);  // features after a colon are ignored; null if unknown

// Where an element of a matrix lies: a lane, and the element's index in that lane's registers.
struct Place {
  int lane;
  int index;

  friend bool operator==(const Place&, const Place&) = default;
};

// D = A * B + C, with A of size x depth and B of depth x size.
//
// A lane holds part of one row of A, or of one column of B or D. Along that row or column the elements are
// dealt in runs to the wave's groups of `size` lanes, in turn.
struct Instruction {
  std::string_view name;     // after __builtin_amdgcn_
  std::string_view targets;  // names, between spaces
  Element element;
  int size;
  int depth;
  int input_run;
  int sum_run;
  int wave_size = 64;
  bool mirrored = false;  // the upper half of the wave must repeat the lower half's A and B

  [[nodiscard]] Place input(int outer, int k) const;  // A[outer][k] and B[k][outer]
  // Of a scaled instruction, the same for 4-bit floats. That lane also has the element's scale, in any
  // format.
  [[nodiscard]] Place fp4_input(int outer, int k) const;
  [[nodiscard]] bool is_scaled() const { return name.starts_with("mfma_scale"); }
  [[nodiscard]] Place sum(int row, int column) const;
  [[nodiscard]] int input_elements() const { return size * depth / (mirrored ? size : wave_size); }  // a lane
  [[nodiscard]] int sums() const { return size * size / wave_size; }
  [[nodiscard]] int element_bytes() const;
  [[nodiscard]] bool exists_on(const Target& target) const;
};

std::span<const Instruction> instructions();

}  // namespace standin
