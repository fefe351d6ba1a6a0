// Rotates Q and K in place, and with CACHE copies K and V to their slots in a paged cache.
//
// A token's heads are numbered through Q, K and V. A head is cut into units of two pieces, which in the
// rotated part hold whole pairs: the same piece of both halves, or two neighbours if INTERLEAVED. A thread
// takes one unit of HEADS_EACH heads, which share their angles.
#include "../rows/pieces.h"
#include "primitives/overlap.h"
#include "tunebook/arguments.h"

using namespace tb;
using namespace tb::rows;
using T = DTYPE;
using Index = Select<(VECTOR > 1), u32, i64>;

struct Unit {
  Piece<T> first, second;
};

TB_DEVICE Unit rotated(const Unit& unit, const Piece<TABLE_DTYPE>& cosines, const Piece<TABLE_DTYPE>& sines) {
  float values[2 * PIECE];
  TB_UNROLL for (int i = 0; i < PIECE; ++i)
    values[i] = unit.first[i], values[PIECE + i] = unit.second[i];
  TB_UNROLL for (int i = 0; i < PIECE; ++i) {
    float& u = values[INTERLEAVED ? 2 * i : i];
    float& v = values[INTERLEAVED ? 2 * i + 1 : PIECE + i];
    const float sine = BACKWARD ? -sines[i] : sines[i];
    const float turned = u * cosines[i] - v * sine;
    v = v * cosines[i] + u * sine;
    u = turned;
  }
  return {Piece<T>::of(make_floats([&](int i) { return values[i]; })),
          Piece<T>::of(make_floats([&](int i) { return values[PIECE + i]; }))};
}

extern "C" __global__ void __launch_bounds__(THREADS) rope(TB_PARAMETERS(rope)) {
  await_predecessor();
  const Index all_heads = heads + (CACHE ? 2 : 1) * kv_heads;
  const Index units = ceil_div(CACHE ? head_dim : rotary, 2 * PIECE);
  const Index groups = ceil_div(all_heads, HEADS_EACH);
  const Index thread = static_cast<Index>(blockIdx.x) * THREADS + threadIdx.x;
  const Index unit = thread % units, group = thread / units % groups;
  const i64 token = thread / units / groups;
  if (token >= tokens) return;

  const bool turns = 2 * PIECE * unit < rotary;
  const Index first = (turns && !INTERLEAVED ? 1 : 2) * PIECE * unit;
  const Index second = first + (turns && !INTERLEAVED ? rotary / 2 : PIECE);
  const i64 wanted = POSITIONS ? positions[token] : token % table_rows;
  const i64 slot = CACHE ? slots[token] : -1;

  const auto head_at = [&](Index head) {
    return head < heads ? q + token * q_token_stride + head * q_head_stride
           : head < heads + kv_heads
               ? k + token * k_token_stride + (head - heads) * k_head_stride
               : const_cast<T*>(v) + token * v_token_stride + (head - heads - kv_heads) * v_head_stride;
  };
  const auto has_work = [&](Index head) { return head < all_heads && (turns || head >= heads); };
  const auto write = [&](const Unit& both, T* head) {
    both.first.write(head + first);
    if (second < head_dim) both.second.write(head + second);
  };

  Unit held[HEADS_EACH];
  TB_UNROLL for (int j = 0; j < HEADS_EACH; ++j) {
    const Index head = group * HEADS_EACH + j;
    if (!has_work(head)) continue;
    held[j].first = Piece<T>::read(head_at(head) + first);
    if (second < head_dim) held[j].second = Piece<T>::read(head_at(head) + second);
  }
  const TABLE_DTYPE* angles =
      cos_sin + (wanted < 0 ? 0 : smaller(wanted, table_rows - 1)) * rotary + (turns ? PIECE * unit : 0);
  const auto cosines = Piece<TABLE_DTYPE>::read<false>(angles);
  const auto sines = Piece<TABLE_DTYPE>::read<false>(angles + rotary / 2);

  const bool is_cached = slot >= 0 && slot < pages * page_size;
  const i64 page = is_cached ? static_cast<Index>(slot) / static_cast<Index>(page_size) : 0;
  const i64 place = slot - page * page_size;
  TB_UNROLL for (int j = 0; j < HEADS_EACH; ++j) {
    const Index head = group * HEADS_EACH + j;
    if (!has_work(head)) continue;
    const bool is_v = head >= heads + kv_heads;
    if (turns && !is_v) write(held[j] = rotated(held[j], cosines, sines), head_at(head));
    if (!is_cached || head < heads) continue;
    write(held[j], is_v ? v_cache + page * v_page_stride + place * v_slot_stride +
                              (head - heads - kv_heads) * v_cache_head_stride
                        : k_cache + page * k_page_stride + place * k_slot_stride +
                              (head - heads) * k_cache_head_stride);
  }
}
