// all_reduce, all_gather and reduce_scatter. A rank stages its input where the others can read it, the ranks
// meet, and each reads what it needs. Sums are floats, added in the order of the ranks and rounded once, so
// every rank and every config gives the same bits.
//
// Data moves in pieces of 16 bytes. Staging holds one shard, or one for each rank, and piece p of every shard
// belongs to the same thread on every rank, so a block needs to meet only its own counterparts.
//
//   one shot:   stage | meet | add up everything
//   two shots:  stage | meet | add up the own shard, in staging | meet | gather the shards
#include "primitives/group.h"
#include "primitives/vectors.h"
#include "tunebook/arguments.h"

using namespace tb;
using T = DTYPE;

constexpr int piece = chunk_bytes / sizeof(T);
constexpr bool is_sharded = SCATTERS || SHOTS == 2;

// Ranks may differ in alignment and must run one config, so the kernel looks at it.
TB_DEVICE bool is_whole(const T* at, i64 left) {
  return left >= piece && reinterpret_cast<u64>(at) % chunk_bytes == 0;
}

TB_DEVICE Chunk read_piece(const T* from, i64 left) {
  if (is_whole(from, left)) return *reinterpret_cast<const Chunk*>(from);
  Chunk chunk{};
  TB_UNROLL for (int i = 0; i < piece; ++i)
    pack_element<2>(chunk, i, i < left ? from[i].bits : 0);
  return chunk;
}

TB_DEVICE void write_piece(T* to, i64 left, const Chunk& chunk) {
  if (is_whole(to, left)) return static_cast<void>(*reinterpret_cast<Chunk*>(to) = chunk);
  TB_UNROLL for (int i = 0; i < piece; ++i) {
    if (i < left) to[i] = {packed_element<2>(chunk, i)};
  }
}

struct Collective {
  const T* x;
  T* y;
  i64 n;
  Group<RANKS> group;
  i64 shard = SHOTS == 2 ? ceil_div(n, RANKS* piece) * piece : n;  // elements
  i64 pieces = ceil_div(shard, piece);
  i64 first = static_cast<i64>(blockIdx.x) * THREADS + threadIdx.x;
  i64 step = static_cast<i64>(gridDim.x) * THREADS;

  // The elements of a shard from piece p on.
  [[nodiscard]] TB_DEVICE i64 left(int index, i64 p) const {
    return (SHOTS == 2 ? smaller(shard, n - index * shard) : shard) - p * piece;
  }

  TB_DEVICE void stage() const {
    if (group.has_failed()) return;
    constexpr int shards = is_sharded ? RANKS : 1;
    Chunk* staging = group.staging<Chunk>(group.own->rank);
    for (i64 p = first; p < pieces; p += step) {
      Chunk chunks[shards];
      TB_UNROLL for (int s = 0; s < shards; ++s)
        chunks[s] = read_piece(x + s * shard + p * piece, left(s, p));
      TB_UNROLL for (int s = 0; s < shards; ++s)
        staging[s * pieces + p] = chunks[s];
    }
  }

  // Calls use(p, chunks) with each rank's piece p of the shard that shard_of(rank) names.
  template <class ShardOf, class Use>
  TB_DEVICE void read_all(const ShardOf& shard_of, const Use& use) const {
    const Chunk* from[RANKS];
    TB_UNROLL for (int rank = 0; rank < RANKS; ++rank)
      from[rank] = group.staging<Chunk>(rank) + shard_of(rank) * pieces;
    for (i64 p = first; p < pieces; p += step) {
      Chunk chunks[RANKS];
      TB_UNROLL for (int rank = 0; rank < RANKS; ++rank)
        chunks[rank] = from[rank][p];
      use(p, chunks);
    }
  }

  TB_DEVICE void reduce() const {
    const int own = is_sharded ? group.own->rank : 0;
    Chunk* staged = group.staging<Chunk>(own) + own * pieces;
    read_all([&](int) { return own; },
             [&](i64 p, const Chunk(&chunks)[RANKS]) {
               float sums[piece];
               TB_UNROLL for (int index = 0; index < RANKS * piece; ++index) {
                 const float term = to_float(T{packed_element<2>(chunks[index / piece], index % piece)});
                 sums[index % piece] = index < piece ? term : sums[index % piece] + term;
               }
               Chunk total;
               TB_UNROLL for (int i = 0; i < piece / 2; ++i)
                 total[i] = pack_pair<T>(sums[2 * i], sums[2 * i + 1]);
               if constexpr (SHOTS == 2) {
                 staged[p] = total;
               } else {
                 write_piece(y + p * piece, left(0, p), total);
               }
             });
  }

  TB_DEVICE void gather() const {
    read_all([](int rank) { return SHOTS == 2 ? rank : 0; },
             [&](i64 p, const Chunk(&chunks)[RANKS]) {
               TB_UNROLL for (int s = 0; s < RANKS; ++s)
                 write_piece(y + s * shard + p * piece, left(s, p), chunks[s]);
             });
  }

  // After a failure the output is NaN, so that it cannot pass for a result.
  TB_DEVICE void finish() const {
    if (!group.has_failed()) return GATHERS || SHOTS == 2 ? gather() : reduce();
    for (i64 i = first; i < (GATHERS ? RANKS * n : n); i += step) y[i] = {0x7fff};
  }
};

// The group in its next call, or with `ahead` 0 in the one that was counted last. `rank_group` is an address.
TB_DEVICE Group<RANKS> group_at(i64 rank_group, int counter, u32 ahead = 1) {
  Exchange* const own = reinterpret_cast<Exchange*>(rank_group);
  return {own, own->calls[counter] + ahead};
}

#if PLAIN
extern "C" __global__ void collective_stage(TB_PARAMETERS(collective_stage)) {
  Collective{x, y, n, group_at(rank_group, 0)}.stage();
}

extern "C" __global__ void collective_meet(TB_PARAMETERS(collective_meet)) {
  const Group<RANKS> group = group_at(rank_group, 0);
  group.meet<1>(0);
  group.count_call();
}

extern "C" __global__ void collective_finish(TB_PARAMETERS(collective_finish)) {
  Collective{x, y, n, group_at(rank_group, 0, 0)}.finish();
}
#else
extern "C" __global__ void __launch_bounds__(THREADS) collective(TB_PARAMETERS(collective)) {
  const Collective call{x, y, n, group_at(rank_group, blockIdx.x)};
  call.stage();
  call.group.meet<THREADS>(0);
  if (threadIdx.x == 0) call.group.count_call();
  if constexpr (SHOTS == 2) {
    call.reduce();
    call.group.meet<THREADS>(1);
  }
  call.finish();
}
#endif
