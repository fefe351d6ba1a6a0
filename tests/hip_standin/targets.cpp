#include "tests/hip_standin/targets.hpp"

#include <algorithm>
#include <array>

namespace standin {
namespace {

constexpr std::array targets{
    Target{"gfx908", "__GFX9__", 0x30, 64, 65536, 4, 0},
    Target{"gfx90a", "__GFX9__", 0x3f, 64, 65536, 4, 0},
    Target{"gfx942", "__GFX9__", 0x4c, 64, 65536, 4, 8},
    Target{"gfx950", "__GFX9__", 0x4f, 64, 163840, 16, 7},
    Target{"gfx1100", "__GFX11__", 0x41, 32, 65536, 0, 0},
    Target{"gfx1201", "__GFX12__", 0x4e, 32, 65536, 0, 7},
};

constexpr std::string_view cdna = "gfx908 gfx90a gfx942 gfx950";
constexpr std::string_view until_cdna2 = "gfx908 gfx90a";
constexpr std::string_view since_cdna2 = "gfx90a gfx942 gfx950";
constexpr std::string_view since_cdna3 = "gfx942 gfx950";

using enum Element;
constexpr std::array table{
    Instruction{"mfma_f32_16x16x4f32", cdna, f32, 16, 4, 1, 4},
    Instruction{"mfma_f32_32x32x2f32", cdna, f32, 32, 2, 1, 4},
    Instruction{"mfma_f32_16x16x16f16", cdna, f16, 16, 16, 4, 4},
    Instruction{"mfma_f32_32x32x8f16", cdna, f16, 32, 8, 4, 4},
    Instruction{"mfma_f32_16x16x8bf16", until_cdna2, bf16, 16, 8, 2, 4},
    Instruction{"mfma_f32_32x32x4bf16", until_cdna2, bf16, 32, 4, 2, 4},
    Instruction{"mfma_i32_16x16x16i8", until_cdna2, i8, 16, 16, 4, 4},
    Instruction{"mfma_i32_32x32x8i8", until_cdna2, i8, 32, 8, 4, 4},
    Instruction{"mfma_f32_16x16x16bf16_1k", since_cdna2, bf16, 16, 16, 4, 4},
    Instruction{"mfma_f32_32x32x8bf16_1k", since_cdna2, bf16, 32, 8, 4, 4},
    Instruction{"mfma_i32_16x16x32_i8", since_cdna3, i8, 16, 32, 8, 4},
    Instruction{"mfma_i32_32x32x16_i8", since_cdna3, i8, 32, 16, 8, 4},
    Instruction{"mfma_f32_16x16x32_fp8_fp8", since_cdna3, fp8, 16, 32, 8, 4},
    Instruction{"mfma_f32_32x32x16_fp8_fp8", since_cdna3, fp8, 32, 16, 8, 4},
    // UNCHECKED: AMD's instruction calculator has no tables for gfx950. These follow Composable Kernel.
    Instruction{"mfma_f32_16x16x32_f16", "gfx950", f16, 16, 32, 8, 4},
    Instruction{"mfma_f32_32x32x16_f16", "gfx950", f16, 32, 16, 8, 4},
    Instruction{"mfma_f32_16x16x32_bf16", "gfx950", bf16, 16, 32, 8, 4},
    Instruction{"mfma_f32_32x32x16_bf16", "gfx950", bf16, 32, 16, 8, 4},
    Instruction{"mfma_i32_16x16x64_i8", "gfx950", i8, 16, 64, 16, 4},
    Instruction{"mfma_i32_32x32x32_i8", "gfx950", i8, 32, 32, 16, 4},
    Instruction{"mfma_scale_f32_16x16x128_f8f6f4", "gfx950", fp8, 16, 128, 16, 4},
    Instruction{"mfma_scale_f32_32x32x64_f8f6f4", "gfx950", fp8, 32, 64, 16, 4},

    Instruction{"wmma_f32_16x16x16_f16_w32", "gfx1100", f16, 16, 16, 16, 1, 32, true},
    Instruction{"wmma_f32_16x16x16_bf16_w32", "gfx1100", bf16, 16, 16, 16, 1, 32, true},
    Instruction{"wmma_i32_16x16x16_iu8_w32", "gfx1100", i8, 16, 16, 16, 1, 32, true},
    Instruction{"wmma_f32_16x16x16_f16_w32_gfx12", "gfx1201", f16, 16, 16, 4, 8, 32},
    Instruction{"wmma_f32_16x16x16_bf16_w32_gfx12", "gfx1201", bf16, 16, 16, 4, 8, 32},
    Instruction{"wmma_i32_16x16x16_iu8_w32_gfx12", "gfx1201", i8, 16, 16, 8, 8, 32},
    Instruction{"wmma_f32_16x16x16_fp8_fp8_w32_gfx12", "gfx1201", fp8, 16, 16, 8, 8, 32},
};

Place deal(const Instruction& instruction, int outer, int inner, int run) {
  const int groups = instruction.wave_size / instruction.size;
  return {.lane = outer + instruction.size * (inner / run % groups),
          .index = inner % run + run * (inner / run / groups)};
}

}  // namespace

const Target* find_target(std::string_view name) {
  const auto* const found = std::ranges::find(targets, name.substr(0, name.find(':')), &Target::name);
  return found == targets.end() ? nullptr : found;
}

Place Instruction::input(int outer, int k) const { return deal(*this, outer, k, input_run); }
Place Instruction::fp4_input(int outer, int k) const { return deal(*this, outer, k, 32); }
Place Instruction::sum(int row, int column) const { return deal(*this, column, row, sum_run); }

int Instruction::element_bytes() const {
  return element == f32 ? 4 : element == i8 || element == fp8 ? 1 : 2;
}

bool Instruction::exists_on(const Target& target) const {
  return targets.find(target.name) != std::string_view::npos;
}

std::span<const Instruction> instructions() { return table; }

}  // namespace standin
