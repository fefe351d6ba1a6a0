// Fills, hashes and compares tensors on the device. Each block takes one contiguous share, and each thread
// writes a Tally of its own, which `fold` sums: with no barriers or atomics, one source serves every target.
#include "harness/tally.h"
#include "primitives/numbers.h"

namespace tb::harness {

using Index = unsigned long long;
// clang-format off
enum Type { is_f32, is_f16, is_bf16, is_e4m3fn, is_e4m3fnuz, is_i8, is_i4, is_i32, is_i64,
            is_u8, is_u32, is_u64, is_bool, is_f64, is_e5m2 };
// clang-format on

__device__ inline Index mix(Index x) {
  x = (x ^ (x >> 31)) * 0x9E3779B97F4A7C15ULL;
  x = (x ^ (x >> 29)) * 0xD6E8FEB86659FD93ULL;
  return x ^ (x >> 32);
}

template <class Visit>
__device__ inline void for_my_share(Index count, Visit visit) {
  const Index share = (count + gridDim.x - 1) / gridDim.x;
  const Index first = share * blockIdx.x;
  const Index end = first + share < count ? first + share : count;
  const Index step = blockDim.x;
  for (Index index = first + threadIdx.x; index < end; index += step) visit(index);
}

__device__ inline void report(Tally* tallies, const Tally& mine) {
  tallies[Index{blockIdx.x} * blockDim.x + threadIdx.x] = mine;
}

__device__ inline void note(Tally& tally, Index index) {
  ++tally.count;
  if (index < tally.first) tally.first = index;
}

__device__ inline bool is_padding(const Rows& rows, Index index) {
  return rows.pitch != rows.length && index % rows.pitch >= rows.length;
}

// Sign-extended.
__device__ inline long long load_bits(const void* data, int type, Index index) {
  switch (type) {
    case is_i64:
    case is_u64:
    case is_f64:
      return static_cast<const long long*>(data)[index];
    case is_f32:
    case is_i32:
    case is_u32:
      return static_cast<const int*>(data)[index];
    case is_f16:
    case is_bf16:
      return static_cast<const short*>(data)[index];
    case is_i4:
      return static_cast<signed char>(static_cast<const unsigned char*>(data)[index / 2]
                                      << (index % 2 ? 0 : 4)) >>
             4;
    default:
      return static_cast<const signed char*>(data)[index];
  }
}

// An integer's place among its type's values, as an unsigned number.
__device__ inline Index rank_of(long long bits, int type) {
  if (type < is_u8) return Index(bits) ^ 1ULL << 63;
  return Index(bits) & (type == is_u64 ? ~0ULL : type == is_u32 ? 0xffffffffULL : 0xffULL);
}

__device__ inline float load(const void* data, int type, Index index) {
  switch (type) {
    case is_f32:
      return static_cast<const float*>(data)[index];
    case is_f16:
      return to_float(static_cast<const f16*>(data)[index]);
    case is_bf16:
      return to_float(static_cast<const bf16*>(data)[index]);
    case is_e4m3fn:
      return to_float(static_cast<const e4m3fn*>(data)[index]);
    case is_e4m3fnuz:
      return to_float(static_cast<const e4m3fnuz*>(data)[index]);
    case is_e5m2:
      return to_float(static_cast<const e5m2*>(data)[index]);
    default:
      const long long bits = load_bits(data, type, index);
      return type < is_u8 ? static_cast<float>(bits) : static_cast<float>(rank_of(bits, type));
  }
}

template <class T>
__device__ inline T magnitude(T x) {
  return x < 0 ? -x : x;
}
__device__ inline bool is_finite(float x) { return magnitude(x) <= 3.4028234e38F; }
__device__ inline bool is_finite(double x) { return magnitude(x) <= 1.7976931348623157e308; }

template <class T>
__device__ inline bool is_close(T value, T wanted, T error, T relative, T absolute) {
  if (value != value && wanted != wanted) return true;
  return is_finite(wanted) && error <= relative * magnitude(wanted) + absolute;
}

template <class T, class Draw>
__device__ inline void fill_with(void* data, const Rows& rows, Draw draw) {
  for_my_share(rows.span, [&](Index index) {
    if (!is_padding(rows, index)) static_cast<T*>(data)[index] = draw(index);
  });
}

template <class T, class Draw>
__device__ inline void fill_floats(void* data, const Rows& rows, Draw draw) {
  fill_with<T>(data, rows, [&](Index index) { return from_float<T>(draw(index)); });
}

// Uniform from `low` to `high`, both included for integers. Padding is left as it is.
extern "C" __global__ void fill(void* data, Index span, Index length, Index pitch, Index type, Index seed,
                                double low, double high) {
  const Rows rows{span, length, pitch, static_cast<int>(type)};
  const float start = static_cast<float>(low), step = static_cast<float>((high - low) / (1 << 24));
  const auto real = [&](Index index) { return start + step * static_cast<int>(mix(seed + index) >> 40); };
  const long long least = static_cast<long long>(low);
  const Index choices = static_cast<Index>(high - low) + 1;
  const auto whole = [&](Index index) {
    const Index draw = mix(seed + index);
    return least + static_cast<long long>(choices >> 32 ? draw % choices : (draw >> 32) * choices >> 32);
  };
  switch (rows.type) {
    case is_f32:
      return fill_with<float>(data, rows, real);
    case is_f16:
      return fill_floats<f16>(data, rows, real);
    case is_bf16:
      return fill_floats<bf16>(data, rows, real);
    case is_e4m3fn:
      return fill_floats<e4m3fn>(data, rows, real);
    case is_e4m3fnuz:
      return fill_floats<e4m3fnuz>(data, rows, real);
    case is_e5m2:
      return fill_floats<e5m2>(data, rows, real);
    case is_f64:
      return fill_with<double>(data, rows, [&](Index index) {
        return low + (high - low) * 0x1p-53 * static_cast<double>(mix(seed + index) >> 11);
      });
    case is_i8:
    case is_u8:
    case is_bool:
      return fill_with<signed char>(data, rows, whole);
    case is_i32:
    case is_u32:
      return fill_with<int>(data, rows, whole);
    case is_i64:
    case is_u64:
      return fill_with<long long>(data, rows, whole);
    default:
      const Rows pairs{(span + 1) / 2, (length + 1) / 2, (pitch + 1) / 2, rows.type};
      return fill_with<unsigned char>(
          data, pairs, [&](Index pair) { return (whole(2 * pair) & 15) | (whole(2 * pair + 1) & 15) << 4; });
  }
}

// Hashes `count` aligned 64-bit words.
extern "C" __global__ void hash_words(Tally* tallies, const Index* words, Index count) {
  Tally mine;
  for_my_share(count, [&](Index index) { mine.hash += mix(words[index] + index * 0xA0761D6478BD642FULL); });
  report(tallies, mine);
}

// Counts the bytes that are not `value`, in two bands of `count` that start `distance` apart.
extern "C" __global__ void find_changes(Tally* tallies, const unsigned char* bytes, Index count,
                                        Index distance, Index value) {
  Tally mine;
  for_my_share(count, [&](Index index) {
    if (bytes[index] != value) note(mine, index);
    if (bytes[distance + index] != value) note(mine, distance + index);
  });
  report(tallies, mine);
}

// Counts the finite elements, and sums their squares.
extern "C" __global__ void sum_squares(Tally* tallies, const void* data, Index span, Index length,
                                       Index pitch, Index type) {
  const Rows rows{span, length, pitch, static_cast<int>(type)};
  Tally mine;
  for_my_share(span, [&](Index index) {
    const double value =
        rows.type == is_f64 ? static_cast<const double*>(data)[index] : load(data, rows.type, index);
    if (is_padding(rows, index) || !is_finite(value)) return;
    ++mine.count;
    mine.squares += value * value;
  });
  report(tallies, mine);
}

// Counts the elements beyond the bound and the padding that is no longer `padding_bits`, and hashes the
// elements' bits.
extern "C" __global__ void compare(Tally* tallies, const void* found, const void* expected, Index span,
                                   Index length, Index pitch, Index type, long long padding_bits,
                                   double relative, double absolute) {
  const Rows rows{span, length, pitch, static_cast<int>(type)};
  const float slope = static_cast<float>(relative), floor = static_cast<float>(absolute);
  Tally mine;
  for_my_share(span, [&](Index index) {
    const long long bits = load_bits(found, rows.type, index);
    if (is_padding(rows, index)) {
      if (bits != padding_bits) note(mine, index);
      return;
    }
    mine.hash += mix(static_cast<Index>(bits) + index * 0xA0761D6478BD642FULL);
    const long long wanted_bits = load_bits(expected, rows.type, index);
    if (bits == wanted_bits) return;
    if (rows.type == is_f64) {
      const double value = bit_cast<double>(bits), wanted = bit_cast<double>(wanted_bits);
      if (!is_close(value, wanted, magnitude(value - wanted), relative, absolute)) note(mine, index);
      return;
    }
    const float value = load(found, rows.type, index), wanted = load(expected, rows.type, index);
    // Floats cannot tell large integers apart, so those are subtracted as they are.
    const Index rank = rank_of(bits, rows.type), wanted_rank = rank_of(wanted_bits, rows.type);
    const Index gap = rank > wanted_rank ? rank - wanted_rank : wanted_rank - rank;
    const bool is_whole = rows.type >= is_i8 && rows.type <= is_bool;
    const float error = is_whole ? static_cast<float>(gap) : magnitude(value - wanted);
    if (!is_close(value, wanted, error, slope, floor)) note(mine, index);
  });
  report(tallies, mine);
}

// Thread t of the grid sums tallies t, t + threads, ... into totals[t].
extern "C" __global__ void fold(Tally* totals, const Tally* tallies, Index count) {
  const Index threads = Index{gridDim.x} * blockDim.x;
  Tally sum;
  for (Index index = Index{blockIdx.x} * blockDim.x + threadIdx.x; index < count; index += threads) {
    const Tally& part = tallies[index];
    sum.count += part.count;
    sum.first = part.first < sum.first ? part.first : sum.first;
    sum.hash += part.hash;
    sum.squares += part.squares;
  }
  report(totals, sum);
}

}  // namespace tb::harness

using namespace tb::harness;
