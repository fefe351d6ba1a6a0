// The warpgroup matrix instruction: sums[64, N] += left[64, 32 bytes] * right[N, 32 bytes]^T, asynchronously.
//
// Warp w of the four holds rows 16w to 16w + 15. A lane's sums[4j + 2h + e] is row 8h + lane / 4 of those,
// and column 8j + 2 (lane % 4) + e.
#pragma once

#include "primitives/hopper/shared.h"

namespace tb::hopper {

inline constexpr int wgmma_rows = 64;
inline constexpr int wgmma_bytes = 32;  // along k

// Describes an operand that the copy engine laid out with the 128-byte swizzle. Ordinarily each 128-byte row
// runs along k. Transposed (16-bit types only), a row holds 64 of the operand's rows at one k, and 64 such
// rows make a square.
template <bool Transposed>
struct SharedOperand {
  u64 descriptor;

  TB_DEVICE explicit SharedOperand(SharedAddress address) {
    constexpr u64 between_squares = Transposed ? 64 * 128 : 16;
    constexpr u64 between_eight_rows = 8 * 128;
    constexpr u64 swizzle_128 = 1;
    descriptor = (address & 0x3ffff) >> 4 | between_squares >> 4 << 16 | between_eight_rows >> 4 << 32 |
                 swizzle_128 << 62;
  }

  // The operand `bytes` further on, at its instruction number `slice` along k.
  TB_DEVICE SharedOperand at(u32 bytes, int slice) const {
    SharedOperand moved = *this;
    const u32 low = static_cast<u32>(descriptor) + bytes / 16 + slice * (Transposed ? 128 : wgmma_bytes / 16);
    moved.descriptor = descriptor >> 32 << 32 | low;
    return moved;
  }
};

// Before the first instruction of a batch, if its registers were written by other means.
TB_DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TB_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the latest `Pending` batches.
template <int Pending>
TB_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of `sums` across a begin or a wait. It goes by index, since the
// compiler does not always unroll a range, which sends the array to memory.
template <class Sum, int Count>
TB_DEVICE void pin(Sum (&sums)[Count]) {
  TB_UNROLL for (int i = 0; i < Count; ++i) {
    if constexpr (is_same<Sum, f32>) {
      asm volatile("" : "+f"(sums[i])::"memory");
    } else {
      asm volatile("" : "+r"(sums[i])::"memory");
    }
  }
}

template <int N>
struct Wgmma;

// Inline assembly needs every register spelled out. Operands 0 to 6 are the inputs, declared read-write so
// that they come first and keep their numbers for every N; TB_SUMS_N lists the rest.
// clang-format off
#define TB_SUMS_8(FIRST, F) FIRST(7, 8, 9, 10)
#define TB_SUMS_16(FIRST, F) TB_SUMS_8(FIRST, F) F(11, 12, 13, 14)
#define TB_SUMS_32(FIRST, F) TB_SUMS_16(FIRST, F) F(15, 16, 17, 18) F(19, 20, 21, 22)
#define TB_SUMS_48(FIRST, F) TB_SUMS_32(FIRST, F) F(23, 24, 25, 26) F(27, 28, 29, 30)
#define TB_SUMS_64(FIRST, F) TB_SUMS_48(FIRST, F) F(31, 32, 33, 34) F(35, 36, 37, 38)
#define TB_SUMS_80(FIRST, F) TB_SUMS_64(FIRST, F) F(39, 40, 41, 42) F(43, 44, 45, 46)
#define TB_SUMS_96(FIRST, F) TB_SUMS_80(FIRST, F) F(47, 48, 49, 50) F(51, 52, 53, 54)
#define TB_SUMS_112(FIRST, F) TB_SUMS_96(FIRST, F) F(55, 56, 57, 58) F(59, 60, 61, 62)
#define TB_SUMS_128(FIRST, F) TB_SUMS_112(FIRST, F) F(63, 64, 65, 66) F(67, 68, 69, 70)
#define TB_SUMS_144(FIRST, F) TB_SUMS_128(FIRST, F) F(71, 72, 73, 74) F(75, 76, 77, 78)
#define TB_SUMS_160(FIRST, F) TB_SUMS_144(FIRST, F) F(79, 80, 81, 82) F(83, 84, 85, 86)
#define TB_SUMS_176(FIRST, F) TB_SUMS_160(FIRST, F) F(87, 88, 89, 90) F(91, 92, 93, 94)
#define TB_SUMS_192(FIRST, F) TB_SUMS_176(FIRST, F) F(95, 96, 97, 98) F(99, 100, 101, 102)
#define TB_SUMS_208(FIRST, F) TB_SUMS_192(FIRST, F) F(103, 104, 105, 106) F(107, 108, 109, 110)
#define TB_SUMS_224(FIRST, F) TB_SUMS_208(FIRST, F) F(111, 112, 113, 114) F(115, 116, 117, 118)
#define TB_SUMS_240(FIRST, F) TB_SUMS_224(FIRST, F) F(119, 120, 121, 122) F(123, 124, 125, 126)
#define TB_SUMS_256(FIRST, F) TB_SUMS_240(FIRST, F) F(127, 128, 129, 130) F(131, 132, 133, 134)

#define TB_FIRST_NAMES(a, b, c, d) "%" #a ", %" #b ", %" #c ", %" #d
#define TB_NAMES(a, b, c, d) ", " TB_FIRST_NAMES(a, b, c, d)
#define TB_FLOATS(a, b, c, d) , "+f"(sums[a - 7]), "+f"(sums[b - 7]), "+f"(sums[c - 7]), "+f"(sums[d - 7])
#define TB_INTEGERS(a, b, c, d) , "+r"(sums[a - 7]), "+r"(sums[b - 7]), "+r"(sums[c - 7]), "+r"(sums[d - 7])

#define TB_WGMMA(N, KIND, SUMS, OPERANDS)                                                             \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %6, 0;\n"                                          \
               "wgmma.mma_async.sync.aligned.m64n" #N KIND                                            \
               " {" TB_SUMS_##N(TB_FIRST_NAMES, TB_NAMES) "}, " OPERANDS "; }"                        \
               : "+r"(held.at[0]), "+r"(held.at[1]), "+r"(held.at[2]), "+r"(held.at[3]), "+l"(left),  \
                 "+l"(right), "+r"(add) TB_SUMS_##N(SUMS, SUMS))

#define TB_WGMMA_16_BIT(N, KIND)                                                                      \
  if constexpr (Held) TB_WGMMA(N, KIND, TB_FLOATS, "{%0, %1, %2, %3}, %5, add, 1, 1, 0");             \
  else if constexpr (Left && Right) TB_WGMMA(N, KIND, TB_FLOATS, "%4, %5, add, 1, 1, 1, 1");          \
  else if constexpr (Left) TB_WGMMA(N, KIND, TB_FLOATS, "%4, %5, add, 1, 1, 1, 0");                   \
  else if constexpr (Right) TB_WGMMA(N, KIND, TB_FLOATS, "%4, %5, add, 1, 1, 0, 1");                  \
  else TB_WGMMA(N, KIND, TB_FLOATS, "%4, %5, add, 1, 1, 0, 0")

#define TB_DEFINE_WGMMA(N)                                                                            \
  template <>                                                                                         \
  struct Wgmma<N> {                                                                                   \
    template <class T, bool Held, bool Left, bool Right, class Sum>                                   \
    static TB_DEVICE void issue(Sum (&sums)[N / 2], Four<u32> held, u64 left, u64 right, u32 add) {   \
      if constexpr (is_same<T, bf16>) { TB_WGMMA_16_BIT(N, "k16.f32.bf16.bf16"); }                    \
      if constexpr (is_same<T, f16>) { TB_WGMMA_16_BIT(N, "k16.f32.f16.f16"); }                       \
      if constexpr (is_same<T, e4m3fn>) TB_WGMMA(N, "k32.f32.e4m3.e4m3", TB_FLOATS, "%4, %5, add, 1, 1"); \
      if constexpr (is_same<T, i8>) TB_WGMMA(N, "k32.s32.s8.s8", TB_INTEGERS, "%4, %5, add");         \
    }                                                                                                 \
  };

TB_DEFINE_WGMMA(8) TB_DEFINE_WGMMA(16) TB_DEFINE_WGMMA(32) TB_DEFINE_WGMMA(48) TB_DEFINE_WGMMA(64)
TB_DEFINE_WGMMA(80) TB_DEFINE_WGMMA(96) TB_DEFINE_WGMMA(112) TB_DEFINE_WGMMA(128) TB_DEFINE_WGMMA(144)
TB_DEFINE_WGMMA(160) TB_DEFINE_WGMMA(176) TB_DEFINE_WGMMA(192) TB_DEFINE_WGMMA(208) TB_DEFINE_WGMMA(224)
TB_DEFINE_WGMMA(240) TB_DEFINE_WGMMA(256)
    // clang-format on

    // Without `add`, the product replaces the sums.
    template <class T, class Sum, int Count, bool Left, bool Right>
    TB_DEVICE void wgmma(Sum (&sums)[Count], SharedOperand<Left> left, SharedOperand<Right> right, bool add) {
  static_assert(sizeof(T) == 2 || !(Left || Right), "only 16-bit operands can be transposed");
  Wgmma<2 * Count>::template issue<T, false, Left, Right>(sums, {}, left.descriptor, right.descriptor, add);
}

// With a 16-bit left operand in registers: word 2j + h holds row 8h + lane / 4, k = 8j + 2 (lane % 4) and
// the next.
template <class T, int Count>
TB_DEVICE void wgmma(f32 (&sums)[Count], const Four<u32>& left, SharedOperand<false> right, bool add) {
  static_assert(sizeof(T) == 2);
  Wgmma<2 * Count>::template issue<T, true, false, false>(sums, left, 0, right.descriptor, add);
}

}  // namespace tb::hopper
