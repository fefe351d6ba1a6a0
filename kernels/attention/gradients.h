// What the tiled backward variants share. With weights P = exp(scale * Q K^T - lse),
//
//   dS = P * (dO V^T - sum(dO * O))      dQ = scale * dS K      dK = scale * dS^T Q      dV = P^T dO
//
// One kernel owns queries and sums dQ; another owns keys and sums dK and dV. Both compute P and dS, which
// costs two more products than sharing them would, and needs no atomics: the bits repeat.
#pragma once

#include "schedule.h"

namespace tb::attention {

struct alignas(8) QueryTerms {
  float lse;    // in base 2, and finite
  float delta;  // sum(dO * O)
};

// What one walk over the other rows sums. With APART, for want of registers, dK and dV take a walk each.
enum class Sum : u8 { dq, dk, dv, dk_and_dv };

template <Sum What>
struct Walk {
  static constexpr Own side = What == Sum::dq ? Own::queries : Own::keys;
  static constexpr bool by_d_scores = What != Sum::dv;
  static constexpr bool by_weights = What == Sum::dv || What == Sum::dk_and_dv;
};

// `splits` blocks share the heads of a group. If they are several, each leaves its sums in `partials`, which
// is [splits, keys, kv_heads, HEAD_DIM + VALUE_DIM].
struct Gradients : Problem {
  QueryTerms* terms = static_cast<QueryTerms*>(Arguments::terms);  // laid out as lse

  TB_DEVICE int parts(Own side) const { return side == Own::keys ? splits * (1 + APART) : group(); }

  // The query heads that a tile walks over.
  TB_DEVICE Run heads_of(Own side, const Tile& tile) const {
    if (side == Own::queries) return {tile.kv_head * group() + tile.part, 1};
    return {tile.kv_head * group() + tile.part % splits * (group() / splits), group() / splits};
  }

  TB_DEVICE QueryTerms terms_of(const Run& queries, int row, int head) const {
    return row < queries.count ? terms[lse_index(queries.start + row, head)] : QueryTerms{};
  }

  TB_DEVICE float* partial(int split, int key, int kv_head) const {
    return partials + ((i64{split} * keys + key) * kv_heads + kv_head) * (HEAD_DIM + VALUE_DIM);
  }
};

// Calls visit with the tile's Walk.
template <Own Side, class Visit>
TB_DEVICE void with_sum(const Gradients& p, const Tile& tile, Visit visit) {
  if constexpr (Side == Own::queries) {
    visit(Walk<Sum::dq>{});
  } else if constexpr (!APART) {
    visit(Walk<Sum::dk_and_dv>{});
  } else if (tile.part < p.splits) {
    visit(Walk<Sum::dk>{});
  } else {
    visit(Walk<Sum::dv>{});
  }
}

}  // namespace tb::attention
