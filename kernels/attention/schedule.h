// The order in which the blocks of a tiled kernel take tiles.
#pragma once

#include "problem.h"

namespace tb::attention {

struct Tile {
  Span span;
  int kv_head;
  int part;  // of the work on one tile of one kv head: a head or a stack of the group, or a share of them
};

// One kv head is finished before the next, so that it stays in the cache. Within it, the tiles that a causal
// mask leaves most work go first. If `paired`, a block follows each with its mirror image, which makes all
// shares equal. PAGED sequences differ too much for that order, so there all kv heads of a slot go together,
// and the decodes that a server puts first start first.
//
// An `order` lists the slots by their work, the most first. Blocks then take the tiles back and forth, which
// evens out ragged sequences.
template <class Visit>
TB_DEVICE void for_my_tiles(const Problem& p, Own side, int rows, int parts, bool paired, Visit visit,
                            const u16* order = nullptr) {
  const u32 slots = p.slots(side, rows), places = paired ? (slots + 1) / 2 : slots;
  const bool by_slot = is_paged || order != nullptr;
  bool mirrored = false;
  for (u32 item = blockIdx.x; item < places * parts * p.kv_heads;) {
    const u32 place = by_slot ? item / parts / p.kv_heads : item / parts % places;
    const u32 slot = order != nullptr                              ? order[place]
                     : (is_paged || side == Own::keys) != mirrored ? place
                                                                   : slots - 1 - place;
    const Span span = p.span(side, rows, slot, p.stack);
    const u32 kv_head = by_slot ? item / parts % p.kv_heads : item / parts / places;
    const Tile tile{span, static_cast<int>(kv_head), static_cast<int>(item % parts)};
    mirrored = paired && !mirrored && 2 * place + 1 != slots;
    if (!mirrored) item += order != nullptr ? 2 * (gridDim.x - item % gridDim.x) - 1 : gridDim.x;
    if (tile.span.first < tile.span.own.count) visit(tile);
  }
}

// The forward pass's tiles of `rows` queries.
template <class Visit>
TB_DEVICE void for_my_queries(const Problem& p, int rows, bool paired, Visit visit,
                              const u16* order = nullptr) {
  for_my_tiles(p, Own::queries, rows / p.stack, p.group() / p.stack, paired, visit, order);
}

TB_DEVICE int first_head(const Problem& p, const Tile& tile) {
  return tile.kv_head * p.group() + tile.part * p.stack;
}

}  // namespace tb::attention
