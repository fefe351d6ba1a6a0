// What the second product of attention needs beyond primitives/matrix.h: which row and k each word of a
// lane's fragment holds, and a fragment of a tile that is stored with k down its columns.
#pragma once

#include "primitives/matrix.h"
#include "problem.h"

namespace tb::decode {

using Product = Mma<T, 16>;
using Operand = Fragment<Product>;
inline constexpr int side = Product::size;
inline constexpr int step_k = Operand::step_chunks * 8;
inline constexpr int operand_words = 4 * Product::lane_chunks;

// A lane holds the same `lane_rows` rows of the left operand and of the sums. The lanes that share them
// differ in the bits from `first_sharer` to `last_sharer`.
#if TUNEBOOK_CUDA
inline constexpr int lane_rows = 2, first_sharer = 1, last_sharer = 2;
TB_DEVICE int k_of_word(int word) { return word / 2 * 8 + lane_index() % 4 * 2; }
#else
inline constexpr int lane_rows = 1, first_sharer = side, last_sharer = side * Product::groups / 2;
TB_DEVICE int k_of_word(int word) {
  return (word / 4 * Product::groups + lane_index() / side % Product::groups) * 8 + word % 4 * 2;
}
#endif
TB_CONSTEXPR int own_row_of_word(int word) { return word % lane_rows; }
TB_CONSTEXPR int own_row_of_sum(int sum) { return sum / 2 % lane_rows; }
TB_DEVICE int tile_row(int own_row) { return Product::row(lane_index(), 2 * own_row); }

template <class Join>
TB_DEVICE float across_row(float value, Join join) {
  TB_UNROLL for (int mask = first_sharer; mask <= last_sharer; mask *= 2)
    value = join(value, shuffle_xor(value, mask));
  return value;
}

// The columns from `column` of `step_k` rows that are `Pitch` chunks apart.
template <int Pitch>
TB_DEVICE Operand read_columns(const Chunk* rows, int column) {
  const int lane = lane_index();
  Operand operand;
#if TUNEBOOK_CUDA
  const Chunk* own = rows + (lane / 16 * 8 + lane % 8) * Pitch + column / 8 + lane / 8 % 2;
  Chunk& words = operand.chunks[0];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(static_cast<u32>(__cvta_generic_to_shared(own)))
               : "memory");
#else
  const u16* own = reinterpret_cast<const u16*>(rows) + column + lane % side;
  TB_UNROLL for (int word = 0; word < operand_words; ++word) {
    const u16* pair = own + k_of_word(word) * Pitch * 8;
    operand.chunks[word / 4][word % 4] = pair[0] | u32{pair[Pitch * 8]} << 16;
  }
#endif
  return operand;
}

}  // namespace tb::decode
