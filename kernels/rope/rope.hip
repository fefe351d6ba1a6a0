// Rotates Q and K in place, with NORM after an RMS norm of each head. With CACHE it also copies K and V to
// their slots in a paged cache.
//
// A token's heads are numbered through Q, K and V. A head is cut into units of two pieces, which in the
// rotated part hold whole pairs: the same piece of both halves, or two neighbours if INTERLEAVED. A thread
// takes one unit of HEADS_EACH heads, which share their angles, and a head has `lanes` threads. Those of a
// normalized head add up its squares by shuffles; `plain` has none, and gives such a head one thread.
#include "../rows/pieces.h"
#include "primitives/overlap.h"
#include "tunebook/arguments.h"
#if NORM && VECTOR > 1
#include "primitives/block.h"
#endif

using namespace tb;
using namespace tb::rows;
using T = DTYPE;
using Stored = CACHE_DTYPE;
using Index = Select<(VECTOR > 1), u32, i64>;

namespace {

constexpr bool shuffles = NORM && VECTOR > 1, walks_head = NORM && VECTOR == 1;

TB_DEVICE float inverse_root(float x) {
#if TUNEBOOK_CUDA
  return rsqrtf(x);
#else
  return 1.0F / __builtin_sqrtf(x);
#endif
}

struct Unit {
  Piece<T> first, second;

  TB_DEVICE float operator[](int i) const { return i < PIECE ? first[i % PIECE] : second[i % PIECE]; }
};

TB_DEVICE void rotate(float (&values)[2 * PIECE], const Piece<TABLE_DTYPE>& cosines,
                      const Piece<TABLE_DTYPE>& sines) {
  TB_UNROLL for (int i = 0; i < PIECE; ++i) {
    float& u = values[INTERLEAVED ? 2 * i : i];
    float& v = values[INTERLEAVED ? 2 * i + 1 : PIECE + i];
    const float sine = BACKWARD ? -sines[i] : sines[i];
    const float turned = u * cosines[i] - v * sine;
    v = v * cosines[i] + u * sine;
    u = turned;
  }
}

// Where a unit lies in its head.
struct Place {
  bool turns, has_second;
  Index first, second;

  TB_DEVICE Place(const Arguments& p, Index unit)
      : turns(2 * PIECE * unit < p.rotary),
        first((turns && !INTERLEAVED ? 1 : 2) * PIECE * unit),
        second(first + (turns && !INTERLEAVED ? p.rotary / 2 : PIECE)) {
    has_second = second < p.head_dim;
  }

  template <bool Stream = STREAM>
  TB_DEVICE Unit read(const T* head) const {
    return {Piece<T>::read<Stream>(head + first),
            has_second ? Piece<T>::read<Stream>(head + second) : Piece<T>{}};
  }

  template <class To>
  TB_DEVICE void write(const Piece<To>& low, const Piece<To>& high, To* head) const {
    low.write(head + first);
    if (has_second) high.write(head + second);
  }
};

template <class To>
TB_DEVICE Piece<To> to_cache(const Piece<T>& piece, const float* scale) {
  if constexpr (is_same<To, T>) {
    return piece;
  } else {
    return Piece<To>::of(make_floats([&](int i) { return piece[i] / *scale; }));
  }
}

struct Heads : Arguments {
  i64 token;
  Index first_head;

  TB_DEVICE T* at(Index head) const {
    return head < heads ? q + token * q_token_stride + head * q_head_stride
           : head < heads + kv_heads
               ? k + token * k_token_stride + (head - heads) * k_head_stride
               : const_cast<T*>(v) + token * v_token_stride + (head - heads - kv_heads) * v_head_stride;
  }

  TB_DEVICE float squares_of_head() const {
    float sum = 0;
    for (i64 i = 0; i < head_dim; ++i) sum += to_float(at(first_head)[i]) * to_float(at(first_head)[i]);
    return sum;
  }

  // A unit that does not exist still takes part in the shuffles.
  TB_DEVICE void turn(Index unit, bool exists, float known_squares = 0) const {
    const Place place(*this, unit);
    const i64 wanted = POSITIONS ? positions[token] : token % table_rows, slot = CACHE ? slots[token] : -1;
    const auto has_work = [&](Index head) {
      return exists && head < heads + (CACHE ? 2 : 1) * kv_heads && (NORM || place.turns || head >= heads);
    };
    Unit held[HEADS_EACH] = {}, weights[HEADS_EACH];
    TB_UNROLL for (int j = 0; j < HEADS_EACH; ++j) {
      if (!has_work(first_head + j)) continue;
      held[j] = place.read(at(first_head + j));
      if constexpr (NORM) weights[j] = place.read<false>(first_head + j < heads ? q_weight : k_weight);
    }
    const TABLE_DTYPE* angles = cos_sin + (wanted < 0 ? 0 : smaller(wanted, table_rows - 1)) * rotary +
                                (place.turns ? PIECE * unit : 0);
    const auto cosines = Piece<TABLE_DTYPE>::read<false>(angles);
    const auto sines = Piece<TABLE_DTYPE>::read<false>(angles + rotary / 2);

    const bool is_cached = slot >= 0 && slot < pages * page_size;
    const i64 page = is_cached ? static_cast<Index>(slot) / static_cast<Index>(page_size) : 0;
    const i64 row = slot - page * page_size;
    TB_UNROLL for (int j = 0; j < HEADS_EACH; ++j) {
      float values[2 * PIECE], squares = known_squares;
      TB_UNROLL for (int i = 0; i < 2 * PIECE; ++i)
        values[i] = held[j][i];
#if NORM && VECTOR > 1
      TB_UNROLL for (const float value : values)
        squares += value * value;
      for (int mask = 1; mask < static_cast<int>(lanes); mask *= 2) squares += shuffle_xor(squares, mask);
#endif
      const Index head = first_head + j;
      if (!has_work(head)) continue;
      const bool is_v = head >= heads + kv_heads;
      if (!is_v && (NORM || place.turns)) {
        const float factor = inverse_root(squares / static_cast<float>(static_cast<int>(head_dim)) + eps);
        TB_UNROLL for (int i = 0; NORM && i < 2 * PIECE; ++i)
          values[i] *= factor * weights[j][i];
        if (place.turns) rotate(values, cosines, sines);
        held[j] = {Piece<T>::of(make_floats([&](int i) { return values[i]; })),
                   Piece<T>::of(make_floats([&](int i) { return values[PIECE + i]; }))};
        place.write(held[j].first, held[j].second, at(head));
      }
      if (!is_cached || head < heads) continue;
      const float* scale = is_v ? v_scale : k_scale;
      place.write(
          to_cache<Stored>(held[j].first, scale), to_cache<Stored>(held[j].second, scale),
          is_v ? v_cache + page * v_page_stride + row * v_slot_stride +
                     (head - heads - kv_heads) * v_cache_head_stride
               : k_cache + page * k_page_stride + row * k_slot_stride + (head - heads) * k_cache_head_stride);
    }
  }
};

}  // namespace

extern "C" __global__ void __launch_bounds__(THREADS) rope(TB_PARAMETERS(rope)) {
  const Index units = ceil_div(CACHE || NORM ? head_dim : rotary, 2 * PIECE);
  const Index groups = ceil_div(heads + (CACHE ? 2 : 1) * kv_heads, HEADS_EACH);
  const Index thread = static_cast<Index>(blockIdx.x) * THREADS + threadIdx.x, sharers = lanes;
  const Index unit = thread % sharers;
  const i64 token = thread / sharers / groups;
  const Heads own{TB_ARGUMENTS, smaller(token, tokens - 1), thread / sharers % groups * HEADS_EACH};
  await_predecessor();
  if (!shuffles && token >= tokens) return;
  if constexpr (walks_head) {
    const float squares = own.squares_of_head();
    for (Index each = 0; each < units; ++each) own.turn(each, true, squares);
  } else {
    own.turn(unit, !shuffles || (token < tokens && unit < units));
  }
}
