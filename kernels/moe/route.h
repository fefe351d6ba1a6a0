// Chooses each token's experts. ROUTE_LANES lanes share a token: a wave, whose lanes hold a few experts each,
// or one thread, which holds nothing and reads the logits again for each choice.
//
// Experts are ranked by an integer that is never the same for two of them, so any logits, NaN too, choose
// top_k different experts, and of equal ones the first.
#pragma once

#include "primitives/activations.h"
#include "primitives/overlap.h"
#include "tunebook/arguments.h"
#if ROUTE_LANES > 1
#include "primitives/block.h"
#endif

namespace tb::moe {

enum class Routing { softmax, sigmoid, given };
inline constexpr bool by_sigmoid = Routing::ROUTING == Routing::sigmoid;
using Logit = LOGITS_DTYPE;

// The score in the high half, in an order that integers keep, and the index in the low half. Never zero.
// Zero and NaN lose their signs, so any NaN is chosen, and shows in the result.
using Rank = u64;
inline constexpr Rank above_all = ~Rank{0};

TB_DEVICE Rank rank_of(float score, u32 index) {
  const u32 magnitude = bit_cast<u32>(score) & 0x7fffffff;
  const u32 bits = magnitude == 0 || magnitude > 0x7f800000 ? magnitude : bit_cast<u32>(score);
  return Rank{bits >> 31 ? ~bits : bits | 0x80000000} << 32 | (0x7fffffff - index);
}
TB_DEVICE u32 index_of(Rank rank) { return 0x7fffffff - static_cast<u32>(rank); }
TB_DEVICE float score_of(Rank rank) {
  const u32 key = rank >> 32;
  return bit_cast<float>(key >> 31 ? key & 0x7fffffff : ~key);
}

TB_DEVICE u32 largest_of_lanes(u32 value) {
#if ROUTE_LANES > 1 && TUNEBOOK_CUDA
  value = __reduce_max_sync(0xffffffff, value);
#elif ROUTE_LANES > 1
  TB_UNROLL for (int mask = wave_size / 2; mask > 0; mask /= 2) {
    const u32 other = shuffle_xor(value, mask);
    value = other > value ? other : value;
  }
#endif
  return value;
}

// The highest rank below `limit` among those that `each` shows to any lane, or zero.
template <class Each>
TB_DEVICE Rank best_below(Rank limit, Each each) {
  Rank best = 0;
  each([&](Rank rank) { best = rank < limit && rank > best ? rank : best; });
  const u32 key = largest_of_lanes(best >> 32);
  return Rank{key} << 32 | largest_of_lanes(best >> 32 == key ? static_cast<u32>(best) : 0);
}

// Fills chosen[tokens, slots], and weights[tokens, top_k + 1], of which the last is a factor of all the
// others. The operator moe_route, which ROUTES_ALONE, applies that factor and does not store it.
struct Router : Arguments {
#if ROUTES_ALONE
  i32* chosen = ids;
  f32* weights = routing_weights;
  i64 slots = top_k;
  static constexpr bool stores_factor = false;
#else
  static constexpr bool stores_factor = true;
#endif

  // A lane may hold up to `Most` experts, and holds the fewest that will do.
  template <int Most>
  TB_DEVICE void route(i64 token) const {
#if GIVEN
    take_given(token);
#else
    if (ROUTE_LANES == 1 || experts <= 4 * ROUTE_LANES) {
      choose<4>(token);
    } else if (Most <= 8 || experts <= 8 * ROUTE_LANES) {
      choose<8>(token);
    } else {
      choose<Most>(token);
    }
#endif
    for (i64 slot = top_k + threadIdx.x % ROUTE_LANES; slot < slots; slot += ROUTE_LANES)
      chosen[token * slots + slot] = experts + slot - top_k;
  }

 private:
#if GIVEN
  TB_DEVICE void take_given(i64 token) const {
    for (i64 slot = threadIdx.x % ROUTE_LANES; slot < top_k; slot += ROUTE_LANES) {
      i32 id = ids[token * top_k + slot];
      if constexpr (MAPPED) id = id >= 0 && id < all_experts ? expert_map[id] : -1;
      chosen[token * slots + slot] = id >= 0 && id < experts ? id : -1;
      weights[token * (top_k + 1) + slot] = routing_weights[token * top_k + slot];
      if (slot == 0) weights[token * (top_k + 1) + top_k] = routed_scale;
    }
  }
#endif

  template <int Held>
  TB_DEVICE void choose(i64 token) const {
    const u32 lane = threadIdx.x % ROUTE_LANES, count = experts;
    const Logit* row = logits + token * ld_logits;
    const auto rank_at = [&](u32 expert) {
      const float logit = to_float(row[expert]);
      return rank_of(by_sigmoid ? sigmoid(logit) + bias[expert] : logit, expert);
    };
#if ROUTE_LANES > 1
    Rank held[Held];
    TB_UNROLL for (u32 i = 0; i < Held; ++i) {
      const u32 expert = i * ROUTE_LANES + lane;
      const Rank rank = rank_at(expert < count ? expert : 0);
      held[i] = expert < count ? rank : 0;
    }
    const auto all = [&](auto visit) {
      TB_UNROLL for (const Rank rank : held)
        visit(rank);
    };
#else
    const auto all = [&](auto visit) {
      for (u32 expert = 0; expert < count; ++expert) visit(rank_at(expert));
    };
#endif
    const u32 group_size = count / static_cast<u32>(groups);
    const u32 open = by_sigmoid && top_groups < groups ? best_groups(all, group_size) : ~0U;
    const auto if_open = [&](Rank rank) { return open >> index_of(rank) / group_size % 32 & 1 ? rank : 0; };
#if ROUTE_LANES > 1
    if (open != ~0U) {
      TB_UNROLL for (Rank& rank : held)
        rank = if_open(rank);
    }
    const auto candidates = all;
#else
    const auto candidates = [&](auto visit) { all([&](Rank rank) { visit(if_open(rank)); }); };
#endif

    float largest = 0.0F, total = 0.0F;
    Rank rank = above_all;
    for (int slot = 0; slot < top_k; ++slot) {
      rank = best_below(rank, candidates);
      if (slot == 0) largest = score_of(rank);
      const float weight = by_sigmoid ? sigmoid(to_float(row[index_of(rank)]))
                                      : fast_exp2(log2_e * (score_of(rank) - largest));
      total += weight;
      if (lane != 0) continue;
      chosen[token * slots + slot] = index_of(rank);
      weights[token * (top_k + stores_factor) + slot] = weight;
    }
    if constexpr (!RENORMALIZE) {
      total = by_sigmoid ? 1.0F : 0.0F;
      if constexpr (!by_sigmoid) {
        all([&](Rank each) { total += each != 0 ? fast_exp2(log2_e * (score_of(each) - largest)) : 0.0F; });
#if ROUTE_LANES > 1
        total = wave_sum(total);
#endif
      }
    }
    if (lane != 0) return;
    const float factor = routed_scale / (total + 1e-20F);
    if constexpr (stores_factor) weights[token * (top_k + 1) + top_k] = factor;
    for (int slot = 0; !stores_factor && slot < top_k; ++slot) weights[token * top_k + slot] *= factor;
  }

  // A bit for each of the top_groups groups whose two best experts have the highest sums.
  template <class All>
  TB_DEVICE u32 best_groups(All all, u32 group_size) const {
    Rank ranks[ceil_div(32, ROUTE_LANES)] = {};
    for (u32 group = 0; group < groups; ++group) {
      const auto members = [&](auto visit) {
        all([&](Rank rank) { visit(index_of(rank) - group * group_size < group_size ? rank : 0); });
      };
      const Rank first = best_below(above_all, members), second = best_below(first, members);
      const Rank rank = rank_of(score_of(first) + (second != 0 ? score_of(second) : 0.0F), group);
      if (group % ROUTE_LANES == threadIdx.x % ROUTE_LANES) ranks[ROUTE_LANES > 1 ? 0 : group] = rank;
    }
    u32 open = 0;
    Rank rank = above_all;
    for (int taken = 0; taken < top_groups; ++taken) {
      rank = best_below(rank, [&](auto visit) {
        for (const Rank each : ranks) visit(each);
      });
      open |= 1U << index_of(rank);
    }
    return open;
  }
};

}  // namespace tb::moe

extern "C" __global__ void __launch_bounds__(256) moe_route(TB_PARAMETERS(moe_route)) {
  tb::await_predecessor();
  const tb::i64 token = (tb::i64{blockIdx.x} * blockDim.x + threadIdx.x) / ROUTE_LANES;
  if (token < tokens) tb::moe::Router{TB_ARGUMENTS}.route<ROUTE_LANES == 1 ? 4 : 1024 / ROUTE_LANES>(token);
}
