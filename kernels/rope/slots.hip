// Test data: gives the tokens distinct slots in scattered pages, and none to every 61st, as padding has.
#include "tunebook/arguments.h"

extern "C" __global__ void rope_slots(TB_PARAMETERS(rope_slots)) {
  const tb::i64 token = blockIdx.x * 256LL + threadIdx.x;
  if (token >= tokens) return;
  constexpr tb::i64 prime = 2147483647;
  const tb::i64 page = token / page_size;
  slots[token] =
      page >= pages || token % 61 == 60 ? -1 : (page * prime + 1) % pages * page_size + token % page_size;
}
